"""Segment declarations: a list of categorical values, or the boundaries of numeric buckets."""

import math
from bisect import bisect_right
from itertools import pairwise
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, TypeAdapter, field_validator

from bandit import limits
from bandit.errors import InvalidInput
from bandit.validation import Label, Model, Number

OTHER = "(other)"  # the label of every undeclared value
MISSING_INDEX, OTHER_INDEX, FIRST_LABEL_INDEX = range(3)


class NumericSegment(Model):
    """Buckets of a number. Each boundary is the lowest value of the next bucket."""

    boundaries: list[Number] = Field(min_length=1, max_length=limits.SEGMENT_VALUES - 1)

    @field_validator("boundaries")
    @classmethod
    def _validate_order(cls, boundaries: list[float]) -> list[float]:
        for low, high in pairwise(boundaries):
            if low >= high:
                raise InvalidInput(f"must be strictly increasing, but {high} follows {low}")
        return boundaries

    def format_labels(self) -> list[str]:
        """Return the label of each bucket, in increasing order."""
        bounds = [repr(boundary).removesuffix(".0") for boundary in self.boundaries]
        inner = [f"[{low}, {high})" for low, high in pairwise(bounds)]
        return [f"<{bounds[0]}", *inner, f">={bounds[-1]}"]

    def get_index(self, value: str | float) -> int:
        """Return the segment index of `value`, a number or its text."""
        try:
            number = float(value)
        except ValueError, OverflowError:
            return OTHER_INDEX
        if math.isnan(number):
            return MISSING_INDEX
        return FIRST_LABEL_INDEX + bisect_right(self.boundaries, number)


_Values = Annotated[list[Label], Field(min_length=1, max_length=limits.SEGMENT_VALUES)]
_VALUES: TypeAdapter[list[str]] = TypeAdapter(_Values)


def _parse_segment(value: Any) -> list[str] | NumericSegment:
    """Select the union member by type, so that an error describes only that member."""
    if isinstance(value, dict | NumericSegment):
        return NumericSegment.model_validate(value)
    return _VALUES.validate_python(value)


Segment = Annotated[_Values | NumericSegment, BeforeValidator(_parse_segment)]


def get_segment_labels(segment: list[str] | NumericSegment) -> list[str]:
    """Return the declared values of `segment`, or the labels of its buckets."""
    return segment.format_labels() if isinstance(segment, NumericSegment) else segment
