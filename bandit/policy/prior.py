"""An empirical Bayes prior: what the other arms say about an arm with few trials.

The prior is a Beta centred on the arms' mean rate. Its smaller parameter is the shape, so a larger
shape means more similar arms.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import gammaln

from bandit.policy.arrays import Floats

# Serving never assumes that arms are more similar than the last of these shapes implies.
_SERVING_SHAPES = np.array([1.0, 2.0, 4.0, 8.0, 16.0])


class PriorFit(NamedTuple):
    """For each candidate shape and run: its posterior probability, and the mean rate it implies."""

    weights: Floats
    rates: Floats


def fit_shapes(successes: Floats, failures: Floats, shapes: Floats) -> PriorFit:
    """Weigh `shapes`, equally likely a priori, on `successes` and `failures` as (arms, runs)."""
    shape, exposure = shapes[:, None], successes + failures
    pooled_rate = (successes.sum(0) + 1) / (exposure.sum(0) + 2)
    # The arms' mean rate weights each by its precision, with Laplace smoothing.
    precision = 1 / (exposure + _compute_prior_trials(shape, pooled_rate)[:, None])
    smoothing = precision.min(1)
    rates = (precision * successes).sum(1) + smoothing
    rates /= (precision * exposure).sum(1) + 2 * smoothing

    # The count of each arm's rarer outcome is negative binomial.
    is_rare = pooled_rate <= 0.5
    prior_trials = shape / np.where(is_rare, rates, 1 - rates)
    events = shape[:, None] + np.where(is_rare, successes, failures)
    log_likelihood = (gammaln(events) - events * np.log(prior_trials[:, None] + exposure)).sum(1)
    log_likelihood += len(exposure) * (shape * np.log(prior_trials) - gammaln(shape))
    likelihood = np.exp(log_likelihood - log_likelihood.max(0))
    return PriorFit(likelihood / likelihood.sum(0), rates)


def fit_prior(successes: Floats, failures: Floats) -> tuple[Floats, Floats]:
    """Return each run's prior alpha and beta, from `successes` and `failures` as (arms, runs)."""
    weights, rates = fit_shapes(successes, failures, _SERVING_SHAPES)
    weights /= _SERVING_SHAPES[:, None]  # a priori, similar arms are less likely
    weights /= weights.sum(0)
    return compute_prior_parameters(_SERVING_SHAPES @ weights, (weights * rates).sum(0))


def compute_prior_parameters(shape: Floats, rate: Floats) -> tuple[Floats, Floats]:
    """Return alpha and beta of the Beta distribution with this `shape` and a mean of `rate`."""
    prior_trials = _compute_prior_trials(shape, rate)
    return rate * prior_trials, (1 - rate) * prior_trials


def _compute_prior_trials(shape: Floats, rate: Floats) -> Floats:
    return shape / np.minimum(rate, 1 - rate)
