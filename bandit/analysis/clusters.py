"""Tests that randomise clusters: their pooled cells, and their blinded resizing."""

import math
from dataclasses import replace

import numpy as np

from bandit.analysis.aggregates import Aggregates, CellMoments, Cells, Progress, Rules
from bandit.analysis.metric_analysis import AnalysisContext
from bandit.analysis.plan import compute_required_units
from bandit.stats.summary import ignore_float_errors
from bandit.stats.totals import POOLED, UNCLUSTERED, sum_cluster_products

_MAX_GROWTH = 20  # times the planned size


@ignore_float_errors
def resize_for_clusters(
    aggregates: Aggregates, rules: Rules, progress: Progress, power: float
) -> dict[str, int] | None:
    """Return the units by arm that give a clustered test its planned `power`, never fewer.

    The variance is measured with the arms pooled, so the result does not depend on which arm
    leads. Returns None without clusters, or until each arm has `rules.required_units`.
    """
    context, planned = AnalysisContext(aggregates, rules, False), rules.required_units
    if not (context.is_clustered and planned and rules.weights and rules.mde):
        return None
    enrolled = context.count_enrolled(context.period_count)
    if (enrolled.sum(axis=0) < [planned[arm] for arm in aggregates.arms]).any():
        return None
    # Open windows understate a total's variance, and matured periods hold only part of a cluster.
    looks = [context.period_count]
    if enrolled[: progress.matured_periods].sum() >= enrolled.sum() / 4:
        looks.insert(0, min(progress.matured_periods, context.period_count))
    primary = context.analyses[0]
    reading = primary.read_looks(np.array(looks), parts=False)
    blinded = reading.totals.with_products(reading.totals.products.sum(axis=2, keepdims=True))
    pooled = primary.read_totals(blinded, reading.slopes).adjusted
    variance = float(np.fmax.reduce(pooled.variance / pooled.n * blinded.units, axis=None))
    if not 0 < variance < math.inf:
        return planned
    required = compute_required_units(
        kind="sum",
        ratio=False,
        baseline=None,
        variance=variance,
        mde=rules.mde,
        goal=primary.metric.goal,
        significance=rules.significance,
        power=power,
        weights=rules.weights,
        control=rules.control,
    )
    return {arm: min(max(n, required[arm]), _MAX_GROWTH * n) for arm, n in planned.items()}


def pool_clusters(aggregates: Aggregates) -> Aggregates:
    """Return `aggregates` with one cell for all the clusters of each arm, period and part."""
    cells = aggregates.cells
    if cells.cluster is None or not (is_clustered := cells.cluster >= 0).any():
        return aggregates
    arm, period, part, units = (
        each[is_clustered] for each in (cells.arm, cells.period, cells.part, cells.units)
    )
    shape = (period.max() + 1, part.max() + 1, arm.max() + 1)
    slots, slot = np.unique_inverse(np.ravel_multi_index((period, part, arm), shape))
    key = (cells.cluster[is_clustered] * shape[1] + part) * shape[2] + arm
    pooled_units, is_unclustered = np.bincount(slot, units), cells.cluster == UNCLUSTERED

    def merge_moments(moments: CellMoments) -> CellMoments:
        vectors = np.column_stack([np.ones((len(units), 2)), moments.mean[is_clustered]])
        size = vectors.shape[1]
        products = sum_cluster_products(key, slot, vectors * units[:, None], len(slots))
        products = products.reshape(-1, size, size)
        return replace(
            moments,
            mean=np.concatenate(
                [moments.mean[is_unclustered], products[:, 0, 2:] / pooled_units[:, None]]
            ),
            scatter=np.concatenate(
                [moments.scatter[is_unclustered], np.zeros_like(products[:, 2:, 2:])]
            ),
            cluster_products=np.concatenate(
                [np.zeros((is_unclustered.sum(), size, size)), products]
            ),
        )

    period, part, arm = np.unravel_index(slots, shape)
    coverage, follow_up = aggregates.coverage, aggregates.follow_up
    return replace(
        aggregates,
        cells=Cells(
            arm=np.append(cells.arm[is_unclustered], arm),
            period=np.append(cells.period[is_unclustered], period),
            part=np.append(cells.part[is_unclustered], part),
            units=np.append(cells.units[is_unclustered], pooled_units).astype(np.int64),
            cluster=np.repeat([UNCLUSTERED, POOLED], [int(is_unclustered.sum()), len(slots)]),
        ),
        metrics={name: merge_moments(moments) for name, moments in aggregates.metrics.items()},
        coverage=coverage and merge_moments(coverage),
        follow_up=follow_up and merge_moments(follow_up),
    )
