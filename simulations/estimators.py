"""Estimates of a policy's mean reward from decisions that another policy made."""

import math
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

import numpy as np
from scipy.special import betaincinv, gammaincinv, ndtri, stdtrit

from bandit.policy.arrays import Floats, Ints, sum_by_index


class RewardKind(Enum):
    """Selects the interval: skewed rewards need an asymmetric one."""

    BINARY = auto()
    NON_NEGATIVE = auto()
    SIGNED = auto()


@dataclass(frozen=True)
class Estimate:
    value: float
    ci: tuple[float, float] | None  # None where the sample cannot give one


@dataclass(frozen=True)
class WeightedSample:
    """The decisions on which the evaluated policy could have served the logged arm."""

    weights: Floats  # the policy's probability of that arm, over the logged propensity
    rewards: Floats
    decision_count: int  # at which the policy had an arm to serve, including those of weight 0
    units: Ints | None = None  # None if the decisions are independent
    unit_sizes: Floats | None = None  # how many of `decision_count` each unit of the log has

    @property
    def effective_count(self) -> float:
        return compute_effective_count(self.weights)

    @property
    def effective_unit_count(self) -> float:
        return compute_effective_count(self.sum_by_unit(self.weights))

    def sum_by_unit(self, values: Floats) -> Floats:
        """Return the sum of `values` for each distinct unit, in the order of the units."""
        return values if self.units is None else sum_by_index(self._unit_offsets, values, 0)

    @cached_property
    def _unit_offsets(self) -> Ints:
        return np.unique(np.asarray(self.units), return_inverse=True)[1]


def classify_rewards(rewards: Floats) -> RewardKind:
    """Return the narrowest kind that holds all of `rewards`."""
    if ((rewards == 0) | (rewards == 1)).all():
        return RewardKind.BINARY
    return RewardKind.NON_NEGATIVE if (rewards >= 0).all() else RewardKind.SIGNED


def compute_effective_count(weights: Floats) -> float:
    """Return how many equal weights carry as much information as `weights` (Kish)."""
    return float(weights.sum() ** 2 / (weights @ weights)) if weights.any() else 0.0


def estimate_inverse_propensity(
    sample: WeightedSample, kind: RewardKind, confidence: float
) -> Estimate:
    """Return the mean of weight x reward over all decisions of `sample`, which is unbiased."""
    terms = sample.weights * sample.rewards / sample.decision_count
    value = float(terms.sum())
    sizes, size_squares = np.ones(len(terms)), float(sample.decision_count)
    if sample.units is not None and sample.unit_sizes is not None:
        sizes = sample.unit_sizes[np.unique(sample.units)]
        size_squares = float(sample.unit_sizes @ sample.unit_sizes)
    mean_term = value / sample.decision_count
    variance = float(((sample.sum_by_unit(terms) - mean_term * sizes) ** 2).sum())
    variance += (size_squares - sizes @ sizes) * mean_term**2  # of the units without a term
    variance *= _compute_cluster_inflation(sample, confidence)
    if kind is RewardKind.BINARY:
        largest_term = float(sample.weights.max()) / sample.decision_count
        return _estimate_gamma(value, variance, largest_term, confidence)
    if kind is RewardKind.NON_NEGATIVE:
        return _estimate_gamma(value, variance, float(terms.max()), confidence)
    return _estimate_student(value, variance, sample.effective_count, confidence)


def estimate_self_normalized(
    sample: WeightedSample, kind: RewardKind, confidence: float
) -> Estimate:
    """Return the weighted mean reward of `sample`: slightly biased, and usually less variable."""
    shares = sample.weights / sample.weights.sum()
    value = float(sample.weights @ sample.rewards / sample.weights.sum())
    residuals = shares * (sample.rewards - value)
    variance = float((sample.sum_by_unit(residuals) ** 2).sum())
    variance *= _compute_cluster_inflation(sample, confidence)
    count = sample.effective_count
    if kind is RewardKind.NON_NEGATIVE:
        return _estimate_gamma(value, variance, float(residuals.max()), confidence)
    if kind is RewardKind.SIGNED or math.isnan(variance):
        return _estimate_student(value, variance, count, confidence)
    # Clopper and Pearson's interval on the effective count, or on less if the variance is larger.
    value = min(value, 1.0)
    if variance > 1e-30:
        count = min(count, value * (1 - value) / variance)
    tail, successes, failures = (1 - confidence) / 2, value * count, (1 - value) * count
    lower = float(betaincinv(successes, failures + 1, tail)) if successes > 0 else 0.0
    upper = float(betaincinv(successes + 1, failures, 1 - tail)) if failures > 0 else 1.0
    return Estimate(value, (lower, upper))


def sample_by_rejection(sample: WeightedSample, rng: np.random.Generator) -> WeightedSample:
    """Thin `sample` with `rng` until it is distributed as the evaluated policy's own log."""
    rows = np.flatnonzero(rng.random(len(sample.weights)) * sample.weights.max() < sample.weights)
    units = None if sample.units is None else sample.units[rows]
    return WeightedSample(np.ones(len(rows)), sample.rewards[rows], len(rows), units)


def _compute_cluster_inflation(sample: WeightedSample, confidence: float) -> float:
    """Return the factor that corrects a variance summed over few units, or NaN for one unit.

    A few heavy units make that variance noisy, so it gets Satterthwaite's degrees of freedom.
    """
    if sample.units is None:
        return 1.0
    unit_weights = sample.sum_by_unit(sample.weights)
    if len(unit_weights) < 2:
        return math.nan
    unit_count = max(compute_effective_count(unit_weights), 2)
    degrees = max(compute_effective_count(unit_weights**2), 2)
    quantile = (1 + confidence) / 2
    return float((stdtrit(degrees, quantile) / ndtri(quantile)) ** 2 / (1 - 1 / unit_count))


def _estimate_student(value: float, variance: float, count: float, confidence: float) -> Estimate:
    if count < 2 or math.isnan(variance):
        return Estimate(value, None)
    error = math.sqrt(variance * count / (count - 1))
    margin = float(stdtrit(count - 1, (1 + confidence) / 2)) * error
    return Estimate(value, (value - margin, value + margin))


def _estimate_gamma(value: float, variance: float, largest: float, confidence: float) -> Estimate:
    """Return Fay and Feuer's interval for a skewed sum. Its top allows one more `largest` term."""
    if math.isnan(variance):
        return Estimate(value, None)
    tail = (1 - confidence) / 2
    upper = _compute_gamma_quantile(value + largest, variance + largest**2, 1 - tail)
    return Estimate(value, (_compute_gamma_quantile(value, variance, tail), upper))


def _compute_gamma_quantile(mean: float, variance: float, probability: float) -> float:
    if variance <= (1e-9 * mean) ** 2:
        return mean
    return float(gammaincinv(mean**2 / variance, probability)) * variance / mean
