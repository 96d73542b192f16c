"""Guardrails: shown to be within their bounds overall, or shown to be beyond them anywhere."""

from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from bandit.analysis.figures import MetricFormat
from bandit.analysis.formatting import format_segment
from bandit.analysis.metric_analysis import MetricAnalysis, Reading
from bandit.analysis.report import Guardrail
from bandit.analysis.running import describe_open_windows
from bandit.digits import count_digits
from bandit.metric import RATE_KINDS
from bandit.stats.differences import make_always_valid
from bandit.stats.estimate import Estimate
from bandit.stats.quantiles import estimate_quantiles
from bandit.stats.rates import Rate, RateDifference, estimate_rate
from bandit.stats.summary import Flags, Floats, Summaries, to_finite
from bandit.stats.totals import Indices

HARM_MIXING = 4.0**2  # tunes a test of harm to four times the planned effect, to find it early
MIN_UNITS = 30  # to take constant data as constant, or to act on a breach
_RULE_OF_THREE = (3 / 1.645) ** 2  # after n draws without an event, its share is under 3 / n

Against = Literal["margin", "limit"]


@dataclass(frozen=True)
class Check:
    """One margin or limit. Arrays are [look, part, challenger]; a percentile has only part 0."""

    analysis: MetricAnalysis
    against: Against
    threshold: float
    null: float  # the estimate's value on the threshold
    estimate: Estimate
    is_distinct: Flags  # false for a part that holds everyone, and so repeats part 0
    has_units: bool  # at the last look

    def is_within(self) -> Flags:
        """Return whether the bound is shown to hold overall, as [look, challenger]."""
        p_value = self.estimate.compute_one_sided_p(self.analysis.sign, self.null)[:, 0]
        return p_value < self.analysis.context.rules.significance

    def compute_breach_p_values(self) -> Floats:
        """Return the p-values that the threshold is breached, or NaN for a repeated part."""
        estimate = self.estimate
        if estimate.mixing is not None:
            estimate = replace(estimate, mixing=HARM_MIXING * estimate.mixing)
        p_values = compute_breach_p_values(estimate, self.analysis.sign, self.null)
        return np.where(self.is_distinct, p_values, np.nan)

    def describe_look(self, beyond: Flags) -> list[Guardrail]:
        """Describe the last look: everyone, and each part that is `beyond` [part, challenger]."""
        analysis, context = self.analysis, self.analysis.context
        bad_end = int(analysis.sign < 0)
        alternative: Literal["less", "greater"] = "less" if bad_end else "greater"
        ends = self.estimate.compute_interval(context.rules.significance, alternative)
        scale = -analysis.sign if self.against == "margin" else 1
        within, is_listed = self.is_within()[-1], beyond.copy()
        is_listed[0] = True
        guardrails = []
        for part, arm in np.argwhere(is_listed):
            segment, value = context.data.parts[part - 1] if part else (None, None)
            guardrail = Guardrail(
                metric=analysis.metric.name,
                arm=context.challenger_names[arm],
                segment=segment,
                value=value,
                against=self.against,
                threshold=self.threshold,
                percentile=analysis.metric.percentile,
                estimate=to_finite(scale * self.estimate.effect[-1, part, arm]),
                bound=to_finite(scale * ends[bad_end, -1, part, arm]),
                status="beyond" if beyond[part, arm] else "within" if within[arm] else "unproven",
                sentence="",
            )
            sentence = _describe_guardrail(guardrail, MetricFormat(analysis.metric.kind))
            if context.period_count and not self.has_units:
                reason = describe_open_windows(analysis, guardrail.arm)
                sentence = f"The guardrail on {guardrail.metric} is not judged yet. {reason}"
            guardrails.append(replace(guardrail, sentence=sentence))
        return guardrails


def compute_breach_p_values(estimate: Estimate, sign: int, null: float) -> Floats:
    """Return the p-values that `estimate` is worse than `null`, where `sign` is the good side."""
    # Under a threshold near zero the score test would reject on a single event.
    variance = np.maximum(estimate.variance, estimate.compute_null_variance(null))
    conservative = Estimate(
        effect=estimate.effect, variance=variance, df=estimate.df, mixing=estimate.mixing
    )
    return conservative.compute_directional_p(-sign, null)


