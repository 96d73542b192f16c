"""The report of any experiment's table."""

from collections import defaultdict
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from importlib import import_module
from typing import Any

import numpy as np
import polars as pl

from bandit import limits
from bandit.analysis import build_report
from bandit.analysis.aggregates import Aggregates, Rules
from bandit.analysis.files.groups import Codes
from bandit.analysis.files.layout import Layout
from bandit.analysis.files.moments import CellBuilder, get_arm_indices
from bandit.analysis.files.tails import OutlierTracker, concatenate_histograms
from bandit.analysis.files.units import TableSource, UnitReader
from bandit.analysis.files.vectors import to_arrays
from bandit.analysis.metric_analysis import RANK_TESTS, Test
from bandit.analysis.report import Report
from bandit.errors import InvalidInput
from bandit.experiment import DAY
from bandit.stats.quantiles import Histogram, get_buckets
from bandit.stats.summary import Floats
from bandit.stats.totals import UNCLUSTERED
from bandit.tables import ROW, Label, describe_row, find_name, iter_columns, retry_without_rescan
from bandit.tables.cells import fill_nulls


@retry_without_rescan
def analyze_table(
    source: TableSource,
    layout: Layout,
    control: str,
    *,
    test: Test = "auto",
    weights: Mapping[str, float] | None = None,
    **rules: Any,
) -> Report:
    """Return the report of the finished experiment in `source`, a file or a polars frame.

    `layout` gives the columns, `control` the arm to compare with and `weights` the planned split.
    `rules` are fields of `Rules`: `mde`, `practical_effect`, `significance`, `alternative` and
    `correction`. Times are grouped into UTC days, which are the report's periods.
    """
    if layout.arm is None:
        raise InvalidInput("layout.arm must name a column, got None")
    if test in RANK_TESTS and layout.trials:
        raise InvalidInput(f"the {test} test needs each unit's value, which counts do not give")
    reader = UnitReader(source, layout)
    reducer = _TableReducer(reader, layout, keeps_samples=test in RANK_TESTS)
    with ThreadPoolExecutor(1) as thread:
        thread.submit(import_module, "scipy.special")  # the report needs it, and it is slow to load
        for batch in reader:
            reducer.add_batch(batch)
    aggregates = reducer.build_aggregates(control)
    metrics = tuple(
        metric.to_metric(is_primary=index == 0, is_binary=bool(layout.trials) or is_binary)
        for index, (metric, is_binary) in enumerate(
            zip(reader.metrics, reader.rows.is_binary, strict=True)
        )
    )
    arms = aggregates.arms
    evaluate = partial(
        build_report,
        rules=Rules(arms[0], metrics, weights=_normalize_weights(weights, arms), **rules),
        test=test,
        samples=reducer.get_samples if test in RANK_TESTS else None,
    )
    report = evaluate(aggregates)
    if layout.unit and any(alarm.code == "dominant_unit" for alarm in report.alarms):
        report = evaluate(_add_outlier_ids(aggregates, reader.table, layout.unit))
    return replace(report, notes=(*reader.get_notes(), *report.notes))


