"""What a test returns."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bandit.stats.differences import SEQUENTIAL_COUNT
from bandit.stats.estimate import Alternative, Baseline, Difference, require_level
from bandit.stats.rates import RateDifference
from bandit.stats.summary import ignore_float_errors

Interval = tuple[float | None, float | None]


@dataclass(frozen=True, kw_only=True)
class Result:
    """An effect with the interval and p-value of one model.

    Unless the test says otherwise, `effect` is treatment minus control. A one-sided interval has
    None for its open end. What cannot be computed is None, and `reason` says why.
    """

    test: str
    effect: float | None = None
    ci: Interval | None = None
    p_value: float | None = None
    statistic: float | None = None
    df: float | None = None
    relative_effect: float | None = None  # over the size of control's mean
    relative_ci: Interval | None = None
    test_reason: str | None = None  # given when the test was chosen automatically
    reason: str | None = None


@ignore_float_errors
def build_results(
    estimate: Difference,
    significance: float,
    alternative: Alternative = "two-sided",
    baseline: Baseline | None = None,
    null: float = 0.0,
) -> list[Result]:
    """One result for each effect, in row-major order. Relative effects divide by `baseline`."""
    require_level(significance, alternative)
    baseline = baseline or estimate.baseline
    criticals = estimate.compute_criticals(significance, alternative)
    fewest = np.minimum(estimate.control.n, estimate.treatment.n)
    columns = [
        estimate.effect,
        estimate.compute_p_value(alternative, null),
        estimate.compute_statistic(null),
        estimate.df,
        estimate.effect / np.abs(baseline.mean),
        *estimate.compute_limits(criticals),
        *estimate.compute_relative_limits(criticals, baseline),
        fewest,
    ]
    table = np.stack(np.broadcast_arrays(*columns), axis=-1).reshape(-1, len(columns))
    tests = np.broadcast_to(estimate.test, estimate.effect.shape).ravel().tolist()
    binary = isinstance(estimate, RateDifference)
    return [
        _build_result(test, row, binary) for test, row in zip(tests, table.tolist(), strict=True)
    ]


def _build_result(test: str, row: list[float], binary: bool) -> Result:
    known: list[Any] = [value if math.isfinite(value) else None for value in row]
    effect, p_value, statistic, df, relative, low, high, relative_low, relative_high, n = known
    ci, relative_ci = _build_interval(low, high), _build_interval(relative_low, relative_high)
    if p_value is None or ci is None:
        if effect is None:
            reason = "An arm has no data."
        elif not binary and n < 2:
            reason = "An arm has a single observation, so its variance is unknown."
        elif statistic is None:
            reason = "The values do not vary, so there is nothing to test."
        elif p_value is not None:  # no outcome could have been significant
            reason = "There is too little data yet to test or to bound the effect."
        else:
            reason = f"Fewer than {SEQUENTIAL_COUNT} successes or failures are expected in an arm."
        return Result(test=test, effect=effect, relative_effect=relative, reason=reason)
    return Result(
        test=test,
        effect=effect,
        ci=ci,
        p_value=p_value,
        statistic=statistic,
        df=df,
        relative_effect=relative,
        relative_ci=relative_ci if relative is not None else None,
    )


def _build_interval(low: float | None, high: float | None) -> Interval | None:
    return None if low is None and high is None else (low, high)
