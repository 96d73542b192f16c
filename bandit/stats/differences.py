"""The difference between two samples under each test, and the automatic choice among them."""

from dataclasses import replace
from typing import Literal, TypeVar

import numpy as np

from bandit.stats.estimate import Difference, Estimate
from bandit.stats.rates import estimate_rate_difference
from bandit.stats.summary import Flags, Floats, Summaries, ignore_float_errors

ParametricTest = Literal["auto", "fisher", "chi-square", "z", "student", "welch"]
AnyEstimate = TypeVar("AnyEstimate", bound=Estimate)

THIN_COUNT = 10  # expected successes or failures in an arm
SEQUENTIAL_COUNT = 5
SKEWNESS = 0.08  # of a difference of rates: beyond it, one tail of the z test passes 2.7%
UNEVEN = 1.25  # the larger arm over the smaller
_ROUNDING = 4e-15  # relative error of a mean that was summed in pieces


@ignore_float_errors
def estimate_difference(
    control: Summaries, treatment: Summaries, *, binary: bool, test: ParametricTest = "auto"
) -> Difference:
    """Treatment minus control, by the test that is named or else the one that suits each pair."""
    if binary and test == "auto":
        return estimate_rate_difference(control, treatment, exact=needs_exact(control, treatment))
    if binary and test not in ("student", "welch"):
        return estimate_rate_difference(control, treatment, exact=test == "fisher", name=test)

    n0, n1 = control.n, treatment.n
    v0, v1 = control.variance / n0, treatment.variance / n1
    welch_df = 1 / ((v0 / (v0 + v1)) ** 2 / (n0 - 1) + (v1 / (v0 + v1)) ** 2 / (n1 - 1))
    scatter = (n0 - 1) * control.variance + (n1 - 1) * treatment.variance
    pooled = scatter / (n0 + n1 - 2) * (1 / n0 + 1 / n1)
    pool = is_uneven(n0, n1) & (pooled > v0 + v1) if test == "auto" else test == "student"
    return Difference(
        effect=compute_mean_difference(control, treatment),
        variance=np.where(pool, pooled, v0 + v1),
        df=np.inf if test == "z" else np.where(pool, n0 + n1 - 2, welch_df),
        test="z" if test == "z" else np.where(pool, "student", "welch"),
        control=control,
        treatment=treatment,
    )


def compute_mean_difference(control: Summaries, treatment: Summaries) -> Floats:
    """Treatment minus control, and exactly zero where only rounding sets the means apart."""
    gap = treatment.mean - control.mean
    return np.where(np.abs(gap) <= _ROUNDING * np.abs(control.mean), 0.0, gap)


def is_uneven(n0: Floats, n1: Floats) -> Flags:
    return np.maximum(n0, n1) > UNEVEN * np.minimum(n0, n1)


@ignore_float_errors
def compute_min_expected_count(control: Summaries, treatment: Summaries) -> Floats:
    """The smallest cell of the two-by-two table, were the rates equal."""
    total = control.n + treatment.n
    ones = control.successes + treatment.successes
    expected: Floats = np.minimum(ones, total - ones) * np.minimum(control.n, treatment.n) / total
    return expected


@ignore_float_errors
def needs_exact(control: Summaries, treatment: Summaries) -> Flags:
    """Whether counts are too thin, or too skewed by an uneven split, for the normal curve."""
    rate = (control.successes + treatment.successes) / (control.n + treatment.n)
    thin = compute_min_expected_count(control, treatment) < THIN_COUNT
    return thin | is_skewed(rate, control.n, treatment.n)


def is_skewed(rate: Floats | float, n0: Floats | float, n1: Floats | float) -> Flags:
    """Whether the difference of two samples with this rate is too skewed for the z test."""
    variance, size_product = rate * (1 - rate), n0 * n1
    size_factor = size_product * (n0 + n1)
    spread = np.sqrt(variance * size_factor)
    asymmetry, imbalance = 1 - 2 * rate, n0 - n1
    third_moment = np.abs(asymmetry * imbalance)
    skewed: Flags = third_moment > SKEWNESS * spread
    return skewed


@ignore_float_errors
def estimate_always_valid_difference(
    control: Summaries, treatment: Summaries, *, binary: bool, tau: Floats | float
) -> Difference:
    """The difference under the mixture test, which finds an effect of about `tau` soonest."""
    fixed = estimate_difference(control, treatment, binary=binary, test="z" if binary else "auto")
    mixing = tau**2 / fixed.compute_null_variance(0.0)
    if binary:
        mixing = np.where(
            compute_min_expected_count(control, treatment) >= SEQUENTIAL_COUNT, mixing, np.nan
        )
    return make_always_valid(fixed, mixing)


def make_always_valid[AnyEstimate: Estimate](estimate: AnyEstimate, mixing: Floats) -> AnyEstimate:
    return replace(estimate, mixing=mixing, test="msprt")


def describe_test_choice(test: str, binary: bool, control: Summaries, treatment: Summaries) -> str:
    """The reason for the automatic choice of `test`, for one pair of samples."""
    if test == "msprt":
        return "The data may be read at any time, so the test is sequential and always valid."
    if binary:
        expected = float(compute_min_expected_count(control, treatment))
        count = f"the smallest expected count is {np.nan_to_num(expected):,.1f}"
        if test != "fisher":
            return f"The data is binary and {count}, enough for the pooled z test."
        split = " on so uneven a split" if expected >= THIN_COUNT else ""
        return f"The data is binary and {count}, too few for the normal curve{split}."
    if not is_uneven(control.n, treatment.n):
        return "Means are compared, and Welch's test does not assume equal variances."
    larger = "pooled" if test == "student" else "unpooled"
    return (
        "Means are compared on an uneven split, where skew can mislead either t test, "
        f"so the one with the larger variance ({larger}) is used."
    )
