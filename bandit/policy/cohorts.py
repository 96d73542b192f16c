"""Trials and successes by cohort and arm. Arms are compared only within a cohort.

A time cohort holds trials that began together, with one eligible set and at one position. A pair
cohort holds the trials for which two given arms were drawn from an infrequent eligible set.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
from scipy.sparse import csr_array, vstack

from bandit.policy.arrays import Floats, Ints, sum_by_index
from bandit.policy.counts import NO_RIVAL, CohortCounts

# Successes' worth of belief that a cohort's level is average. A pair, or a stratum other than the
# largest, has its own audience, so almost nothing is assumed about its level.
TIME_LEVEL_PRIOR = 1.0
AUDIENCE_LEVEL_PRIOR = 0.001
_MAX_DENSE_CELLS = 50_000  # beyond the row count; a smaller matrix is faster dense


class Cohorts(Protocol):
    """A table n[t, k] of trials by cohort and arm, for each run, and the margins of successes."""

    @property
    def arm_successes(self) -> Floats:
        """Shaped (arms, runs)."""

    @property
    def cohort_successes(self) -> Floats:
        """Shaped (cohorts, runs)."""

    @property
    def level_prior(self) -> Floats | float: ...

    def sum_over_arms(self, by_arm: Floats) -> Floats:
        """Return the sum over k of n[t, k] * by_arm[k]."""

    def sum_over_cohorts(self, by_cohort: Floats) -> Floats:
        """Return the sum over t of n[t, k] * by_cohort[t]."""

    def sum_squares_over_cohorts(self, by_cohort: Floats) -> Floats:
        """Return the sum over t of n[t, k]^2 * by_cohort[t]."""


@dataclass(frozen=True)
class StackedCohorts:
    """The time cohorts of many simulated runs, with `trials` shaped (cohorts, arms, runs)."""

    trials: Floats
    arm_successes: Floats
    cohort_successes: Floats
    level_prior: float = TIME_LEVEL_PRIOR

    def sum_over_arms(self, by_arm: Floats) -> Floats:
        return np.asarray(np.einsum("tkr,kr->tr", self.trials, by_arm))

    def sum_over_cohorts(self, by_cohort: Floats) -> Floats:
        return np.asarray(np.einsum("tkr,tr->kr", self.trials, by_cohort))

    def sum_squares_over_cohorts(self, by_cohort: Floats) -> Floats:
        return np.asarray(np.einsum("tkr,tkr,tr->kr", self.trials, self.trials, by_cohort))


class SparseCohorts:
    """The time and pair cohorts in `counts`, for one experiment with `arm_count` arms."""

    def __init__(self, counts: CohortCounts, arm_count: int) -> None:
        is_paired = counts.rival != NO_RIVAL
        if is_paired.any():
            time_table = _tabulate_time_cohorts(counts.select_rows(~is_paired), arm_count)
            pair_table = _tabulate_pair_cohorts(counts, arm_count)
            table = _CohortTable(
                vstack([csr_array(time_table.trials), pair_table.trials], "csr"),
                np.concatenate([time_table.successes, pair_table.successes]),
                np.concatenate([time_table.level_prior, pair_table.level_prior]),
            )
        else:
            table = _tabulate_time_cohorts(counts, arm_count)
        self._trials, self._transposed = table.trials, table.trials.T
        self.cohort_successes = table.successes[:, None]
        self.level_prior = table.level_prior[:, None]
        # An arm that is paired with itself compares nothing.
        successes = counts.successes * (counts.arm != counts.rival)
        self.arm_successes = sum_by_index(counts.arm, successes, arm_count)[:, None]

    def sum_over_arms(self, by_arm: Floats) -> Floats:
        return np.asarray(self._trials @ by_arm)

    def sum_over_cohorts(self, by_cohort: Floats) -> Floats:
        return np.asarray(self._transposed @ by_cohort)

    def sum_squares_over_cohorts(self, by_cohort: Floats) -> Floats:
        return np.asarray(self._transposed**2 @ by_cohort)


class _CohortTable(NamedTuple):
    trials: Floats | csr_array  # by cohort and arm
    successes: Floats  # by cohort
    level_prior: Floats


def _tabulate_time_cohorts(counts: CohortCounts, arm_count: int) -> _CohortTable:
    row, cohort_count = _renumber_ids(counts.cohort)
    level_prior = np.full(cohort_count, TIME_LEVEL_PRIOR)
    if counts.eligible_set.any() or counts.position.any():
        stratum, stratum_count = _renumber_ids(counts.eligible_set << 16 | counts.position)
        row, cohort_count = _renumber_ids(row * stratum_count + stratum)
        # The stratum with the most live traffic defines the average level, so one list for everyone
        # is fitted exactly like no list. A warm start's id is negative.
        is_live = counts.eligible_set >= 0
        largest = sum_by_index(stratum, counts.trials * is_live, stratum_count).argmax()
        level_prior = np.full(cohort_count, AUDIENCE_LEVEL_PRIOR)
        level_prior[row[(stratum == largest) & is_live]] = TIME_LEVEL_PRIOR

    shape, cell_count = (cohort_count, arm_count), cohort_count * arm_count
    if cell_count <= len(row) + _MAX_DENSE_CELLS:
        cells = row * arm_count + counts.arm
        trials = sum_by_index(cells, counts.trials, cell_count).reshape(shape)
    else:
        trials = csr_array((counts.trials, (row, counts.arm)), shape=shape)
    return _CohortTable(trials, sum_by_index(row, counts.successes, cohort_count), level_prior)


def _tabulate_pair_cohorts(counts: CohortCounts, arm_count: int) -> _CohortTable:
    """Return one cohort for each pair of distinct arms in the rows of `counts` that have a rival.

    A pair seen once served one arm only, and its success would say nothing against the other. But
    the other was as likely to be served, so the pair's trials are shrunk towards an even split.
    The more successes a pair expects, the less they are shrunk.
    """
    rows = np.flatnonzero((counts.rival != NO_RIVAL) & (counts.rival != counts.arm))
    arm, rival = counts.arm[rows], counts.rival[rows]
    keys = np.minimum(arm, rival) * arm_count + np.maximum(arm, rival)
    pair_keys, pair = np.unique(keys, return_inverse=True)
    pair_count = len(pair_keys)

    successes = sum_by_index(pair, counts.successes[rows], pair_count)
    trials = sum_by_index(2 * pair + (arm > rival), counts.trials[rows], 2 * pair_count)
    rate = min(successes.sum() / max(trials.sum(), 1e-300), 1)
    pair_trials = (trials[::2] + trials[1::2]).repeat(2)
    trials += (1 - rate) / (1 + rate * pair_trials) * (pair_trials / 2 - trials)
    arms = np.stack(np.divmod(pair_keys, arm_count), axis=1).ravel()
    matrix = csr_array((trials, arms, 2 * np.arange(pair_count + 1)), (pair_count, arm_count))
    return _CohortTable(matrix, successes, np.full(pair_count, AUDIENCE_LEVEL_PRIOR))


def _renumber_ids(ids: Ints) -> tuple[Ints, int]:
    """Return `ids` renumbered from 0, and their count. Runs of equal ids are sorted as one."""
    is_start = np.ones(len(ids), bool)
    np.not_equal(ids[1:], ids[:-1], out=is_start[1:])
    run_ids = ids[is_start]
    distinct = np.unique(run_ids)
    return distinct.searchsorted(run_ids)[is_start.cumsum() - 1], len(distinct)
