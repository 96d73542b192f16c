"""Converts the running sums in Redis to the `Aggregates` that a report is built from."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bandit.analysis import Aggregates, CellMoments, Cells, Outlier
from bandit.stats.quantiles import Histogram
from bandit.stats.summary import Floats
from bandit.stats.totals import POOLED, UNCLUSTERED
from bandit.store.confirm_schema import Series
from bandit.store.confirm_sums import StoredSums
from bandit.store.layout import CellLayout, Measure


class _SeriesSums(NamedTuple):
    """One series in the stored cells, and then in the pooled ones."""

    unit_counts: Floats
    origins: Floats  # [cell, value or covariate]
    totals: Floats  # [cell, entry]
    scatter: Floats  # [cell, entry, entry]
    pooled_products: Floats  # [pooled cell, 2 + entry, 2 + entry]


def build_aggregates(
    stored: StoredSums,
    layout: CellLayout,
    variants: Mapping[int, str],
    parts: Sequence[tuple[str, str | None]],
) -> Aggregates:
    """Return `stored`, which has `layout` and `parts`, for the `variants` named by index."""
    arm_indices = np.zeros(max(variants) + 1, np.int64)
    arm_indices[list(variants)] = range(len(variants))
    variant, period, part = np.concatenate([stored.cells.keys, stored.pooled.keys], axis=1)
    moments = [
        _build_moments(stored, series, measure)
        for series, measure in zip(layout.series, layout.measures, strict=False)
    ]
    follow_up = None
    if layout.follow_up:
        follow_up = _build_follow_up(
            stored, layout.series[-1], layout.measures[layout.primary_index]
        )

    names = [measure.metric.name for measure in layout.measures[: layout.declared_count]]
    outliers: dict[str, list[Outlier]] = {}
    for (unit_variant, unit_period, number), unit in stored.largest_units.items():
        event_count = unit.event_count if layout.measures[number - 1].is_ratio else 1
        arm, label = int(arm_indices[unit_variant]), f"unit {unit.unit_id}"
        outlier = Outlier(arm, unit_period, label, unit.total, event_count)
        outliers.setdefault(names[number - 1], []).append(outlier)
    unit_counts = _read_series(stored, layout.series[layout.primary_index]).unit_counts
    return Aggregates(
        arms=tuple(variants.values()),
        parts=tuple(parts),
        cells=Cells(
            arm_indices[variant],
            period,
            part,
            unit_counts.astype(np.int64),
            _index_clusters(stored),
        ),
        metrics=dict(zip(names, moments, strict=False)),
        coverage=moments[layout.coverage_index],
        follow_up=follow_up,
        histograms={
            name: _build_histogram(stored, series, arm_indices)
            for name, series in zip(names, layout.series, strict=False)
            if series.histogram_offset
        },
        outliers=outliers,
    )


def _index_clusters(stored: StoredSums) -> NDArray[np.int64] | None:
    indices, pooled_count = {b"": UNCLUSTERED}, len(stored.pooled.sums)
    clusters = [indices.setdefault(name, len(indices) - 1) for name in stored.cluster_ids]
    has_clusters = pooled_count or len(indices) > 1
    return np.array(clusters + [POOLED] * pooled_count, np.int64) if has_clusters else None


def _build_histogram(
    stored: StoredSums, series: Series, arm_indices: NDArray[np.int64]
) -> Histogram:
    (variant, period, number, bucket), sums = stored.histograms
    rows = number == series.number
    return Histogram(arm_indices[variant[rows]], period[rows], bucket[rows], *sums[rows].T)


def _read_series(stored: StoredSums, series: Series) -> _SeriesSums:
    size, cells = series.size, stored.cells.sums
    row, column = np.triu_indices(size)
    series_sums = cells[:, series.cell_offset :]
    unit_counts, origins, totals = cells[:, 0], series_sums[:, :2], series_sums[:, 2 : 2 + size]
    products = np.zeros((len(cells), size, size))
    products[:, row, column] = products[:, column, row] = series_sums[
        :, 2 + size : 2 + size + len(row)
    ]
    scatter = products - totals[:, :, None] * totals[:, None, :] / unit_counts[:, None, None]

    halves = stored.pooled.sums[:, series.pooled_offset :][:, : (2 + size) ** 2]
    halves = halves.reshape(-1, 2 + size, 2 + size)
    pooled = halves + halves.transpose(0, 2, 1)
    pooled_origins = np.tile(stored.get_pooled_origins(series.number), (len(pooled), 1))
    return _SeriesSums(
        np.concatenate([unit_counts, pooled[:, 0, 1]]),
        np.concatenate([origins, pooled_origins]),
        np.concatenate([totals, pooled[:, 0, 2:]]),
        np.concatenate([scatter, np.zeros_like(pooled[:, 2:, 2:])]),
        pooled,
    )


def _build_moments(stored: StoredSums, series: Series, measure: Measure) -> CellMoments:
    """Move each cell's sums from its own origins to shared ones."""
    sums, first_step = _read_series(stored, series), series.first_step
    value_origins, covariate_origins = sums.origins.T
    origin = _compute_mean(sums, value_origins, first_step) if measure.metric.kind == "mean" else 0
    columns: dict[str, tuple[int, Floats | None]] = {}
    for step in range(series.step_count):
        suffix, events = f":{step}" if step else "", first_step + 2 * step
        columns[f"value{suffix}"] = events + 1, value_origins - origin
        if measure.is_ratio:
            columns[f"events{suffix}"] = events, None
    if first_step:
        columns["covariate"] = 1, covariate_origins - _compute_mean(sums, covariate_origins, 0)
        columns["has_covariate"] = 0, None
    return _select_columns(sums, columns, origin)