def build_checks(analysis: MetricAnalysis, reading: Reading, looks: Indices) -> list[Check]:
    """Return the checks of a guardrail's margin and limit, from its `reading` at `looks`."""
    context, metric = analysis.context, analysis.metric
    units = reading.totals.units.sum(axis=-1, keepdims=True)
    raw, adjusted = reading.raw, reading.adjusted
    if metric.percentile is not None:
        units = units[:, :1]
        raw = adjusted = _summarize_percentile(analysis, reading, looks, metric.percentile)
    is_distinct = units < units[:, :1]
    is_distinct[:, 0] = True

    def build_check(against: Against, threshold: float, estimate: Estimate, n: Floats) -> Check:
        if not isinstance(estimate, Rate | RateDifference):
            estimate = set_constant_variance(estimate, n, is_share=metric.kind in RATE_KINDS)
        if context.always_valid:
            estimate = make_always_valid(estimate, context.compute_mixing(units[:, :1]))
        null = threshold if against == "limit" else -analysis.sign * threshold
        return Check(
            analysis, against, threshold, null, estimate, is_distinct, bool(units[-1].any())
        )

    checks = []
    if metric.margin is not None:
        difference = analysis.compare_fixed(adjusted, reading.is_binary)
        min_count = np.minimum(difference.control.n, difference.treatment.n)
        checks.append(build_check("margin", metric.margin, difference, min_count))
    if metric.limit is not None:
        arms = raw[..., context.challengers]
        level = Estimate(effect=arms.mean, variance=arms.variance / arms.n, df=arms.n - 1)
        if analysis.is_binary and 0 < metric.limit < 1:
            level = estimate_rate(arms)
        checks.append(build_check("limit", metric.limit, level, arms.n))
    return checks


def _summarize_percentile(
    analysis: MetricAnalysis, reading: Reading, looks: Indices, percentile: float
) -> Summaries:
    """Return each arm's percentile as a sample mean of the same precision, as [look, 1, arm]."""
    context, totals = analysis.context, reading.totals[:, :1]
    n = reading.raw.n[:, :1]
    if (histogram := context.data.histograms.get(analysis.metric.name)) is None:
        return Summaries(n, n * np.nan, n * np.nan)
    value, variance = estimate_quantiles(histogram, percentile / 100, looks, n.shape[-1])
    # A histogram is clustered by unit. Its variance is bounded for clusters by their mean size.
    cluster_size = totals.products[..., 1, 1] / totals.units
    return Summaries(n, value[:, None], variance[:, None] * cluster_size * n)


def set_constant_variance(estimate: Estimate, n: Floats, *, is_share: bool) -> Estimate:
    """Give `estimate` a variance where its `n` draws are constant, so that it can be tested."""
    constant = (estimate.variance == 0) & (n >= MIN_UNITS)
    floor = _RULE_OF_THREE / n**2 if is_share else (1e-12 * estimate.effect) ** 2 + 1e-200
    return replace(
        estimate,
        variance=np.where(constant, floor, estimate.variance),
        df=np.where(constant, n - 1, estimate.df),
    )


def _describe_guardrail(guardrail: Guardrail, metric_format: MetricFormat) -> str:
    name, arm = guardrail.metric, guardrail.arm
    estimate, bound = guardrail.estimate, guardrail.bound
    digits = max(count_digits(guardrail.threshold, each) for each in (estimate, bound))
    format_bound = (
        metric_format.format_level
        if guardrail.against == "limit"
        else metric_format.format_magnitude
    )
    clause = f"its {guardrail.against} of {format_bound(guardrail.threshold, digits)}"
    if estimate is None:
        return f"There is no data on {name} for {arm}, so it is not shown to be within {clause}."

    def format_value(value: float) -> str:
        if guardrail.against == "limit":
            return format_bound(value, digits)
        return f"{format_bound(abs(value), digits)} {'worse' if value > 0 else 'better'}"

    if guardrail.percentile is not None:
        name = f"p{guardrail.percentile:g} {name}"
    elif guardrail.against == "limit":
        name = f"mean {name}"
    if guardrail.against == "limit":
        finding = f"{arm} has a {name} of {format_value(estimate)}"
    elif estimate == 0:
        finding = f"{arm} equals control on {name}"
    else:
        finding = f"{arm} is {format_value(estimate)} than control on {name}"
    if guardrail.segment is not None:
        finding += f" {format_segment(guardrail.segment, guardrail.value)}"
    if guardrail.status == "beyond":
        return f"{finding}, significantly beyond {clause}."
    if bound is None:
        return f"{finding}, on too little data to show that it is within {clause}."
    if guardrail.status == "within":
        return f"{finding}, and at worst {format_value(bound)}, within {clause}."
    return (
        f"{finding}, and at worst {format_value(bound)}, so it is not shown to be within {clause}."
    )
