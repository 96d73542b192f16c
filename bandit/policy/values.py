"""Converts a sum metric to effective trials and successes, so that count models apply to it.

A Poisson count has a variance equal to its mean. Dividing an arm's totals by its dispersion, which
is variance over mean, gives them that property in any unit of money. Its trials are divided
alike, so the arm with the highest mean still has the highest rate.
"""

from dataclasses import dataclass

import numpy as np

from bandit.policy.arrays import Floats

# Trials are rescaled to this pooled success rate, at which a Beta posterior has Poisson variance.
EFFECTIVE_RATE = 1e-3
# Trials' worth of belief that the standard deviation is as large as the mean.
_VARIANCE_PRIOR_TRIALS = 10.0


@dataclass(frozen=True)
class ValueScale:
    """Factors from a sum metric's statistics to effective counts, and back."""

    successes_per_value: Floats  # by arm and run
    trial_weight: Floats  # by arm and run
    value_per_rate: Floats  # by run: the mean value per trial at an effective rate of 1


def fit_value_scale(trials: Floats, totals: Floats, squares: Floats) -> ValueScale:
    """Fit the scale to each arm's `trials`, `totals` and `squares`, with arms on the first axis.

    Before the first positive total, `value_per_rate` is 0 and the trials are not rescaled.
    """
    pooled = np.array([trials.sum(0), totals.sum(0), squares.sum(0)])
    has_value = (pooled > 0).all(0)
    pooled_trials, pooled_total, pooled_squares = np.where(has_value, pooled, 1.0)
    pooled_mean, typical_value = pooled_total / pooled_trials, pooled_squares / pooled_total

    # Each arm gains one success's worth of pooled data, which decides while it has little else.
    trials, totals = trials + typical_value / pooled_mean, totals + typical_value
    dispersion = np.maximum((squares + typical_value**2) / totals - totals / trials, 0)
    dispersion += pooled_mean * _VARIANCE_PRIOR_TRIALS / (trials + _VARIANCE_PRIOR_TRIALS)
    value_per_rate = has_value * pooled_mean / EFFECTIVE_RATE
    return ValueScale(
        successes_per_value=has_value / dispersion,
        trial_weight=np.where(has_value, value_per_rate / dispersion, 1.0),
        value_per_rate=value_per_rate,
    )