class _TableReducer:
    """Reduces the batches of a `UnitReader` to `Aggregates`."""

    def __init__(self, reader: UnitReader, layout: Layout, *, keeps_samples: bool) -> None:
        self._reader = reader
        self._layout = layout
        self._keeps_samples = keeps_samples
        self._cells = CellBuilder(layout.segments)
        self._outliers: dict[str, OutlierTracker] = defaultdict(OutlierTracker)
        self._histograms: dict[str, list[Histogram]] = defaultdict(list)
        self._histogram_rows: list[pl.DataFrame] = []
        self._samples: list[pl.DataFrame] = []

    def add_batch(self, batch: pl.DataFrame) -> None:
        layout, arm, vectors = self._layout, batch["arm"].to_numpy(), {}
        for index, metric in enumerate(layout.metrics):
            vectors[metric.name] = vector = self._build_vector(batch, index)
            if metric.kind or not (layout.trials or self._reader.rows.is_binary[index]):
                origin = self._reader.origins.get(metric.name, 0.0)
                label = partial(describe_row, batch)
                self._outliers[metric.name].add_units(vector, origin, arm, None, label)
        self._cells.add_units(
            vectors,
            arm=arm,
            period=_get_days(batch),
            cluster=batch["cluster"].to_numpy() if layout.cluster else None,
            segments=[batch[f"segment {i}"].to_numpy() for i in range(len(layout.segments))],
            trials=batch["trials"].to_numpy() if layout.trials else None,
        )
        if any(metric.percentile for metric in layout.metrics):
            self._histogram_rows.append(batch.select(r"^(arm|time|cluster|samples \d+)$"))
            if not layout.cluster:  # a cluster's rows must be counted together
                self._flush_histogram_rows()
        if self._keeps_samples:
            self._samples.append(batch.select("arm", r"^value \d+$"))

    def build_aggregates(self, control: str) -> Aggregates:
        """`control` becomes the first arm."""
        self._flush_histogram_rows()
        arms, values = self._reader.rows.get_arms(), self._reader.rows.get_segment_values()
        arm_order = _sort_arms(arms, control)
        value_order = [[*sorted(filter(None, labels)), None] for labels in values]
        aggregates = self._cells.build_aggregates(
            arms, values, arm_order, value_order, self._reader.origins
        )
        _reject_split_clusters(aggregates)
        days, arm_indices = aggregates.cells.period, get_arm_indices(arms, arm_order)
        dates = np.arange(days.min(), days.max() + 1).astype("datetime64[D]")
        if np.ptp(days) * DAY > limits.SECONDS:
            raise InvalidInput(
                f"column {self._layout.time!r} runs from {dates[0]} to {dates[-1]}, over ten years"
            )
        return replace(
            aggregates,
            cells=replace(aggregates.cells, period=days - days.min()),
            period_labels=tuple(map(str, dates)) if self._layout.time else (),
            outliers={
                name: each.get_outliers(arm_indices) for name, each in self._outliers.items()
            },
            histograms={
                name: concatenate_histograms(histograms, arm_indices, int(days.min()))
                for name, histograms in self._histograms.items()
            },
        )

    def get_samples(self, metric_name: str, arm: str) -> Floats:
        units = pl.concat(self._samples)
        index = [metric.name for metric in self._layout.metrics].index(metric_name)
        is_in_arm = units["arm"] == self._reader.rows.get_arms().index(arm)
        return units[f"value {index}"].filter(is_in_arm).to_numpy()

    def _build_vector(self, batch: pl.DataFrame, index: int) -> dict[str, Floats]:
        layout, metric = self._layout, self._layout.metrics[index]
        vector = {
            key.replace(f" {index}", ""): batch[key]
            for key in batch.columns
            if key.partition(":")[0] in (f"value {index}", f"events {index}")
        }
        value = vector["value"]
        if layout.trials:
            vector = {"value": value / batch["trials"]}
        elif metric.kind == "mean" and not layout.unit:
            vector = {"value": fill_nulls(value, 0), "events": value.is_not_null()}
        arrays = to_arrays(vector)
        if metric.covariate:
            covariate = batch[f"covariate {index}"]
            arrays |= self._reader.origins.encode_covariate(metric.name, covariate)
        return arrays

    def _flush_histogram_rows(self) -> None:
        if not self._histogram_rows:
            return
        owner = -2 - pl.int_range(pl.len())  # a code for each unit, apart from clusters' codes
        if self._layout.cluster:
            owner = pl.when(cluster=UNCLUSTERED).then(owner).otherwise("cluster")
        units = pl.concat(self._histogram_rows).with_columns(owner=owner)
        self._histogram_rows.clear()
        for index, metric in enumerate(self._layout.metrics):
            if (key := f"samples {index}") in units:
                events = (units.explode(key) if self._layout.unit else units).drop_nulls(key)
                days, buckets = _get_days(events), get_buckets(events[key])
                self._histograms[metric.name].append(
                    Histogram.from_units(
                        events["owner"], events["arm"], 0 if days is None else days, buckets, 1
                    )
                )


def _get_days(batch: pl.DataFrame) -> Codes | None:
    return batch["time"].dt.epoch("d").to_numpy() if "time" in batch else None


def _sort_arms(arms: list[str | None], control: str) -> list[str]:
    names = sorted(filter(None, arms))
    control = find_name(control, names, "arm")
    if len(names) < 2:
        raise InvalidInput(f"every row is in arm {control!r}, so there is nothing to compare")
    return [control, *(name for name in names if name != control)]


def _normalize_weights(
    weights: Mapping[str, float] | None, arms: tuple[str, ...]
) -> dict[str, float] | None:
    if not weights:
        return None
    planned = {find_name(arm, list(arms), "arm"): share for arm, share in weights.items()}
    if len(planned) < len(weights):
        raise InvalidInput("an arm is given more than one planned weight")
    for arm in arms:
        if not 0 < planned.get(arm, 0) <= limits.VALUE:
            raise InvalidInput(f"arm {arm!r} needs a planned weight above 0")
    return {arm: planned[arm] / sum(planned.values()) for arm in arms}


def _add_outlier_ids(aggregates: Aggregates, table: pl.LazyFrame, unit_column: str) -> Aggregates:
    """Events keep only the hash of a unit's id, so the id is read again from its first row."""
    labels = {each.label for outliers in aggregates.outliers.values() for each in outliers}
    row_numbers = [int(label.split()[1]) for label in labels]
    id_by_label = {
        describe_row(rows, index): unit_id
        for rows in iter_columns(
            table.filter(pl.col(ROW).is_in(row_numbers)), {"id": Label(unit_column, required=False)}
        )
        for index, unit_id in enumerate(rows["id"])
    }
    outliers = {
        name: [replace(o, label=f"unit {id_by_label[o.label]} ({o.label})") for o in outliers]
        for name, outliers in aggregates.outliers.items()
    }
    return replace(aggregates, outliers=outliers)


def _reject_split_clusters(aggregates: Aggregates) -> None:
    cells = aggregates.cells
    if cells.cluster is None:
        return
    pairs = pl.DataFrame({"cluster": cells.cluster, "arm": cells.arm}).unique()
    clusters = pairs["cluster"].filter(pairs["cluster"] != UNCLUSTERED)
    if split_count := clusters.filter(clusters.is_duplicated()).n_unique():
        raise InvalidInput(
            f"{split_count:,} of {clusters.n_unique():,} clusters are found in more than one arm, "
            "so clusters are not what was randomised; correct them or leave out the cluster column"
        )
