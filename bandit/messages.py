"""What callers send and receive on the request path.

These are typed dictionaries rather than models because one is validated for every decision.
"""

from typing import Annotated, Any, Literal, NotRequired

from pydantic import (
    AfterValidator,
    AwareDatetime,
    ConfigDict,
    Field,
    GetPydanticSchema,
    with_config,
)
from pydantic_core import core_schema
from typing_extensions import TypedDict

from bandit import limits
from bandit.validation import SmallJson

Phase = Literal["explore", "confirm", "concluded"]
Reason = Literal[
    "sampled",
    "sticky",
    "split",
    "concluded",
    "paused",
    "closed",
    "ineligible",
    "excluded",
    "forced",
    "holdout",
    "degraded",
]
RewardStatus = Literal["recorded", "duplicate", "expired", "ignored"]

_ID = core_schema.union_schema(
    [
        core_schema.str_schema(min_length=1, max_length=limits.ID_LENGTH, strict=True),
        core_schema.no_info_after_validator_function(
            str, core_schema.int_schema(strict=True, gt=-(2**256), lt=2**256)
        ),
    ],
    mode="left_to_right",
    custom_error_type="id",
    custom_error_message=f"Input should be 1 to {limits.ID_LENGTH} characters or an integer",
)
_VALUE = core_schema.union_schema(
    [
        core_schema.float_schema(
            strict=True, allow_inf_nan=False, ge=-limits.VALUE, le=limits.VALUE
        ),
        core_schema.no_info_after_validator_function(float, core_schema.bool_schema(strict=True)),
    ],
    mode="left_to_right",
    custom_error_type="value",
    custom_error_message=f"Input should be a finite number within {limits.VALUE:g} of zero",
)
_SEGMENT_VALUE = core_schema.union_schema(
    [_ID, core_schema.float_schema(strict=True, allow_inf_nan=False)],
    mode="left_to_right",
    custom_error_type="segment_value",
    custom_error_message=f"Input should be 1 to {limits.ID_LENGTH} characters or a finite number",
)
SegmentValue = Annotated[str | float, GetPydanticSchema(lambda _source, _handler: _SEGMENT_VALUE)]
Id = Annotated[str, GetPydanticSchema(lambda _source, _handler: _ID)]
Value = Annotated[float, GetPydanticSchema(lambda _source, _handler: _VALUE)]


def _require_valid_unicode(names: list[str]) -> list[str]:
    "".join(names).encode()  # several times faster than a check of each name
    return names


Eligible = Annotated[
    list[str],
    Field(max_length=limits.ELIGIBLE, fail_fast=True),
    AfterValidator(_require_valid_unicode),
]


@with_config(ConfigDict(extra="forbid"))
class ChooseRequest(TypedDict, total=False):
    """A request for an arm. Segments, covariates and the cluster are fixed at enrolment."""

    unit_id: Id | None
    request_id: Id | None
    eligible: Eligible | None
    segments: dict[str, SegmentValue | None] | None
    covariates: dict[str, Value | None] | None
    cluster_id: Id | None
    context: SmallJson


@with_config(ConfigDict(extra="forbid"))
class RewardRequest(TypedDict, total=False):
    """An outcome of the decision `decision_id` or of the unit `unit_id`."""

    decision_id: Annotated[str, Field(max_length=limits.ID_LENGTH)] | None
    unit_id: Id | None
    metric: Id | None
    value: Value | None
    event_id: Id | None
    occurred_at: AwareDatetime | None


@with_config(ConfigDict(extra="forbid"))
class RetractionRequest(TypedDict):
    """A `choose` request whose decision the caller did not show."""

    unit_id: NotRequired[Id | None]
    request_id: Id


class SlateItem(TypedDict):
    """One position of a slate. `propensity` is the probability of this arm at this position."""

    position: int
    arm: str
    payload: Any
    decision_id: str | None
    propensity: float | None


class Decision(TypedDict):
    """The arm to show. It is null only when the request's `eligible` allows none."""

    decision_id: str | None
    arm: str | None
    payload: Any
    propensity: float | None
    phase: Phase
    recorded: bool
    reason: Reason
    slate: NotRequired[list[SlateItem]]  # with `slate_size` above 1; the fields above are its first


class Receipt(TypedDict):
    """The result of a reward request."""

    status: RewardStatus


class RetractionReceipt(TypedDict):
    """Whether a retraction removed a trial."""

    status: Literal["retracted", "ignored"]


class Problem(TypedDict):
    """An RFC 9457 problem document."""

    type: str
    title: str
    status: int
    detail: str
    code: str
    retryable: bool
    field: NotRequired[str]
