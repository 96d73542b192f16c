"""Whether an effect is the same in different parts of the data. Parts lie along `axis`."""

import numpy as np
import scipy
from numpy.typing import NDArray

from bandit.stats.estimate import Estimate
from bandit.stats.summary import Flags, Floats, ignore_float_errors


@ignore_float_errors
def estimate_contrast(first: Estimate, second: Estimate) -> Estimate:
    """The difference between two independent estimates, with Satterthwaite's degrees of freedom."""
    variance = first.variance + second.variance
    df = 1 / sum((each.variance / variance) ** 2 / each.df for each in (first, second))
    return Estimate(effect=first.effect - second.effect, variance=variance, df=df)


@ignore_float_errors
def compute_heterogeneity_p_value(effect: Floats, variance: Floats, axis: int = 0) -> Floats:
    """Cochran's Q, over the parts that have an effect and a variance."""
    known = np.isfinite(effect) & (variance > 0)
    weight, effect = np.where(known, 1 / variance, 0), np.where(known, effect, 0)
    common = (weight * effect).sum(axis, keepdims=True) / weight.sum(axis, keepdims=True)
    parts = known.sum(axis)
    p_value = scipy.special.chdtrc(parts - 1, (weight * (effect - common) ** 2).sum(axis))
    return np.asarray(np.where(parts > 1, p_value, np.nan))


@ignore_float_errors
def compute_stratified_effect(effect: Floats, units: Floats, axis: int = 0) -> Floats:
    """The effect had both arms held the same mix of parts."""
    weight = np.where(np.isfinite(effect), units, 0)
    stratified: Floats = np.nansum(weight * effect, axis) / weight.sum(axis)
    return stratified


def detect_simpson_reversal(effect: Floats, overall: Floats, axis: int = 0) -> Flags:
    """Whether two or more parts oppose the overall effect, and no part shares its direction."""
    agreement = np.sign(effect) * np.expand_dims(np.sign(overall), axis)
    reversal: Flags = ((agreement < 0).sum(axis) > 1) & ((agreement > 0).sum(axis) == 0)
    return reversal


def find_second_half_start(enrolled: Floats, totals: Floats) -> NDArray[np.int64]:
    """For each total, the step that best halves it, given the running count after each step."""
    start: NDArray[np.int64] = np.abs(enrolled - totals[:, None] / 2).argmin(axis=1) + 1
    return start
