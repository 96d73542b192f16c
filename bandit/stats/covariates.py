"""CUPED (Deng, Xu, Kohavi and Walker 2013): remove the variance that was there before the test.

There is one slope for all arms. A unit without a covariate has 0 for it and for `has_covariate`,
and that indicator is a second covariate, so no unit is dropped.
"""

from dataclasses import dataclass

import numpy as np

from bandit.stats.differences import estimate_difference
from bandit.stats.estimate import Baseline
from bandit.stats.summary import Flags, Floats, Summaries, ignore_float_errors
from bandit.stats.totals import Average, Totals

COVARIATES = ("covariate", "has_covariate")
IMBALANCE_ALARM = 0.001
_MIN_UNITS_FOR_CONSTANT = 30


@dataclass(frozen=True)
class Slopes:
    theta: Floats  # [..., 1, covariate]
    inflation: Floats  # of the variance, for having estimated theta from the same units

    def clear_where(self, disabled: Flags) -> Slopes:
        """Return slopes that adjust nothing where `disabled`, which is shaped like `inflation`."""
        return Slopes(self.theta * ~disabled[..., None], np.where(disabled, 1, self.inflation))


def _compute_covariate_averages(totals: Totals) -> list[Average]:
    return [
        totals.compute_average(totals.select_column(name), totals.select_column("units"))
        for name in COVARIATES
    ]


@ignore_float_errors
def fit_slopes(totals: Totals, outcome: Average) -> Slopes:
    """Least squares within arms, pooled over the arms, which are the last leading axis."""
    draws = totals.products[..., 0, 0]
    value, present = (each.gradient for each in _compute_covariate_averages(totals))

    def sum_over_arms(covariance: Floats) -> Floats:
        total: Floats = np.nansum(covariance * draws**2, axis=-1, keepdims=True)
        return total

    def fit_slope(first: Floats, on: Floats) -> Floats:
        spread = sum_over_arms(totals.compute_variance(on))
        return np.where(spread > 0, sum_over_arms(totals.compute_covariance(first, on)) / spread, 0)

    # Taking the indicator out of the covariate first copes with either being redundant.
    overlap = fit_slope(value, present)
    on_value = fit_slope(outcome.gradient, value - overlap[..., None] * present)
    on_present = fit_slope(outcome.gradient, present) - on_value * overlap
    theta = np.stack([on_value, on_present], axis=-1)
    spare = np.maximum(outcome.n - 1, 0).sum(axis=-1, keepdims=True)
    fitted = (theta != 0).sum(axis=-1)
    enough = spare > 2 * fitted
    return Slopes(theta * enough[..., None], np.where(enough, (spare / (spare - fitted)) ** 2, 1))


@ignore_float_errors
def adjust_for_covariates(totals: Totals, outcome: Average, slopes: Slopes) -> Average:
    """`outcome` as if every arm had held the same covariates."""
    mean, gradient = outcome.mean, outcome.gradient
    for index, covariate in enumerate(_compute_covariate_averages(totals)):
        theta = slopes.theta[..., index]
        weighted = covariate.mean * totals.units
        overall = np.nansum(weighted, axis=-1) / totals.units.sum(axis=-1)
        offset = covariate.mean - overall[..., None]
        mean = mean - theta * offset
        gradient = gradient - theta[..., None] * covariate.gradient
    error_scale = np.sqrt(slopes.inflation)[..., None]
    return Average(mean, gradient * error_scale, outcome.n)


@ignore_float_errors
def compute_baseline(
    totals: Totals, outcome: Average, slopes: Slopes, control: list[int]
) -> Baseline:
    """Return the unadjusted mean of the arm `control`, as the baseline of an adjusted effect."""
    adjusted = adjust_for_covariates(totals, outcome, slopes)
    correction = outcome.n / (outcome.n - 1)
    variance = totals.compute_variance(outcome.gradient) * correction
    covariance = totals.compute_covariance(outcome.gradient, adjusted.gradient) * correction
    return Baseline(outcome.mean[..., control], variance[..., control], -covariance[..., control])


@ignore_float_errors
def compute_balance_p_values(totals: Totals, control: list[int], challengers: list[int]) -> Floats:
    """Return, for each of `challengers`, the p-value that its covariates are like `control`'s.

    It covers both the mean of the covariates that are present and the share that are, and has
    Bonferroni's correction for those two tests of every challenger.
    """
    units = totals.select_column("units")
    value, present = (
        column + (totals.centre @ column) * units
        for column in map(totals.select_column, COVARIATES)
    )

    def compare_arms(arms: Summaries) -> Floats:
        control_arm, challenger_arms = arms[..., control], arms[..., challengers]
        gap = estimate_difference(control_arm, challenger_arms, binary=False)
        enough = np.minimum(gap.control.n, gap.treatment.n) >= _MIN_UNITS_FOR_CONSTANT
        is_constant = (gap.control.variance == 0) & (gap.treatment.variance == 0)
        differs = enough & ~np.isclose(gap.control.mean, gap.treatment.mean)
        return np.where(is_constant & differs, 0, gap.compute_p_value())

    averages = totals.compute_average(value, present), _compute_covariate_averages(totals)[1]
    mean_p, presence_p = (compare_arms(totals.summarize_average(each)) for each in averages)
    p_values: Floats = np.fmin(mean_p, presence_p) * (2 * len(challengers))
    return np.minimum(p_values, 1)
