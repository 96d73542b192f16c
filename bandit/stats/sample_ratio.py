"""Whether the arms received their planned shares."""

from dataclasses import dataclass

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bandit.errors import InvalidInput
from bandit.stats.summary import Floats, as_values, ignore_float_errors, to_finite

ALARM = 0.001


@dataclass(frozen=True)
class SampleRatioResult:
    p_value: float | None
    alarm: bool
    expected: tuple[float, ...]
    reason: str | None = None


def sample_ratio_test(
    counts: ArrayLike, weights: ArrayLike | None = None, *, threshold: float = ALARM
) -> SampleRatioResult:
    """Test the count in each arm against `weights`, which are even by default."""
    observed = as_values(counts)
    shares = np.ones_like(observed) if weights is None else as_values(weights)
    if len(observed) < 2 or (observed < 0).any():
        raise InvalidInput("give a count, zero or more, for at least two arms", field="counts")
    if shares.shape != observed.shape or (shares <= 0).any():
        raise InvalidInput("give one positive weight for each arm", field="weights")
    shares = shares / shares.sum()
    p_value = to_finite(compute_sample_ratio_p_values(observed, shares))
    expected = tuple((observed.sum() * shares).tolist())
    if p_value is None:
        return SampleRatioResult(None, False, expected, "No arm has any units.")
    return SampleRatioResult(p_value, p_value < threshold, expected)


@ignore_float_errors
def compute_sample_ratio_p_values(counts: Floats, shares: Floats) -> Floats:
    """Pearson's chi-square over the last axis.

    Its far tail is too light for small expected counts, the more so on an uneven split. There,
    each arm gets an exact binomial test instead, with Bonferroni's correction.
    """
    arms = len(shares)
    total = counts.sum(axis=-1, keepdims=True)
    expected = total * shares
    p_value = scipy.special.chdtrc(arms - 1, ((counts - expected) ** 2 / expected).sum(axis=-1))
    thin = expected.min(axis=-1) < (5 if np.ptp(shares) < 1e-9 else 100)
    if thin.any():
        at_least = scipy.special.betainc(counts, total - counts + 1, shares)
        at_most = scipy.special.betainc(total - counts, counts + 1, 1 - shares)
        tail = np.fmin(at_least, at_most).min(axis=-1)
        p_value = np.where(thin, np.minimum(tail * (2 if arms == 2 else 2 * arms), 1), p_value)
    return np.asarray(np.where(total[..., 0] > 0, p_value, np.nan))
