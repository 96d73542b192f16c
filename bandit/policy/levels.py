"""Counts that can be compared across arms, although the arms were served at different times.

The model is successes[t, k] ~ Poisson(n[t, k] * level[t] * rate[k]). A cohort's level absorbs
whatever its arms had in common: the hour, the audience, and how many rewards are still on their
way. It cannot absorb a change in how the arms rank; a half-life does that.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bandit.policy.arrays import Floats
from bandit.policy.cohorts import Cohorts

_MAX_CYCLES = 150


@dataclass(frozen=True)
class ComparableCounts:
    """What to add to each arm's prior, shaped (arms, runs), and the fitted rates behind it."""

    successes: Floats
    failures: Floats
    rate: Floats


def fit_comparable_counts(
    cohorts: Cohorts, tolerance: float = 1e-4, start: Floats | None = None
) -> ComparableCounts:
    """Return each arm's successes and failures in `cohorts`, had it seen the average traffic.

    The fit ends when no rate moves by more than `tolerance` standard errors. The rates of an
    earlier fit are a good `start`. With one cohort, no successes or no failures, raw counts stand.
    """
    successes, prior = cohorts.arm_successes, cohorts.level_prior
    trials = cohorts.sum_over_cohorts(np.ones_like(cohorts.cohort_successes))
    all_trials, all_successes = trials.sum(0), successes.sum(0)
    # Rates are shrunk towards the overall rate by one success's worth of trials.
    trials_per_success = (all_trials + 2) / (all_successes + 1)
    observed, shrunk = cohorts.cohort_successes + prior, successes + 1
    raw_rate = shrunk / (trials + trials_per_success)
    if len(observed) <= 1 or not all_successes.any():
        return ComparableCounts(successes.copy(), np.maximum(trials - successes, 0), raw_rate)

    def normalize_exposure(weighted: Floats) -> Floats:
        return weighted * _divide_or_one(all_trials, weighted.sum(0))

    def update_log_rate(log_rate: Floats) -> Floats:
        level = observed / (cohorts.sum_over_arms(np.exp(log_rate)) + prior)
        exposure = normalize_exposure(cohorts.sum_over_cohorts(level))
        rate: Floats = shrunk / (exposure + trials_per_success)
        return np.log(rate)

    log_rate = np.log(raw_rate if start is None else start)
    log_tolerance = tolerance / np.sqrt(shrunk)
    rate = np.exp(_solve_fixed_point(update_log_rate, log_rate, log_tolerance))
    expected = cohorts.sum_over_arms(rate) + prior
    level = observed / expected
    weighted = cohorts.sum_over_cohorts(level)
    exposure = normalize_exposure(weighted)

    # Traffic tells about an arm only as far as its cohort also held others. `information`
    # measures that, and `max_information` is its value had all trials shared one cohort.
    fitted = rate * weighted
    information = fitted - rate**2 * cohorts.sum_squares_over_cohorts(level / expected)
    fitted_share = _divide_or_one(fitted, fitted.sum(0))
    max_information = fitted * (1 - fitted_share)
    information_share = _divide_or_one(information, max_information).clip(0, 1)

    uniform_outcome = (all_successes == 0) | (all_successes >= all_trials * (1 - 1e-12))
    information_share = np.where(uniform_outcome, 1.0, information_share)
    exposure = np.where(uniform_outcome, trials, exposure)
    failures = np.maximum(exposure - successes, 0)
    return ComparableCounts(information_share * successes, information_share * failures, rate)


def _solve_fixed_point(
    step: Callable[[Floats], Floats], point: Floats, tolerance: Floats
) -> Floats:
    """Iterate `step` on each run's column, with Varadhan and Roland's squared extrapolation.

    Plain iteration converges slowly when arms spent most of their traffic in cohorts of their own.
    """
    for _ in range(_MAX_CYCLES):
        first_step = step(point)
        second_step = step(first_step)
        residual, curvature = first_step - point, second_step - 2 * first_step + point
        norm_ratio = _divide_or_one((residual**2).sum(0), (curvature**2).sum(0))
        step_length = np.sqrt(norm_ratio.clip(min=1))
        extrapolation = (
            point + 2 * step_length * residual + step_length**2 * curvature - second_step
        )
        extrapolation /= np.abs(extrapolation).max(0).clip(min=1)
        previous, point = point, step(second_step + extrapolation)
        if (np.abs(point - previous) < tolerance).all():
            break
    return point


def _divide_or_one(numerator: Floats, denominator: Floats) -> Floats:
    """Return `numerator / denominator`, or 1 where there is nothing to divide by."""
    ones = np.ones_like(numerator)
    return np.asarray(np.divide(numerator, denominator, out=ones, where=denominator > 0))
