"""Where each metric lies in a confirm unit's values and in the running sums.

A unit holds a vector for each metric: a flag and a value for its covariate, if it has one, then
an event count and a total for each step. Step `s` counts from quarter `s` of the window. After
the vectors come a list of buckets and counts for each percentile guardrail, and the follow-up.

A cell holds its unit count and then, for each series, two origins, the sum of its units' vectors,
and the upper triangle of the sum of their outer products. The origins are the cell's first value
and first covariate. Subtracting them keeps variances exact when values are large and close.

A cluster holds, for each period, the period, 1 if it is the cluster's first, its unit count and its
summed vectors. A pooled cell holds a square matrix H for each series, where H + H' is
`CellMoments.cluster_products`.
"""

from collections.abc import Sequence
from typing import NamedTuple

from bandit.experiment import SEEN_IN_EXPLORE, Metric
from bandit.record import Round
from bandit.segment import OTHER
from bandit.store.confirm_schema import ArraySizes, FollowUp, Series, SumsLayout

STEP_COUNT = 4
_COVERAGE = Metric.model_construct(name="coverage", kind="coverage")  # reported, but no guardrail


class Measure(NamedTuple):
    """A metric, as one test counts it."""

    metric: Metric
    is_ratio: bool
    span_seconds: float


class Exposure(NamedTuple):
    """The steps in which the primary metric is followed."""

    ends: Sequence[float] = ()  # ages in seconds: the first window's end, then each step's
    window_counts: Sequence[int] = ()


class CellLayout:
    """The series of `measures`, then of coverage unless it is declared, then of `exposure`."""

    def __init__(
        self,
        measures: Sequence[Measure],
        exposure: Exposure | None = None,
        is_format_1: bool = False,
    ) -> None:
        self.declared_count = len(measures)
        self.measures = list(measures)
        if all(each.metric.kind != "coverage" for each in measures):
            self.measures.append(Measure(_COVERAGE, True, 1.0))
        series: list[Series] = []
        unit_size = 0
        for number, measure in enumerate(self.measures, 1):
            series.append(_build_series(number, measure, unit_size, is_format_1))
            unit_size += series[-1].size
        self.vector_size = unit_size
        for index, (metric, _, _) in enumerate(self.measures):
            if metric.percentile is not None:
                series[index] = series[index]._replace(histogram_offset=unit_size)
                unit_size += 1

        self.primary_index = [each.metric.role for each in measures].index("primary")
        self.coverage_index = [each.metric.kind for each in self.measures].index("coverage")
        self.follow_up = None
        if exposure and exposure.ends:
            primary, number = series[self.primary_index], len(series) + 1
            measure = self.measures[self.primary_index]
            series.append(_build_follow_up_series(number, measure, primary))
            self.follow_up = _build_follow_up(primary, number, measure, unit_size, exposure)

        # The series that have parts come first, so that a part's arrays end after them.
        sizes = part_sizes = ArraySizes(cell=1, cluster=3, pooled=0)
        for each in sorted(series, key=lambda each: not each.has_parts):
            series[each.number - 1] = each._replace(
                cell_offset=sizes.cell, cluster_offset=sizes.cluster, pooled_offset=sizes.pooled
            )
            sizes = ArraySizes(
                sizes.cell + 2 + each.size + each.size * (each.size + 1) // 2,
                sizes.cluster + each.size,
                sizes.pooled + (2 + each.size) ** 2,
            )
            part_sizes = sizes if each.has_parts else part_sizes
        self.series = series
        self.sums = SumsLayout(series, unit_size, sizes, part_sizes, not is_format_1)


class Layout(CellLayout):
    """The series and the parts of the test of `round_`."""

    def __init__(self, round_: Round, exposure: Exposure) -> None:
        experiment = round_.experiment
        measures = [
            Measure(metric, round_.is_ratio(metric), round_.get_span_seconds(metric))
            for metric in experiment.metrics
        ]
        super().__init__(measures, exposure, is_format_1=round_.format == 1)
        self.exposure = exposure

        # Part 0 is everyone, so the numbers of these start at 1.
        labels = experiment.segment_labels
        self.parts: list[tuple[str, str | None]] = [
            (segment, value) for segment, values in labels.items() for value in [*values, None]
        ]
        self.knows_explore = round_.explored and experiment.sticky and not experiment.anonymous
        if self.knows_explore:
            self.parts += [(SEEN_IN_EXPLORE, "false"), (SEEN_IN_EXPLORE, "true")]
        # These come last, so that the parts of a format 1 test keep their numbers.
        self.parts += [(segment, OTHER) for segment in labels if OTHER not in labels[segment]]
        self.part_numbers = {part: number for number, part in enumerate(self.parts, 1)}
        self._numbers_by_index = [
            [self.part_numbers[segment, value] for value in (None, OTHER, *values)]
            for segment, values in labels.items()
        ]

    def get_part_numbers(self, segment_indices: tuple[int, ...]) -> list[int]:
        """Return the parts of a unit with `segment_indices`: 0, then one for each segment."""
        return [0, *map(list.__getitem__, self._numbers_by_index, segment_indices, strict=True)]


def _build_series(number: int, measure: Measure, unit_offset: int, is_format_1: bool) -> Series:
    metric, is_ratio, span_seconds = measure
    has_steps = metric.role == "primary" and (is_ratio or metric.kind == "sum")
    first_step, step_count = 2 if metric.covariate else 0, STEP_COUNT if has_steps else 1
    is_valued = metric.kind in ("sum", "mean")
    return Series(
        number=number,
        size=first_step + 2 * step_count,
        first_step=first_step,
        step_count=step_count,
        span_ms=1000 * span_seconds,
        has_origin=is_valued,
        has_parts=is_format_1 or metric.role != "secondary",
        cap=metric.cap or False,
        has_outlier=is_valued and metric.percentile is None and not is_format_1,
        unit_offset=unit_offset,
        histogram_offset=False,
        cell_offset=0,
        cluster_offset=0,
        pooled_offset=0,
    )


def _build_follow_up_series(number: int, measure: Measure, primary: Series) -> Series:
    """A ratio has a count and a total for each step. Others have the totals, then `repeat`."""
    return primary._replace(
        number=number,
        size=2 * STEP_COUNT if measure.is_ratio else STEP_COUNT + 1,
        first_step=0,
        has_origin=measure.metric.kind == "mean",
        has_parts=False,
    )


def _build_follow_up(
    primary: Series, number: int, measure: Measure, unit_offset: int, exposure: Exposure
) -> FollowUp:
    # These codes mean the same to Python's `struct` and to Lua's.
    step_format, max_events = {
        ("binary", False): ("I", 0),
        ("sum", False): ("f", 0),
        ("mean", True): ("Bf", 2**8 - 1),
        ("binary", True): ("HH", 2**16 - 1),
        ("sum", True): ("Hf", 2**16 - 1),
    }[measure.metric.kind, measure.is_ratio]
    return FollowUp(
        primary_number=primary.number,
        series_number=number,
        unit_offset=unit_offset,
        struct_format=">" + step_format * (STEP_COUNT - 1),
        max_events=max_events or False,
        is_bitmap=step_format == "I",
        is_truncated=step_format == "Hf",
        ends_ms=[1000 * end for end in exposure.ends],
        window_counts=exposure.window_counts,
    )
