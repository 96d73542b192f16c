"""Arranges rows of counts for the log-linear model.

An *entry* is a (cell, position, arm), and has one fitted rate. A *group* is a set of rows that
share a level: a time cohort with one eligible set, or a pair of arms.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.sparse import coo_array, csr_array

from bandit.features import ANY_SEGMENT_INDEX
from bandit.policy.arrays import Floats, Ints, sum_by_index
from bandit.policy.cohorts import AUDIENCE_LEVEL_PRIOR, TIME_LEVEL_PRIOR
from bandit.policy.counts import NO_RIVAL, WARM_START_ID, CohortCounts

_MAX_KEY_RANGE = 2**62
_MIN_DISPERSION = 0.05
_MAX_SUCCESSES = 1e8  # more are scaled down, or the covariances would be lost to rounding


@dataclass(frozen=True)
class SegmentCounts:
    """`trials` and `successes` are divided by `dispersion`, so that their variance is Poisson."""

    cells: Ints  # shaped (cells, segments)
    cell: Ints  # by entry, as are the next four
    position: Ints
    arm: Ints
    successes: Floats
    served_trials: Floats  # live traffic, whether or not it compares arms
    trials: csr_array  # shaped (groups, entries)
    group_successes: Floats
    group_prior: Floats  # successes' worth of belief that the group's level is 1
    row_group: Ints  # by input row
    dispersion: float


def index_distinct_rows(*columns: Ints) -> tuple[Ints, Ints]:
    """Number the distinct rows of `columns` in sorted order.

    Return each row's number, and the index of one row that has each number.
    """
    keys, key_range = np.zeros(len(columns[0]), np.int64), 1
    for column in columns:
        lowest = int(column.min(initial=0))
        size = int(column.max(initial=0)) - lowest + 1
        if key_range * size > _MAX_KEY_RANGE:
            keys, key_range = _compact_keys(keys, key_range)
        keys, key_range = keys * size + (column - lowest), key_range * size
    numbers, count = _compact_keys(keys, key_range)
    rows = np.empty(count, np.int64)
    rows[numbers] = np.arange(len(numbers))
    return numbers, rows


def _compact_keys(keys: Ints, key_range: int) -> tuple[Ints, int]:
    """Renumber `keys` from 0 and count them. A small `key_range` needs no sort."""
    if key_range > 4 * len(keys):
        distinct, numbers = np.unique(keys, return_inverse=True)
        return numbers, len(distinct)
    ranks = (np.bincount(keys) > 0).cumsum()
    return ranks[keys] - 1, int(ranks[-1])


def build_segment_counts(rows: CohortCounts) -> SegmentCounts:
    """Sum the effective counts `rows` by entry and by group.

    Given a pair of arms, either was equally likely to be served, so each gets half of the pair's
    trials. A pair of equal arms compares nothing.
    """
    is_history = rows.cohort == WARM_START_ID
    if is_history.any():
        segments = np.where(is_history[:, None], ANY_SEGMENT_INDEX, rows.segments)
        rows = replace(rows, segments=segments)
    is_paired = rows.rival != NO_RIVAL
    paired = np.flatnonzero(is_paired)
    cell, cell_rows = index_distinct_rows(np.zeros_like(rows.arm), *rows.segments.T)
    group, group_rows = index_distinct_rows(
        is_paired.astype(np.int64),
        np.where(is_paired, np.minimum(rows.arm, rows.rival), rows.cohort),
        np.where(is_paired, np.maximum(rows.arm, rows.rival), rows.eligible_set),
    )
    # Each paired row appears a second time, for its rival.
    source = np.r_[np.arange(len(cell)), paired]
    arm = np.r_[rows.arm, rows.rival[paired]]
    entry, entry_rows = index_distinct_rows(cell[source], rows.position[source], arm)
    row_entry, entry_count = entry[: len(cell)], len(entry_rows)

    # Binomial variance is below Poisson, except in a pair, where the split adds its own.
    unpaired_rate = rows.successes[~is_paired].sum() / (rows.trials.sum() + 1)
    dispersion = max(1 - float(unpaired_rate), _MIN_DISPERSION)
    weights = (rows.arm != rows.rival) / max(dispersion, rows.successes.sum() / _MAX_SUCCESSES)
    trials = rows.trials * weights * np.where(is_paired, 0.5, 1.0)
    successes = rows.successes * weights
    shape = (len(group_rows), entry_count)
    has_audience = (is_paired | (rows.eligible_set != 0))[group_rows]
    return SegmentCounts(
        cells=rows.segments[cell_rows],
        cell=cell[source[entry_rows]],
        position=rows.position[source[entry_rows]],
        arm=arm[entry_rows],
        successes=sum_by_index(row_entry, successes, entry_count),
        served_trials=sum_by_index(row_entry, rows.trials * ~is_history, entry_count),
        trials=coo_array((trials[source], (group[source], entry)), shape).tocsr(),
        group_successes=sum_by_index(group, successes, len(group_rows)),
        group_prior=np.where(has_audience, AUDIENCE_LEVEL_PRIOR, TIME_LEVEL_PRIOR),
        row_group=group,
        dispersion=dispersion,
    )
