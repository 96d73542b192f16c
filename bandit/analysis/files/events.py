"""Turn rows of events into one row per unit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import polars as pl

from bandit.analysis.aggregates import AGE_STEPS
from bandit.analysis.files.labels import NO_LABEL
from bandit.analysis.files.layout import Layout
from bandit.errors import InvalidInput
from bandit.stats.totals import UNCLUSTERED
from bandit.tables import ROW, SHEET, describe_row

_PARTITION_COUNT = 32  # units are grouped one partition at a time, which fits the CPU's cache


class _Attribute(NamedTuple):
    """A column that should be constant over a unit's rows."""

    name: str
    value: pl.Expr  # null in a row that does not give it
    default: int | None


class EventAggregator:
    """Iterates over batches of the units behind the `events` of a `RowReader`.

    `value N` becomes the unit's total, with `events N` beside it for a mean and the list
    `samples N` for a percentile. With times, a unit enrols at its first event that has an arm,
    and a primary metric that can repeat also gets `value 0:1` and so on. Units in no arm or in
    several are left out. `is_binary` is read only after `events` is exhausted.
    """

    def __init__(self, events: Iterable[pl.DataFrame], layout: Layout, is_binary: list[bool]):
        self._layout = layout
        self._attributes = _build_attributes(layout)
        self._early_event_count = 0
        self._partitions = list(map(self._drop_early_events, _partition_by_unit(events)))
        self._totals = _build_totals(layout, is_binary, self._add_ages(is_binary))
        self._unit_count = 0
        self._flagged_units: dict[str, list[pl.DataFrame]] = defaultdict(list)  # by note

    def __iter__(self) -> Iterator[pl.DataFrame]:
        flags = {
            f"Units with more than one value of {each.name} keep their first": f"{key} varies"
            for key, each in self._attributes.items()
            if key != "arm"
        }
        exclusions = {
            "Units found in more than one arm are left out": pl.col("arm varies"),
            "Units with no arm in any row are left out": pl.col("arm") == NO_LABEL,
        }
        exclusions, has_units = exclusions if self._layout.arm else {}, False
        location = pl.selectors.by_name(ROW, SHEET, require_all=False)
        while self._partitions:
            units = self._group_events(self._partitions.pop())
            self._unit_count += units.height
            for note, condition in (exclusions | flags).items():
                self._flagged_units[note].append(units.filter(condition).select(location))
            if (units := units.remove(pl.any_horizontal(False, *exclusions.values()))).height:
                has_units = True
                yield units
        if not has_units:
            raise InvalidInput(
                f"every unit of column {self._layout.unit!r} is in more than one arm, or in none"
            )

    def get_notes(self) -> list[str]:
        """Return the report's notes on the units whose rows disagree, and on rows left out."""
        notes = [
            f"{note}: {units.height:,} of {self._unit_count:,} "
            f"(the first starts in {describe_row(units)})."
            for note, frames in self._flagged_units.items()
            if (units := pl.concat(frames).sort(pl.all())).height
        ]
        if count := self._early_event_count:
            notes.append(f"Rows earlier than their unit's first arm are left out: {count:,}.")
        return notes

    def _drop_early_events(self, events: pl.DataFrame) -> pl.DataFrame:
        """An event before a unit's first exposure cannot be an effect of its arm."""
        if not (self._layout.time and self._layout.arm and (events["arm"] == NO_LABEL).any()):
            return events
        exposure_time = pl.when(pl.col("arm") != NO_LABEL).then("time").min().over("unit")
        kept = events.remove(pl.col("time") < exposure_time)
        self._early_event_count += events.height - kept.height
        return kept

    def _add_ages(self, is_binary: list[bool]) -> dict[str, pl.Expr]:
        """Return which events lie past each quarter of the longest time that a unit was seen."""
        if not self._layout.time or (is_binary[0] and not self._layout.metrics[0].kind):
            return {}
        age = (pl.col("time") - pl.col("time").min().over("unit")).dt.total_microseconds()
        self._partitions = [events.with_columns(age=age) for events in self._partitions]
        window = max(events.select(pl.col("age").max()).item() for events in self._partitions)
        steps = range(1, AGE_STEPS) if window else ()
        return {f":{step}": pl.col("age") >= window * step / AGE_STEPS for step in steps}

    def _group_events(self, events: pl.DataFrame) -> pl.DataFrame:
        columns = [*self._totals, *(pl.first(name) for name in (ROW, SHEET) if name in events)]
        if self._layout.time:
            columns.append(pl.col("time").min())
        for key, (_, value, default) in self._attributes.items():
            first = _select_earliest(value, self._layout)
            columns.append((first if default is None else first.fill_null(default)).alias(key))
            columns.append((value.min() != value.max()).alias(f"{key} varies"))
        return events.rechunk().group_by("unit", maintain_order=True).agg(columns)


def _partition_by_unit(events: Iterable[pl.DataFrame]) -> list[pl.DataFrame]:
    partitions = defaultdict(list)
    for batch in events:
        keyed = batch.with_columns(key=(pl.col("unit") % _PARTITION_COUNT).cast(pl.UInt8))
        for key, rows in keyed.partition_by("key", as_dict=True, include_key=False).items():
            partitions[key].append(rows)
    return [pl.concat(frames) for frames in partitions.values()]


def _build_totals(layout: Layout, is_binary: list[bool], ages: dict[str, pl.Expr]) -> list[pl.Expr]:
    totals = []
    for index, metric in enumerate(layout.metrics):
        value = pl.col(f"value {index}")
        if is_binary[index] and not metric.kind:
            totals.append(value.max().fill_null(0))
            continue
        later = {} if index else {step: pl.when(late).then(value) for step, late in ages.items()}
        for step, counted in {"": value, **later}.items():
            totals.append(counted.sum().alias(f"value {index}{step}"))
            if metric.kind == "mean":
                totals.append(counted.count().alias(f"events {index}{step}"))
        if metric.percentile is not None:
            totals.append(pl.col(f"samples {index}"))
    return totals


def _build_attributes(layout: Layout) -> dict[str, _Attribute]:
    columns: list[tuple[str, str | None, int | None]] = [
        ("arm", layout.arm, NO_LABEL),
        ("cluster", layout.cluster, UNCLUSTERED),
        *((f"segment {index}", name, NO_LABEL) for index, name in enumerate(layout.segments)),
        *((f"covariate {index}", m.covariate, None) for index, m in enumerate(layout.metrics)),
    ]
    return {
        key: _Attribute(
            name,
            pl.col(key) if default is None else pl.when(pl.col(key) != default).then(key),
            default,
        )
        for key, name, default in columns
        if name is not None
    }


def _select_earliest(value: pl.Expr, layout: Layout) -> pl.Expr:
    if layout.time:
        return value.min_by(pl.when(value.is_not_null()).then("time"))
    return value.first(ignore_nulls=True)