def _build_follow_up(stored: StoredSums, series: Series, primary: Measure) -> CellMoments:
    if primary.is_ratio:
        return _build_moments(stored, series, primary)
    names = ("value", "value:1", "value:2", "value:3", "repeat")
    columns = {name: (index, None) for index, name in enumerate(names)}
    return _select_columns(_read_series(stored, series), columns, 0)


def _select_columns(
    sums: _SeriesSums, columns: Mapping[str, tuple[int, Floats | None]], origin: float
) -> CellMoments:
    """Return the moments of `columns` in `sums`, relative to `origin`.

    Each column is a stored entry, plus an optional shift times the entry before it.
    """
    cell_count, size = sums.totals.shape
    extended = np.zeros((cell_count, 2 + len(columns), 2 + size))
    extended[:, 0, 0] = extended[:, 1, 1] = 1
    transform = extended[:, 2:, 2:]
    for index, (entry, shift) in enumerate(columns.values()):
        transform[:, index, entry] = 1
        if shift is not None:
            transform[:, index, entry - 1] = shift
    cluster_products = None
    if pooled_count := len(sums.pooled_products):
        cluster_products = np.zeros((cell_count, 2 + len(columns), 2 + len(columns)))
        pooled = extended[-pooled_count:]
        cluster_products[-pooled_count:] = pooled @ sums.pooled_products @ pooled.transpose(0, 2, 1)
    means = sums.totals / np.maximum(sums.unit_counts, 1)[:, None]
    return CellMoments(
        columns=tuple(columns),
        mean=(transform @ means[:, :, None])[:, :, 0],
        scatter=transform @ sums.scatter @ transform.transpose(0, 2, 1),
        origin=float(origin),
        cluster_products=cluster_products,
    )


def _compute_mean(sums: _SeriesSums, origins: Floats, count_entry: int) -> float:
    """Return the mean of the values whose count is in `count_entry` and total in the next entry."""
    counts = sums.totals[:, count_entry]
    return float((origins @ counts + sums.totals[:, count_entry + 1].sum()) / max(counts.sum(), 1))
