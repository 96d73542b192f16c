"""The arrays of the holdout that cross between Python and Lua. See `schema.py`."""

from typing import Any, NamedTuple


class HoldoutLocation(NamedTuple):
    """Where a unit's values are: for all time, and for `week`."""

    unit_key: int
    week_key: int
    field: bytes
    week: int


class HoldoutChoice(NamedTuple):
    position: int
    request: Any  # a RequestReference, or False
    location: HoldoutLocation
    group: int
    served_count: int  # 0 if the request's `eligible` forced a fallback, or else 1
    is_logged: bool  # False if the round has logged the decision


class HoldoutReward(NamedTuple):
    location: HoldoutLocation
    metric_number: int
    value: float
    occurred_ms: int
    skew_ms: int  # by which it may precede the enrolment
    event_key: int
    event_field: bytes
    is_logged: bool  # False if the round has logged the reward
