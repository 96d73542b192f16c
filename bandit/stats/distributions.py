"""Tests of whole distributions, which need the raw values."""

import itertools
import math
from collections.abc import Callable

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bandit.stats.estimate import Alternative, require_level
from bandit.stats.result import Result
from bandit.stats.summary import Floats, as_values, to_finite

# scipy.stats is imported where it is used, since it takes half a second to load.


def ks_test(
    control: ArrayLike,
    treatment: ArrayLike,
    *,
    significance: float = 0.05,
    alternative: Alternative = "two-sided",
) -> Result:
    """The two-sample Kolmogorov-Smirnov test. With tied values it is conservative.

    The effect is the largest gap between the two distribution functions, and its interval comes
    from the test's confidence band. `greater` asks whether treatment's values tend to be larger.
    """
    from scipy import stats

    require_level(significance, alternative)
    first, second = as_values(control), as_values(treatment)
    if reason := _describe_untestable(first, second):
        return Result(test="ks", reason=reason)
    found = stats.ks_2samp(first, second, alternative=alternative)
    n = len(first) * len(second) / (len(first) + len(second))
    return _build_ks_result(found.statistic, found.pvalue, n, significance, alternative)


def ks_one_sample(
    values: ArrayLike,
    cdf: Callable[[Floats], Floats],
    *,
    significance: float = 0.05,
    alternative: Alternative = "two-sided",
) -> Result:
    """As `ks_test`, against a continuous distribution that was not fitted to these values."""
    from scipy import stats

    require_level(significance, alternative)
    sample = as_values(values)
    if not sample.size:
        return Result(test="ks", reason="There is no data.")
    # Larger values have the lower distribution function.
    side = {"greater": "less", "less": "greater"}.get(alternative, alternative)
    found = stats.ks_1samp(sample, cdf, alternative=side)
    return _build_ks_result(found.statistic, found.pvalue, len(sample), significance, alternative)


def _build_ks_result(
    gap: float, p_value: float, n: float, significance: float, alternative: Alternative
) -> Result:
    tails = 2 if alternative == "two-sided" else 1
    band = math.sqrt(math.log(tails / significance) / (2 * n))
    # The band is asymptotic and the p-value may be exact. On whether there is a gap, it decides.
    low = max(gap - band, math.ulp(0)) if p_value < significance else 0.0
    return Result(
        test="ks",
        effect=float(gap),
        ci=(float(low), float(min(gap + band, 1))),
        p_value=float(p_value),
        statistic=float(gap),
    )


def mann_whitney_test(
    control: ArrayLike,
    treatment: ArrayLike,
    *,
    significance: float = 0.05,
    alternative: Alternative = "two-sided",
) -> Result:
    """The Mann-Whitney U test, with the Hodges-Lehmann shift, as R's `wilcox.test`.

    The effect is the median of all differences between a treated value and a control value. It
    says little about means: where most values tie, as with revenue, it is zero.
    """
    from scipy import stats

    require_level(significance, alternative)
    first, second = as_values(control), as_values(treatment)
    if reason := _describe_untestable(first, second):
        return Result(test="mann-whitney", reason=reason)
    found = stats.mannwhitneyu(second, first, alternative=alternative)
    pairs, total = len(first) * len(second), len(first) + len(second)
    ties = np.unique_counts(np.concatenate([first, second])).counts.astype(float)
    spread = math.sqrt(pairs / 12 * (total + 1 - (ties**3 - ties).sum() / (total * (total - 1))))
    tail = significance / (2 if alternative == "two-sided" else 1)
    outside = math.floor(pairs / 2 + scipy.special.ndtri(tail) * spread - 0.5)
    find_difference = _build_difference_ranker(first, second)
    low = find_difference(outside) if outside >= 0 and alternative != "less" else None
    high = (
        find_difference(pairs - 1 - outside) if outside >= 0 and alternative != "greater" else None
    )
    middle = {(pairs - 1) // 2, pairs // 2}
    return Result(
        test="mann-whitney",
        effect=sum(map(find_difference, middle)) / len(middle),
        ci=(low, high) if outside >= 0 else None,
        p_value=to_finite(found.pvalue),
        statistic=float(found.statistic),
        reason=None if outside >= 0 else "There is too little data to bound the shift.",
    )


def _build_difference_ranker(control: Floats, treatment: Floats) -> Callable[[int], float]:
    """The difference of each rank, from 0, found without listing all the pairs."""
    (x, x_counts), (y, y_counts) = np.unique_counts(control), np.unique_counts(treatment)
    at_least = np.append(x_counts[::-1].cumsum()[::-1], 0)
    padded = np.concatenate([[-np.inf], x, [np.inf]])
    # For each count found so far, the differences just below and just above that many pairs.
    probes = {0: (-np.inf, y[0] - x[-1]), len(control) * len(treatment): (y[-1] - x[0], np.inf)}

    def find_difference(rank: int) -> float:
        for step in itertools.count():
            below = max(count for count in probes if count <= rank)
            above = min(count for count in probes if count > rank)
            low, high = probes[below][1], probes[above][0]
            if not low < (low + high) / 2 < high:
                break
            # Interpolation is quick where the count is smooth, and halving is sure where it is not.
            share = (rank + 0.5 - below) / (above - below) if step % 3 < 2 else 0.5
            guess = np.clip(low + share * (high - low), *np.nextafter([low, high], [high, low]))
            index = np.searchsorted(x, y - guess)
            count = int(y_counts @ at_least[index])
            under, over = probes.get(count, (np.inf, -np.inf))
            probes[count] = (
                min((y - padded[index + 1]).max(), guess, under),
                max((y - padded[index]).min(), guess, over),
            )
        return float(min(low, high, key=abs))

    return find_difference


def _describe_untestable(control: Floats, treatment: Floats) -> str | None:
    if not control.size or not treatment.size:
        return "An arm has no data."
    if min(control.min(), treatment.min()) == max(control.max(), treatment.max()):
        return "The values do not vary, so there is nothing to test."
    return None
