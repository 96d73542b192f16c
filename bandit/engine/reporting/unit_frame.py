"""The columns of an export, from stored confirm units."""

import struct
from collections.abc import Sequence
from itertools import batched
from typing import Any

import numpy as np
import polars as pl

from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.log import TIMESTAMP
from bandit.metric import RATE_KINDS
from bandit.stats.summary import Floats
from bandit.store.confirm_schema import ConfirmUnit, FollowUp
from bandit.store.layout import Layout, Measure


def build_unit_frame(snapshot: ExperimentSnapshot, units: list[ConfirmUnit]) -> pl.DataFrame:
    """Return a row for each of `units`, which belong to the round of `snapshot`."""
    layout = snapshot.layout
    segments = list(dict.fromkeys(segment for segment, _ in layout.parts))
    variant, enrolled, period, parts, values, cluster_id, unit_id, *_ = (
        zip(*units, strict=True) if units else [()] * len(ConfirmUnit._fields)
    )
    columns = {
        "unit_id": pl.Series(unit_id, dtype=pl.String),
        "arm": pl.Series(snapshot.variants.names).gather(np.array(variant, int)),
        "enrolled_at": pl.Series(enrolled, dtype=pl.Int64).cast(TIMESTAMP),
        "period": pl.Series(period, dtype=pl.Int64),
        "cluster_id": pl.Series([name or None for name in cluster_id], dtype=pl.String),
    }
    labels = pl.Series([None, *(value for _, value in layout.parts)], dtype=pl.String)
    part_numbers = np.array(parts, int).reshape(len(units), 1 + len(segments))
    for index, segment in enumerate(segments, 1):
        columns[f"segment:{segment}"] = labels.gather(part_numbers[:, index])
    return pl.DataFrame(columns | _build_metric_columns(layout, values))


def _build_metric_columns(layout: Layout, values: Sequence[list[Any]]) -> dict[str, pl.Series]:
    size, columns = layout.vector_size, {}
    table = np.array([each[:size] for each in values], np.float64).reshape(len(values), size)
    for measure, series in zip(layout.measures[: layout.declared_count], layout.series):  # noqa: B905
        name, vectors = measure.metric.name, table[:, series.unit_offset :]
        for step in range(series.step_count):
            suffix, events = f":{step}" if step else "", series.first_step + 2 * step
            columns[name + suffix] = _build_total_column(measure, vectors[:, events + 1])
            if measure.is_ratio:
                columns[f"{name}:events{suffix}"] = _build_count_column(vectors[:, events])
        if layout.follow_up and layout.follow_up.primary_number == series.number:
            columns |= _build_follow_up_columns(layout.follow_up, measure, values)
        if series.first_step:
            is_known, stored = vectors[:, 0], vectors[:, 1]
            covariates = np.where(is_known, stored, np.nan)
            columns[f"{name}:covariate"] = pl.Series(covariates, nan_to_null=True)
        if offset := series.histogram_offset:
            texts = [_format_histogram(each[offset]) if each[offset] else None for each in values]
            columns[f"{name}:histogram"] = pl.Series(texts, dtype=pl.String)
    coverage = layout.series[layout.coverage_index]
    requests = coverage.unit_offset + coverage.first_step
    columns["coverage:served"] = _build_count_column(table[:, requests + 1])
    columns["coverage:requests"] = _build_count_column(table[:, requests])
    return columns


def _build_follow_up_columns(
    follow_up: FollowUp, measure: Measure, values: Sequence[list[Any]]
) -> dict[str, pl.Series]:
    codec, offset = struct.Struct(follow_up.struct_format), follow_up.unit_offset
    step_count, name = len(follow_up.window_counts), measure.metric.name
    stride = 2 if measure.is_ratio else 1
    table = np.zeros((len(values), stride * step_count))
    for row, each in enumerate(values):
        if len(each) > offset:
            packed = each[offset].encode(errors="surrogateescape")
            if follow_up.is_truncated:
                packed = b"%s\0%s\0%s\0" % (packed[:5], packed[5:10], packed[10:])
            table[row] = codec.unpack(packed)
    if follow_up.is_bitmap:
        table[:] = np.bitwise_count(table.astype(np.uint32))
    columns = {}
    for step in range(1, step_count + 1):
        columns[f"{name}:later:{step}"] = _build_total_column(measure, table[:, stride * step - 1])
        if measure.is_ratio:
            columns[f"{name}:later_events:{step}"] = _build_count_column(table[:, 2 * step - 2])
    return columns


def _format_histogram(counts: list[int]) -> str:
    return " ".join(f"{bucket}:{n}" for bucket, n in sorted(batched(counts, 2, strict=True)))


def _build_count_column(counts: Floats) -> pl.Series:
    return pl.Series(counts.astype(np.int64))


def _build_total_column(measure: Measure, totals: Floats) -> pl.Series:
    is_count = measure.metric.kind in RATE_KINDS
    return pl.Series(totals.astype(np.int64 if is_count else np.float64))
