"""The report of a live test, from its export and its state."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import polars as pl
from pydantic import BaseModel, Field, ValidationError

from bandit import limits
from bandit.analysis import build_report, count_step_windows, finalize_interim_report, pool_clusters
from bandit.analysis.aggregates import AGE_STEPS, Aggregates, Progress, Rules
from bandit.analysis.files.groups import Codes
from bandit.analysis.files.labels import LabelEncoder, hash_ids
from bandit.analysis.files.moments import COVERAGE, FOLLOW_UP, CellBuilder, get_arm_indices
from bandit.analysis.files.tails import OutlierTracker, concatenate_histograms
from bandit.analysis.files.vectors import Origins, apply_cap, to_arrays
from bandit.analysis.report import Report
from bandit.errors import InvalidInput
from bandit.experiment import SEEN_IN_EXPLORE, Metric, Plan
from bandit.segment import OTHER, Segment, get_segment_labels
from bandit.stats.quantiles import Histogram
from bandit.stats.summary import Floats
from bandit.stats.totals import UNCLUSTERED
from bandit.tables import (
    OVERFLOW,
    Column,
    Count,
    Number,
    Text,
    describe_row,
    get_column_names,
    iter_columns,
    open_table,
    retry_without_rescan,
)
from bandit.tables.cells import fill_nulls
from bandit.validation import Positive, format_choices


class _ResolvedPlan(Plan, extra="ignore"):
    weights: dict[str, Positive] = Field(min_length=2)
    required_units: dict[str, int]
    policy: Any = None


class _State(BaseModel):
    """The fields of an experiment's state on which its report depends."""

    phase: str
    control: str
    metrics: list[Metric] = Field(min_length=1)
    segments: dict[str, Segment] = {}
    on_harm: Literal["stop", "alert"] = "alert"
    plan: _ResolvedPlan
    progress: Progress


@retry_without_rescan
def analyze_export(path: str | Path, state: Mapping[str, Any]) -> Report:
    """Return the report that the service gave when it wrote the export `path` in this `state`."""
    try:
        parsed = _State.model_validate(state)
    except ValidationError as error:
        cause = InvalidInput.from_validation(error)
        raise InvalidInput(f"the state is not that of a frozen experiment: {cause}") from None
    rules = Rules.from_plan(
        parsed.control, parsed.metrics, parsed.plan.model_dump(), parsed.on_harm
    )
    table, rescan = open_table(path, key_columns=("arm", "period"))
    reducer = _ExportReducer(table, parsed)
    for batch in iter_columns(table, reducer.columns, allow_empty=True, rescan=rescan):
        reducer.add_batch(batch)
    report = build_report(reducer.build_aggregates(), rules, parsed.progress)
    is_cut_short = parsed.phase == "concluded" and not report.verdict
    return finalize_interim_report(report) if is_cut_short else report


def _unescape_cell(cell: str) -> str:
    """Return `cell` without the apostrophe that stops a spreadsheet from evaluating it."""
    return cell.removeprefix("'")


