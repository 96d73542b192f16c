"""The field types and the base model with which all input is validated."""

from collections import Counter
from collections.abc import Iterable
from typing import Annotated

import orjson
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, ValidationError

from bandit import limits
from bandit.errors import InvalidInput

NAME_PATTERN = r"^[A-Za-z0-9][A-Za-z0-9._-]{0,99}$"


def _compute_depth(value: JsonValue) -> int:
    if not isinstance(value, dict | list):
        return 0
    children = value.values() if isinstance(value, dict) else value
    return 1 + max(map(_compute_depth, children), default=0)


def _validate_json(value: JsonValue) -> JsonValue:
    try:
        text = orjson.dumps(value)
    except orjson.JSONEncodeError as error:
        raise InvalidInput(str(error)) from None
    if len(text) > limits.JSON_BYTES:
        raise InvalidInput(
            f"at most {limits.JSON_BYTES:,} bytes of JSON are allowed, got {len(text):,}"
        )
    bracket_count = text.count(b"[") + text.count(b"{")
    if bracket_count > limits.NESTING and (depth := _compute_depth(value)) > limits.NESTING:
        raise InvalidInput(f"at most {limits.NESTING} levels of nesting are allowed, got {depth}")
    if orjson.loads(text) != value:
        raise InvalidInput("numbers must be finite")
    return value


Name = Annotated[str, Field(pattern=NAME_PATTERN)]
Label = Annotated[
    str, Field(min_length=1, max_length=limits.LABEL_LENGTH, pattern=r"^[^\x00-\x1f\x7f-\x9f]*$")
]
Prose = Annotated[str, Field(max_length=limits.PROSE_LENGTH)]
Number = Annotated[
    float, Field(strict=True, allow_inf_nan=False, ge=-limits.VALUE, le=limits.VALUE)
]
Count = Annotated[int, Field(strict=True, ge=0, le=int(limits.VALUE))]
Positive = Annotated[Number, Field(gt=0)]
Share = Annotated[Number, Field(ge=0, le=1)]
Seconds = Annotated[Number, Field(ge=0, le=limits.SECONDS)]
Window = Annotated[Seconds, Field(ge=1)]
SmallJson = Annotated[JsonValue, AfterValidator(_validate_json)]


class Model(BaseModel):
    """An immutable model that rejects unknown fields."""

    model_config = ConfigDict(extra="forbid", frozen=True)


def parse[Parsed: BaseModel](model: type[Parsed], value: object) -> Parsed:
    """Validate `value` as a `model`, or raise `InvalidInput` naming the invalid field."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise InvalidInput.from_validation(error) from None


def format_choices(names: Iterable[str]) -> str:
    """Format the first ten of `names` as the valid choices in an error message."""
    choices = list(names)
    suffix = f" and {len(choices) - 10:,} more" if len(choices) > 10 else ""
    return f"known: {', '.join(choices[:10]) or 'none'}{suffix}"


def require_distinct(names: Iterable[str], field: str) -> None:
    """Raise `InvalidInput` for `field` if `names` contains a duplicate."""
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise InvalidInput(f"{name!r} appears {count} times", field=field)
