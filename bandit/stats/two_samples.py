"""Tests that need only each sample's size, mean and variance. Each takes arrays or summaries."""

import math
from dataclasses import replace

import numpy as np
import scipy
from numpy.typing import ArrayLike

from bandit.errors import InvalidInput
from bandit.stats.differences import (
    ParametricTest,
    describe_test_choice,
    estimate_always_valid_difference,
    estimate_difference,
)
from bandit.stats.estimate import Alternative, Difference, require_level
from bandit.stats.result import Result, build_results
from bandit.stats.summary import Sample, Summaries, Summary, require_positive, to_finite


def compare(
    control: Sample,
    treatment: Sample,
    *,
    test: ParametricTest = "auto",
    significance: float = 0.05,
    alternative: Alternative = "two-sided",
) -> Result:
    """Treatment minus control, by the test that suits the data or the one that is named.

    Binary data takes the pooled z test, or Fisher's where counts are thin. Other data takes
    Welch's t test, or on an uneven split Student's if its variance is the larger.
    """
    first, second, binary = _summarize_pair(control, treatment)
    (result,) = build_results(
        _estimate_named_difference(first, second, binary, test), significance, alternative
    )
    if test != "auto":
        return result
    return replace(
        result, test_reason=describe_test_choice(result.test, binary, first[0], second[0])
    )


def z_test(
    control: Sample,
    treatment: Sample,
    *,
    variances: tuple[float, float],
    significance: float = 0.05,
    alternative: Alternative = "two-sided",
) -> Result:
    """The difference of two means whose `variances`, control's first, are known."""
    for variance in variances:
        require_positive(variance, "variances")
    first, second = (
        replace(sample, variance=np.array([variance], dtype=float))
        for sample, variance in zip(_summarize_pair(control, treatment)[:2], variances, strict=True)
    )
    return build_results(
        estimate_difference(first, second, binary=False, test="z"), significance, alternative
    )[0]


def non_inferiority_test(
    control: Sample,
    treatment: Sample,
    *,
    margin: float,
    lower_is_better: bool = False,
    significance: float = 0.05,
) -> Result:
    """Whether treatment is worse than control by less than `margin`. The interval is one-sided."""
    require_positive(margin, "margin")
    first, second, binary = _summarize_pair(control, treatment)
    if binary and margin >= 1:
        raise InvalidInput("the margin of a rate must be below 1", field="margin")
    # Fisher's test knows no margin, so rates take the score test.
    estimate = estimate_difference(first, second, binary=binary, test="z" if binary else "auto")
    sign = -1 if lower_is_better else 1
    alternative: Alternative = "less" if lower_is_better else "greater"
    return build_results(estimate, significance, alternative, null=-sign * margin)[0]


def equivalence_test(
    control: Sample, treatment: Sample, *, margin: float, significance: float = 0.05
) -> Result:
    """Whether the difference is within `margin` either way, by two one-sided tests.

    The interval is their two bounds, so it lies inside the margin when the p-value is significant.
    """
    above, below = (
        non_inferiority_test(
            control, treatment, margin=margin, lower_is_better=lower, significance=significance
        )
        for lower in (False, True)
    )
    if not above.ci or not below.ci:
        return above
    weaker = max(above, below, key=lambda result: result.p_value or 0.0)
    return replace(weaker, ci=(above.ci[0], below.ci[1]), relative_ci=None)


def always_valid_test(
    control: Sample, treatment: Sample, *, tau: float, significance: float = 0.05
) -> Result:
    """A p-value and an interval that may be read after every unit, by the mixture test.

    Choose `tau` beforehand, near the effect that you hope for. With no effect, the chance that
    the p-value is ever below `significance` is at most that; so is the chance that the interval
    ever misses the true effect. Each unit's value must be final when it is counted.
    """
    require_positive(tau, "tau")
    first, second, binary = _summarize_pair(control, treatment)
    return build_results(
        estimate_always_valid_difference(first, second, binary=binary, tau=tau), significance
    )[0]


def chi_square_test(table: ArrayLike, *, significance: float = 0.05) -> Result:
    """Pearson's test of independence in a table of counts, without Yates's correction.

    The effect is Cramer's V, with a lower bound from the noncentral chi-square. Empty rows and
    columns are left out.
    """
    require_level(significance)
    try:
        counts = np.asarray(table, dtype=float)
    except TypeError, ValueError:
        counts = np.array(np.nan)
    if counts.ndim != 2 or not (np.isfinite(counts) & (counts >= 0)).all():
        raise InvalidInput("the table must have rows of counts, all one length", field="table")
    counts = counts[counts.any(axis=1)][:, counts.any(axis=0)]
    if min(counts.shape) < 2:
        return Result(test="chi-square", reason="The table needs two rows and columns with counts.")
    from scipy.stats import chi2_contingency  # half a second to import

    found = chi2_contingency(counts, correction=False)
    scale = counts.sum() * (min(counts.shape) - 1)
    significant = found.pvalue < significance
    least = (
        scipy.special.chndtrinc(found.statistic, found.dof, 1 - significance) if significant else 0
    )
    return Result(
        test="chi-square",
        effect=math.sqrt(found.statistic / scale),
        ci=(to_finite(math.sqrt(least / scale)), None),
        p_value=float(found.pvalue),
        statistic=float(found.statistic),
        df=float(found.dof),
    )


def _summarize_pair(control: Sample, treatment: Sample) -> tuple[Summaries, Summaries, bool]:
    first, second = Summary.of(control), Summary.of(treatment)
    return (
        Summaries.from_samples(first),
        Summaries.from_samples(second),
        first.binary and second.binary,
    )


def _estimate_named_difference(
    first: Summaries, second: Summaries, binary: bool, test: ParametricTest
) -> Difference:
    if test not in ("auto", "fisher", "chi-square", "z", "student", "welch"):
        raise InvalidInput(
            f"test must be auto, fisher, chi-square, z, student or welch, not {test!r}",
            field="test",
        )
    if test in ("fisher", "chi-square") and not binary:
        raise InvalidInput(f"the {test} test needs values that are all 0 or 1", field="test")
    return estimate_difference(first, second, binary=binary, test=test)
