"""Each challenger against control on each metric, with the test that was used and why."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from bandit.analysis.evidence import Evidence
from bandit.analysis.formatting import format_number
from bandit.analysis.metric_analysis import RANK_TESTS, MetricAnalysis, Reading
from bandit.analysis.report import Comparison
from bandit.analysis.running import describe_open_windows
from bandit.stats.covariates import compute_baseline
from bandit.stats.differences import describe_test_choice
from bandit.stats.distributions import ks_test, mann_whitney_test
from bandit.stats.result import Result, build_results
from bandit.stats.summary import Floats, to_finite

Samples = Callable[[str, str], ArrayLike]  # a metric's value for each unit of an arm


def build_comparisons(
    evidence: Evidence, samples: Samples | None
) -> tuple[list[Comparison], Floats]:
    """Return a single look's comparisons, and the primary's adjusted p-values by part."""
    context, rules = evidence.context, evidence.context.rules
    results_by_metric = []
    for analysis, reading in zip(context.analyses, evidence.readings, strict=True):
        overall_units = reading.totals.units[:, :1]
        estimate = analysis.compare_arms(reading.adjusted[:, :1], reading.is_binary, overall_units)
        baseline = None
        if reading.slopes is not None:
            totals = reading.totals[:, :1]
            average = analysis.compute_average(totals)
            baseline = compute_baseline(totals, average, reading.slopes, context.control)
        results = build_results(estimate, rules.significance, rules.alternative, baseline)
        if samples and analysis.test_applies and context.test in RANK_TESTS:
            pairs = zip(context.challenger_names, results, strict=True)
            results = [_compare_by_rank(analysis, arm, result, samples) for arm, result in pairs]
        if context.period_count and not overall_units.any():
            reasons = [describe_open_windows(analysis, arm) for arm in context.challenger_names]
            results = [replace(results[0], reason=reason) for reason in reasons]
        results_by_metric.append(results)

    p_values = [
        np.array([[[each.p_value for each in row]]], dtype=float) for row in results_by_metric
    ]
    by_part = evidence.estimates[0].compute_p_value(rules.alternative)
    by_part = np.where(evidence.segments.is_proper_subset, by_part, np.nan)
    secondary, guardrails = evidence.secondary, evidence.get_role_indices("guardrail")
    by_part, *corrected = evidence.adjust_family(
        [by_part, *(p_values[index] for index in secondary)]
    )
    corrected += evidence.adjust_family([p_values[index] for index in guardrails])
    corrected += evidence.adjust_family(p_values[:1])
    adjusted = dict(zip([*secondary, *guardrails, 0], corrected, strict=True))
    return [
        _build_comparison(
            analysis, evidence.readings[index], arm, result, adjusted[index][0, 0, arm]
        )
        for index, analysis in enumerate(context.analyses)
        for arm, result in enumerate(results_by_metric[index])
    ], by_part


def _compare_by_rank(analysis: MetricAnalysis, arm: str, means: Result, samples: Samples) -> Result:
    rules = analysis.context.rules
    test = ks_test if analysis.context.test == "ks" else mann_whitney_test
    result = test(
        samples(analysis.metric.name, rules.control),
        samples(analysis.metric.name, arm),
        significance=rules.significance,
        alternative=rules.alternative,
    )
    if test is mann_whitney_test:
        return replace(result, test_reason="The effect is the median shift between two units.")
    test_reason = (
        f"The distributions are at most {result.effect:.3g} apart." if result.effect else None
    )
    return replace(
        result,
        effect=means.effect,
        ci=None,
        relative_effect=means.relative_effect,
        test_reason=test_reason,
        reason=result.reason or "This test gives no interval for a difference in means.",
    )


def _build_comparison(
    analysis: MetricAnalysis, reading: Reading, challenger: int, result: Result, p_adjusted: float
) -> Comparison:
    context, metric = analysis.context, analysis.metric
    pair = [*context.control, context.challengers[challenger]]
    units, raw, adjusted = reading.totals.units[0, 0], reading.raw[0, 0], reading.adjusted[0, 0]
    variance_reduction = None
    if reading.slopes is not None:
        after, before = ((arms.variance / arms.n)[pair].sum() for arms in (adjusted, raw))
        variance_reduction = to_finite(np.maximum(1 - after / before, 0))

    if analysis.test_applies:
        explanation = ["This test was asked for.", result.test_reason or ""]
    else:
        explanation = [
            describe_test_choice(
                result.test, reading.is_binary, adjusted[pair[0]], adjusted[pair[1]]
            )
        ]
        if context.test != "auto":
            explanation.insert(0, f"The {context.test} test cannot judge this metric.")
    if context.is_clustered:
        explanation.append(
            "Clusters were randomised, so the variance is the delta method's over clusters."
        )
    elif analysis.is_ratio:
        explanation.append(
            "A unit has many events, so the variance is the delta method's over units."
        )
    if metric.cap is not None:
        explanation.append(f"Each unit's total counts as at most {format_number(metric.cap)}.")
    if "covariate" in reading.totals.columns:
        if reading.slopes is None:
            explanation.append("This test cannot use the covariate.")
        elif reading.is_imbalanced:
            explanation.append(
                "The covariate differs between the arms, so the effect is not adjusted."
            )
        elif reading.slopes.theta.any():
            explanation.append("CUPED adjusts the effect for the covariate.")
        else:
            explanation.append(
                "CUPED changes nothing: the covariate is missing or constant, or data is thin."
            )
    return Comparison(
        metric=metric.name,
        arm=context.challenger_names[challenger],
        role=metric.role,
        kind=metric.kind,
        goal=metric.goal,
        test=result.test,
        test_reason=" ".join(explanation).strip(),
        n=round(units[pair[1]]),
        n_control=round(units[pair[0]]),
        mean=to_finite(raw.mean[pair[1]]),
        mean_control=to_finite(raw.mean[pair[0]]),
        effect=result.effect,
        ci=result.ci,
        relative_effect=result.relative_effect,
        relative_ci=result.relative_ci,
        p_value=result.p_value,
        p_adjusted=to_finite(p_adjusted),
        p_value_kind="always_valid" if context.always_valid else "fixed",
        variance_reduction=variance_reduction,
        reason=result.reason,
    )
