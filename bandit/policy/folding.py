"""Merges old cohorts into one, so that a personalised experiment's counts stay bounded."""

from dataclasses import replace
from typing import Any

import numpy as np

from bandit.features import ANY_SEGMENT_INDEX
from bandit.policy.arrays import Floats, sum_by_index
from bandit.policy.counts import NO_RIVAL, SUM_FIELDS, CohortCounts
from bandit.policy.decay import compute_decay_weights
from bandit.policy.effective_counts import compute_effective_counts
from bandit.policy.segment_counts import index_distinct_rows
from bandit.policy.segment_model import SegmentPosterior, fit_segment_posterior
from bandit.policy.settings import ModelSettings

FOLDED_ROW_LIMIT = 100_000


def fold_cohorts(
    counts: CohortCounts,
    settings: ModelSettings,
    last_cohort: int,
    settled_seconds: float,
    row_limit: int = FOLDED_ROW_LIMIT,
) -> CohortCounts:
    """Return the rows of cohort 0 that replace the rows of `counts` up to `last_cohort`.

    Their `trials` are exposure: trials weighted by their cohort's fitted level. A cohort younger
    than `settled_seconds` still awaits rewards, so it counts at the average level. With a
    half-life in `settings`, the sums are decayed to the age of the youngest folded cohort, which
    is the result's `ages`. Beyond `row_limit` rows, the rarest cells lose segments.
    """
    half_life = settings.half_life_seconds
    if half_life:
        counts = counts.select_rows(compute_decay_weights(counts.ages, half_life) > 0)
    is_folded = counts.cohort <= last_cohort
    rows = counts.select_rows(is_folded)
    if not is_folded.any():
        return rows

    effective = compute_effective_counts(counts, settings)
    posterior = fit_segment_posterior(effective, settings, np.random.default_rng(0))
    levels = posterior.fit.group_levels[posterior.counts.row_group[np.flatnonzero(is_folded)]]
    age = rows.ages.min()
    decay = compute_decay_weights(rows.ages - age, half_life) if half_life else 1.0
    sums: dict[str, Any] = {name: getattr(rows, name) * decay for name in SUM_FIELDS}
    sums["trials"] *= _normalize_levels(levels, rows, settled_seconds)
    zeros = np.zeros_like(rows.cohort)
    rows = replace(rows, cohort=zeros, eligible_set=zeros, ages=zeros + age, **sums)
    return _limit_rows(_merge_rows(rows), posterior, row_limit)


def _normalize_levels(levels: Floats, rows: CohortCounts, settled_seconds: float) -> Floats:
    """Scale `levels` to average 1 over all settled `rows`, and over each unsettled cohort.

    A row with a rival keeps its pair's level, so its factor is 1.
    """
    is_paired = rows.rival != NO_RIVAL
    pool, _ = index_distinct_rows(np.where(rows.ages < settled_seconds, rows.cohort, -1))
    trials = rows.trials * ~is_paired
    pool_trials, pool_exposure = (
        sum_by_index(pool, column, 0) + 1e-300 for column in (trials, trials * levels)
    )
    return np.where(is_paired, 1.0, levels * (pool_trials / pool_exposure)[pool])


def _merge_rows(rows: CohortCounts) -> CohortCounts:
    numbers, distinct = index_distinct_rows(*rows.segments.T, rows.position, rows.rival, rows.arm)
    sums: dict[str, Any] = {
        name: sum_by_index(numbers, getattr(rows, name), 0) for name in SUM_FIELDS
    }
    return replace(rows.select_rows(distinct), **sums)


def _limit_rows(rows: CohortCounts, posterior: SegmentPosterior, row_limit: int) -> CohortCounts:
    """Sum the smaller `rows` over one segment after another, until at most `row_limit` are left.

    The least important segment goes first. Its fitted effect moves into the exposure, as a
    cohort's level does.
    """
    layout, variances = posterior.layout, posterior.fit.coefficients.variances
    importance = np.zeros(len(layout.segment_sizes))
    for term, span in zip(layout.terms, layout.term_slices, strict=True):
        importance[list(term)] += variances[span].mean()

    def compute_log_rates(rows: CohortCounts) -> Floats:
        features = layout.encode_cells(rows.segments)
        return np.asarray(posterior.coefficients[features, rows.arm[:, None]].sum(1))

    segments_by_importance = importance.argsort()
    for segment_count in range(1, len(importance) + 1):
        if len(rows.arm) <= row_limit:
            break
        smaller = np.argsort(-rows.trials)[row_limit // 2 :]
        coarse = replace(rows, segments=rows.segments.copy())
        coarse.segments[smaller[:, None], segments_by_importance[:segment_count]] = (
            ANY_SEGMENT_INDEX
        )
        factors = np.exp(compute_log_rates(rows) - compute_log_rates(coarse))
        trials = rows.trials * np.where(rows.rival == NO_RIVAL, factors, 1.0)
        rows = _merge_rows(replace(coarse, trials=trials))
    return rows
