"""The arrays of the confirm phase that cross between Python and Lua. See `schema.py`."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from bandit.stats import quantiles

HISTOGRAM_RATIO, HISTOGRAM_MIN_MAGNITUDE = quantiles.BUCKET_RATIO, quantiles.MIN_MAGNITUDE
HISTOGRAM_PAGE_SIZE = 16  # buckets in one hash field
# Prefixes of fields in the counters hash: the first two by metric number, the third by variant.
ON_TIME_COUNTER, LATE_COUNTER, RETRACTED_COUNTER = "on_time:", "late:", "retracted:"


class ConfirmUnit(NamedTuple):
    """A stored unit of the confirm phase. `layout.py` describes `values`."""

    variant: int
    enrolled_ms: int
    period: int
    parts: list[int]
    values: list[Any]
    cluster_id: str
    unit_id: str
    arm: int | Literal[False] = False  # of a sticky unit, if any tested variant is a policy
    propensity: int = 0  # of that arm


class Series(NamedTuple):
    """One vector of each unit, and the offsets of its sums. Offsets count from 0."""

    number: int  # from 1
    size: int
    first_step: int  # 2 after a covariate's flag and value, or else 0
    step_count: int
    span_ms: float  # the time that its steps divide
    has_origin: bool  # whether an origin is subtracted from each event
    has_parts: bool  # whether it is summed by segment value too
    cap: float | Literal[False]
    has_outlier: bool
    unit_offset: int
    histogram_offset: int | Literal[False]  # in the unit's values
    cell_offset: int
    cluster_offset: int
    pooled_offset: int


class ArraySizes(NamedTuple):
    cell: int
    cluster: int
    pooled: int


class SumsLayout(NamedTuple):
    series: Sequence[Series]
    unit_size: int
    overall_sizes: ArraySizes  # in part 0
    part_sizes: ArraySizes
    pools_clusters: bool  # if not, each cluster has its own cells


class FollowUp(NamedTuple):
    """How the primary metric is stored after its first window."""

    primary_number: int
    series_number: int
    unit_offset: int
    struct_format: str  # for each step: the event count if `max_events`, then a total or a bitmap
    max_events: int | Literal[False]  # in one step; False unless the metric is a ratio
    is_bitmap: bool
    is_truncated: bool  # whether each step's sixth byte, the end of a float, is not stored
    ends_ms: Sequence[float]  # the ages at which the first window and each step end
    window_counts: Sequence[int]  # by step


class LargestUnit(NamedTuple):
    unit_id: str
    total: float
    event_count: float


class PeriodEnd(NamedTuple):
    clock_ms: float
    last_enrolled_ms: int


class Enrolment(NamedTuple):
    clock_ms: int
    is_closed: bool
    is_resize_due: bool
    last_age_ms: int  # of the last unit to enrol
    period_ends_ms: list[float]  # on the plan's clock, for each complete period
    period_ages_ms: list[int]  # of the last unit of each
