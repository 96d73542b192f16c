"""Always-valid guardrail breaches from per-arm sums, for the explore phase."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bandit.analysis.figures import MetricFormat, PercentText
from bandit.analysis.guardrails import MIN_UNITS, compute_breach_p_values, set_constant_variance
from bandit.analysis.report import Alarm
from bandit.digits import count_digits
from bandit.experiment import Metric
from bandit.metric import RATE_KINDS, get_goal_sign
from bandit.stats.differences import estimate_difference, make_always_valid
from bandit.stats.estimate import Estimate
from bandit.stats.multiplicity import adjust_rows
from bandit.stats.summary import Floats, Summaries, ignore_float_errors

_TUNING_DRAWS = 100  # the mixture test is tuned to a breach of a tenth of a standard deviation


@dataclass(frozen=True)
class ArmSums:
    """One guardrail's observations, as arrays by arm.

    An observation is an event of a `mean` or `coverage` metric, and a trial's total otherwise.
    """

    counts: Floats
    totals: Floats
    squares: Floats
    units: Floats  # that gave them: a unit's events may be correlated, so it is one draw
    exceeding: Floats | None = None  # for a percentile: events on the bad side of its limit


@ignore_float_errors
def find_breaches(
    guardrails: Mapping[Metric, ArmSums],
    arms: Sequence[str],
    control: int,
    significance: float = 0.05,
    percent_text: PercentText | None = None,
) -> list[Alarm]:
    """Return a `harm` alarm for each of `arms` that is proven to breach one of `guardrails`.

    The test may be repeated at any time. The chance that it ever names an arm that is within its
    bounds is about half of `significance` at most. The arm at index `control` is never named.
    `percent_text` gains each message that states a rate.
    """
    checks = [
        (metric, *check)
        for metric, sums in guardrails.items()
        for check in _check_guardrail(metric, sums, control)
    ]
    if not checks:
        return []
    p_values = np.array([p_value for _, p_value, _ in checks])
    p_values[:, control] = np.nan
    alarms, texts = [], PercentText() if percent_text is None else percent_text
    for index, arm in np.argwhere(adjust_rows(p_values[None], "holm")[0] < significance).tolist():
        metric, _, is_margin = checks[index]
        finding = _describe_breach(metric, guardrails[metric], arm, control, is_margin=is_margin)
        message = texts.extract_text(f"{arms[arm]} {finding}.")
        alarms.append(Alarm(code="harm", arm=arms[arm], metric=metric.name, message=message))
    return alarms


def _check_guardrail(metric: Metric, sums: ArmSums, control: int) -> Iterator[tuple[Floats, bool]]:
    """Yield the p-values by arm of each bound, and whether it is the margin."""
    sign = get_goal_sign(metric.goal)
    totals, squares, margin, limit = sums.totals, sums.squares, metric.margin, metric.limit
    is_share = metric.kind in RATE_KINDS
    if metric.percentile is not None:
        if sums.exceeding is None or limit is None:
            return
        # A percentile is beyond its limit exactly when too large a share of the events is.
        limit = metric.percentile / 100 if sign > 0 else 1 - metric.percentile / 100
        totals, squares, margin, sign, is_share = sums.exceeding, sums.exceeding, None, -1, True
    mean, n = totals / sums.counts, np.minimum(sums.counts, sums.units).astype(float)
    variance: Floats = squares / sums.counts - mean**2
    samples = Summaries(n, mean, variance.clip(min=0) * n / (n - 1))

    def test_bound(estimate: Estimate, null: float, draws: Floats) -> Floats:
        estimate = set_constant_variance(estimate, draws, is_share=is_share)
        estimate = make_always_valid(estimate, draws / _TUNING_DRAWS)
        p_values = compute_breach_p_values(estimate, sign, null)
        return np.where(draws >= MIN_UNITS, p_values, np.nan)

    if margin is not None:
        difference = estimate_difference(samples[[control]], samples, binary=False)
        draws = np.minimum(n, n[control])
        yield test_bound(difference, -sign * margin, draws), True
    if limit is not None:
        level = Estimate(effect=mean, variance=samples.variance / n, df=n - 1)
        yield test_bound(level, limit, n), False


def _describe_breach(
    metric: Metric, sums: ArmSums, arm: int, control: int, *, is_margin: bool
) -> str:
    means, threshold = sums.totals / sums.counts, metric.margin if is_margin else metric.limit
    value = abs(means[arm] - means[control]) if is_margin else means[arm]
    digits = count_digits(value, threshold)
    metric_format = MetricFormat(metric.kind)
    format_value = metric_format.format_magnitude if is_margin else metric_format.format_level
    value_text, bound_text = (format_value(each, digits) for each in (value, threshold))
    beyond = f"significantly beyond its {'margin' if is_margin else 'limit'} of {bound_text}"
    if metric.percentile is not None:
        return f"has a p{metric.percentile:g} {metric.name} {beyond}"
    if is_margin:
        return f"is {value_text} worse than control on {metric.name}, {beyond}"
    return f"has a mean {metric.name} of {value_text}, {beyond}"