class _ExportReducer:
    """Reduces the batches of an export to the `Aggregates` that the service keeps."""

    def __init__(self, table: pl.LazyFrame, state: _State) -> None:
        present = get_column_names(table)
        self._state = state
        segments = {name: get_segment_labels(segment) for name, segment in state.segments.items()}
        if f"segment:{SEEN_IN_EXPLORE}" in present:
            segments[SEEN_IN_EXPLORE] = ["false", "true"]
        self._declared = {"arm": list(state.plan.weights)}
        self._declared |= {f"segment:{name}": [*each, OTHER] for name, each in segments.items()}
        self._sources = {m.name: _find_vector_columns(m, present) for m in state.metrics}
        self._sources[COVERAGE] = {"value": "coverage:served", "events": "coverage:requests"}
        self._primary = next((m for m in state.metrics if m.role == "primary"), state.metrics[0])
        if f"{self._primary.name}:later:1" in present:
            self._sources[FOLLOW_UP] = _find_follow_up_columns(self._primary.name, present)
        histograms = [m.name for m in state.metrics if f"{m.name}:histogram" in present]
        self._histograms: dict[str, list[Histogram]] = {name: [] for name in histograms}
        self._outliers: dict[str, OutlierTracker] = defaultdict(OutlierTracker)
        self._unescape = _unescape_cell if OVERFLOW in table.collect_schema() else str
        self._encoders = {
            name: LabelEncoder(name, limits.SEGMENT_VALUES + 1, self._unescape)
            for name in self._declared
        }
        self._cells, self._origins = CellBuilder(list(segments)), Origins()
        texts = (*self._declared, "unit_id", "cluster_id", *(f"{n}:histogram" for n in histograms))
        columns: list[Column] = [
            *(Text(name, required=name == "arm") for name in texts),
            Count("period"),
            *(
                Number(name, required=key != "covariate")
                for sources in self._sources.values()
                for key, name in sources.items()
            ),
        ]
        self.columns = {column.name: column for column in columns}

    def add_batch(self, batch: pl.DataFrame) -> None:
        arm, *segments = (
            encoder.encode_column(batch, name).to_numpy()
            for name, encoder in self._encoders.items()
        )
        period = batch["period"].to_numpy()
        vectors = {COVERAGE: to_arrays(self._select_vector(batch, COVERAGE))}

        def get_label(index: int) -> str:
            unit_id = batch[index, "unit_id"]
            return f"unit {self._unescape(unit_id)}" if unit_id else describe_row(batch, index)

        for metric in self._state.metrics:
            vectors[metric.name] = vector = self._build_vector(batch, metric.name, metric)
            if metric.kind in ("sum", "mean"):
                origin = self._origins.get(metric.name, 0.0)
                self._outliers[metric.name].add_units(vector, origin, arm, period, get_label)
        if FOLLOW_UP in self._sources:
            vectors[FOLLOW_UP] = vector = self._build_vector(batch, FOLLOW_UP, self._primary)
            if "events" not in vector:
                vector["repeat"] = vector["value"] * vector["value:1"]
        for name, histograms in self._histograms.items():
            histograms.append(self._parse_histogram(batch, f"{name}:histogram", arm))
        cluster = fill_nulls(hash_ids(batch["cluster_id"]), UNCLUSTERED).to_numpy()
        self._cells.add_units(vectors, arm=arm, period=period, cluster=cluster, segments=segments)

    def build_aggregates(self) -> Aggregates:
        arms, *values = map(self._get_declared_labels, self._declared)
        arm_order, *declared_values = self._declared.values()
        value_order = [[*labels, None] for labels in declared_values]
        aggregates = self._cells.build_aggregates(
            arms, values, arm_order, value_order, self._origins
        )
        arm_indices = get_arm_indices(arms, arm_order)
        aggregates = replace(
            aggregates,
            outliers={
                name: each.get_outliers(arm_indices) for name, each in self._outliers.items()
            },
            histograms={
                name: concatenate_histograms(histograms, arm_indices)
                for name, histograms in self._histograms.items()
            },
        )
        # Only a round that lists its last enrolments keeps its clusters pooled.
        return pool_clusters(aggregates) if self._state.progress.last_enrolments else aggregates

    def _select_vector(self, batch: pl.DataFrame, series: str) -> dict[str, pl.Series]:
        return {key: batch[name] for key, name in self._sources[series].items()}

    def _build_vector(self, batch: pl.DataFrame, series: str, metric: Metric) -> dict[str, Floats]:
        vector = self._select_vector(batch, series)
        value_keys = [key for key in vector if key.startswith("value")]
        if metric.kind == "mean":  # each event is measured from the first unit's mean
            self._origins.subtract_origin(
                series, (vector["value"] / vector["events"]).fill_nan(None)
            )
            for key in value_keys:
                vector[key] -= (
                    self._origins.get(series, 0.0) * vector[key.replace("value", "events")]
                )
        if metric.cap:
            # A follow-up step's cap is the metric's times the number of windows in that step.
            ends = self._state.progress.exposure_ends
            factors = (
                (1, *count_step_windows(ends)) if series == FOLLOW_UP else [1] * len(value_keys)
            )
            for key, factor in zip(value_keys, factors, strict=False):
                vector[key] = apply_cap(vector[key], metric.cap * factor)
        arrays = to_arrays(vector)
        if "covariate" in vector:
            arrays |= self._origins.encode_covariate(metric.name, vector["covariate"])
        return arrays

    def _parse_histogram(self, batch: pl.DataFrame, name: str, arm: Codes) -> Histogram:
        """A cell lists a unit's buckets and their counts, as in `2475:3 2480:1`."""
        cells = batch[name].alias("cell").str.strip_prefix("'")
        if (invalid := batch.filter(~cells.str.contains(r"^(-?\d{1,5}:\d{1,15}( |$))+$"))).height:
            raise InvalidInput(
                f"{describe_row(invalid)} of column {name!r} has {invalid[0, name]!r:.80}, "
                "where BUCKET:COUNT pairs are needed"
            )
        pairs = (
            cells.str.extract_all(r"\S+").to_frame().with_row_index().explode("cell").drop_nulls()
        )
        unit = pairs["index"].to_numpy()
        bucket, count = pairs["cell"].str.split_exact(":", 1).struct.unnest().cast(pl.Int64)
        return Histogram.from_units(unit, arm[unit], batch["period"][unit], bucket, count)

    def _get_declared_labels(self, column: str) -> list[str | None]:
        encoder, declared = self._encoders[column], self._declared[column]
        labels = [label or None for label in encoder.codes]
        for label, row in zip(labels, encoder.first_rows, strict=True):
            if label is not None and label not in declared:
                raise InvalidInput(
                    f"row {row} of column {column!r} has {label!r}, which the state does not "
                    f"({format_choices(declared)})"
                )
        return labels


def _find_vector_columns(metric: Metric, present: Sequence[str]) -> dict[str, str]:
    """The export's column for each entry of a metric's vector."""
    name = metric.name
    sources = {"value": name}
    if metric.kind in ("mean", "coverage") or f"{name}:events" in present:
        sources["events"] = f"{name}:events"
    if f"{name}:1" in present:
        steps = range(1, AGE_STEPS)
        sources |= {
            f"{key}:{step}": f"{column}:{step}" for key, column in sources.items() for step in steps
        }
    if metric.covariate:
        sources["covariate"] = f"{name}:covariate"
    return sources


def _find_follow_up_columns(name: str, present: Sequence[str]) -> dict[str, str]:
    """The export's column for each entry of the follow-up vector of the primary metric `name`."""
    sources = {"value": name, "events": f"{name}:events"}
    for step in range(1, AGE_STEPS):
        sources[f"value:{step}"] = f"{name}:later:{step}"
        sources[f"events:{step}"] = f"{name}:later_events:{step}"
    return {key: column for key, column in sources.items() if "value" in key or column in present}
