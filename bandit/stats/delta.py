"""Tests by the delta method: ratios, clusters and CUPED. Arguments have one entry for each unit."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from bandit.errors import InvalidInput
from bandit.stats.covariates import COVARIATES, adjust_for_covariates, compute_baseline, fit_slopes
from bandit.stats.differences import describe_test_choice, estimate_difference
from bandit.stats.estimate import Alternative, Baseline
from bandit.stats.result import Result, build_results
from bandit.stats.summary import Floats, Summaries, as_values, ignore_float_errors, to_finite
from bandit.stats.totals import Average, Totals

Columns = tuple[ArrayLike, ArrayLike]


@dataclass(frozen=True, kw_only=True)
class CupedResult(Result):
    theta: float | None
    variance_reduction: float | None  # the share of the effect's variance that was removed


def ratio_test(
    control: Columns,
    treatment: Columns,
    *,
    significance: float = 0.05,
    alternative: Alternative = "two-sided",
) -> Result:
    """The difference in a ratio of totals, such as clicks per view. Each arm is (clicks, views)."""
    arms = [
        _stack_columns(as_values(top), as_values(bottom)) for top, bottom in (control, treatment)
    ]
    if any((arm[:, 1] < 0).any() for arm in arms):
        raise InvalidInput("a denominator cannot be negative")
    top, bottom = np.concatenate(arms).sum(axis=0)
    origin = top / bottom if bottom else 0.0
    totals = _build_totals(("value", "events"), [arm - arm[:, 1:] * [origin, 0] for arm in arms])
    average = totals.compute_average(
        totals.select_column("value"), totals.select_column("events"), origin
    )
    return _compare_arms(totals.summarize_average(average), significance, alternative)


def cluster_test(
    control: Columns,
    treatment: Columns,
    *,
    significance: float = 0.05,
    alternative: Alternative = "two-sided",
) -> Result:
    """The difference in means when clusters were randomised. Each arm is (values, cluster ids)."""

    def sum_by_cluster(values: ArrayLike, ids: ArrayLike) -> Columns:
        clusters = np.unique_inverse(np.asarray(ids)).inverse_indices
        weights = _stack_columns(as_values(values), as_values(clusters))[:, 0]
        return np.bincount(clusters, weights), np.bincount(clusters)

    first, second = sum_by_cluster(*control), sum_by_cluster(*treatment)
    return ratio_test(first, second, significance=significance, alternative=alternative)


@ignore_float_errors
def cuped_test(
    control: Columns,
    treatment: Columns,
    *,
    significance: float = 0.05,
    alternative: Alternative = "two-sided",
) -> CupedResult:
    """The difference in means, adjusted by CUPED. Each arm is (values, covariates).

    A covariate must be fixed before its unit is randomised. NaN or None marks a missing one.
    """
    totals, average = _build_covariate_totals(control, treatment)
    slopes = fit_slopes(totals, average)
    raw, better = (
        totals.summarize_average(average),
        totals.summarize_average(adjust_for_covariates(totals, average, slopes)),
    )
    return CupedResult(
        **vars(
            _compare_arms(
                better, significance, alternative, compute_baseline(totals, average, slopes, [0])
            )
        ),
        theta=to_finite(slopes.theta[0, 0]),
        variance_reduction=to_finite(
            1 - (better.variance / raw.n).sum() / (raw.variance / raw.n).sum()
        ),
    )


@ignore_float_errors
def cuped_saving(values: ArrayLike, covariates: ArrayLike) -> float:
    """The share of variance, and so of units, that CUPED would save on data like this."""
    totals, average = _build_covariate_totals((values, covariates))
    better = adjust_for_covariates(totals, average, fit_slopes(totals, average))
    saving = 1 - totals.compute_variance(better.gradient) / totals.compute_variance(
        average.gradient
    )
    return max(to_finite(saving[0]) or 0.0, 0.0)


def _build_covariate_totals(*arms: Columns) -> tuple[Totals, Average]:
    pairs = [
        _stack_columns(as_values(values), as_values(before, missing=True))
        for values, before in arms
    ]
    known = np.concatenate([pair[:, 1] for pair in pairs])
    origin = np.nanmean(known) if np.isfinite(known).any() else 0.0
    rows = [
        np.column_stack([pair[:, 0], np.nan_to_num(pair[:, 1] - origin), np.isfinite(pair[:, 1])])
        for pair in pairs
    ]
    totals = _build_totals(("value", *COVARIATES), rows)
    return totals, totals.compute_average(
        totals.select_column("value"), totals.select_column("units")
    )


def _stack_columns(first: Floats, second: Floats) -> Floats:
    if len(first) != len(second):
        raise InvalidInput(f"an arm's two arrays differ in length: {len(first)} and {len(second)}")
    return np.column_stack([first, second])


def _build_totals(columns: tuple[str, ...], arms: list[Floats]) -> Totals:
    means = [arm.sum(axis=0) / max(len(arm), 1) for arm in arms]
    centred = [arm - mean for arm, mean in zip(arms, means, strict=True)]
    return Totals.from_cells(
        columns,
        np.array([len(arm) for arm in arms]),
        np.array(means),
        np.array([arm.T @ arm for arm in centred]),
        group=np.arange(len(arms)),
        groups=len(arms),
    )[0]


def _compare_arms(
    arms: Summaries, significance: float, alternative: Alternative, baseline: Baseline | None = None
) -> Result:
    estimate = estimate_difference(arms[:1], arms[1:], binary=False)
    (result,) = build_results(estimate, significance, alternative, baseline)
    return replace(result, test_reason=describe_test_choice(result.test, False, arms[0], arms[1]))
