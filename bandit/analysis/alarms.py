"""The alarms of a report, apart from the sample-ratio check, late rewards and proven harm."""

from collections.abc import Iterator

import numpy as np

from bandit.analysis.evidence import Evidence
from bandit.analysis.figures import MetricFormat
from bandit.analysis.formatting import format_number, format_p_value
from bandit.analysis.guardrails import HARM_MIXING, MIN_UNITS, build_checks
from bandit.analysis.metric_analysis import MetricAnalysis, Reading
from bandit.analysis.report import Alarm
from bandit.analysis.running import sum_column
from bandit.digits import count_digits
from bandit.metric import EVENT_KINDS
from bandit.stats.covariates import IMBALANCE_ALARM
from bandit.stats.differences import estimate_always_valid_difference
from bandit.stats.summary import Floats

_DOMINANT_SHARE = 0.5  # of the variance of an effect
_MIN_EFFECTIVE_EVENTS = 10  # while collecting: among fewer, some unit always dominates


def find_open_window_harm(evidence: Evidence) -> Iterator[Alarm]:
    """Yield the harm that a collecting test shows over every unit, open windows included.

    Randomisation gives the arms the same ages, so the comparison is fair. An arm whose rewards
    only come later looks the same, so these alarms decide nothing.
    """
    context = evidence.context
    looks = np.array([context.period_count])
    tests: list[tuple[MetricAnalysis, Reading, Floats]] = []
    for analysis in context.analyses:
        metric = analysis.metric
        if metric.role == "guardrail" and metric.kind in EVENT_KINDS:
            continue  # its criterion already counts every unit
        reading = analysis.read_looks(looks, parts=False)
        if metric.role == "guardrail":
            tests += [
                (analysis, reading, check.compute_breach_p_values())
                for check in build_checks(analysis, reading, looks)
                if check.against == "margin" or metric.goal == "lower"  # a total only grows
            ]
            continue
        variance = analysis.compare_fixed(
            reading.adjusted, reading.is_binary
        ).compute_null_variance(0)
        tau = np.sqrt(HARM_MIXING * context.compute_mixing(reading.totals.units) * variance)
        arms = context.split_arms(reading.adjusted)
        estimate = estimate_always_valid_difference(*arms, binary=reading.is_binary, tau=tau)
        tests.append((analysis, reading, estimate.compute_directional_p(-analysis.sign)))

    flags = evidence.find_significant([p_values for _, _, p_values in tests])
    for (analysis, reading, _), is_harmed in zip(tests, flags, strict=True):
        for index in np.flatnonzero(is_harmed).tolist():
            arm, name = context.challenger_names[index], analysis.metric.name
            means = reading.raw.mean[0, 0, [context.challengers[index], *context.control]].tolist()
            metric_format = MetricFormat(analysis.metric.kind)
            arm_text, control_text = (
                metric_format.format_level(mean, count_digits(*means)) for mean in means
            )
            message = (
                f"{arm} is doing significantly worse on {name} so far: {arm_text}, against "
                f"{control_text} for control at the same age. Windows are still open, so it may "
                "only be slower, and this does not stop the test."
            )
            yield Alarm(code="harm", arm=arm, metric=name, message=message)


def find_covariate_imbalance(evidence: Evidence) -> Iterator[Alarm]:
    """Yield an alarm for each challenger and metric whose covariate differs from control's."""
    context = evidence.context
    for analysis, reading in zip(context.analyses, evidence.readings, strict=True):
        if reading.balance_p_values is None:
            continue
        metric, means = analysis.metric, reading.raw.mean[0, 0]
        for index, p_value in enumerate(reading.balance_p_values.ravel().tolist()):
            if p_value < IMBALANCE_ALARM:
                arm = context.challenger_names[index]
                difference = float(means[context.challengers[index]] - means[context.control[0]])
                effect = MetricFormat(metric.kind).format_effect(difference)
                message = (
                    f"The covariate {metric.covariate or 'of ' + metric.name} differs between "
                    f"{arm} and control ({format_p_value(p_value)}), so the arm may affect it. The "
                    f"unadjusted effect on {metric.name}, {effect}, is "
                    "used. A covariate must be measured before the unit enrols."
                )
                yield Alarm(
                    code="covariate_imbalance", arm=arm, metric=metric.name, message=message
                )


def find_dominant_units(
    evidence: Evidence, period_count: int, *, is_final: bool
) -> Iterator[Alarm]:
    """Yield an alarm where one unit in `period_count` periods dominates an effect's variance."""
    context, (control,) = evidence.context, evidence.context.control
    for analysis in context.analyses:
        metric = analysis.metric
        outliers = [
            o for o in context.data.outliers.get(metric.name, ()) if o.period < period_count
        ]
        if not outliers or metric.percentile is not None:
            continue
        totals = analysis.sum_cells(context.overall_cells, looks=np.array([period_count]))
        arms = analysis.read_totals(totals).raw[0, 0]
        weights = sum_column(context, analysis.moments, "events", period_count)
        variances = arms.variance / arms.n
        for name, arm in zip(context.challenger_names, context.challengers, strict=True):
            pair = [arm, control]
            candidates = [outlier for outlier in outliers if outlier.arm in pair]
            if not candidates or totals.units[0, 0, pair].min() < MIN_UNITS:
                continue
            largest = max(candidates, key=lambda outlier: (abs(outlier.total), outlier.label))
            deviation = largest.total - arms.mean[largest.arm] * largest.events
            variance, largest_variance = (
                variances[pair].sum(),
                (deviation / weights[largest.arm]) ** 2,
            )
            means = arms.mean.copy()
            means[largest.arm] -= deviation / (weights[largest.arm] - largest.events)
            is_early = np.abs(means[pair]).sum() ** 2 < _MIN_EFFECTIVE_EVENTS * (
                variance - largest_variance
            )
            if not largest_variance > _DOMINANT_SHARE * variance > 0 or (is_early and not is_final):
                continue
            effect, effect_without = (
                MetricFormat(metric.kind).format_effect(float(each[arm] - each[control]))
                for each in (arms.mean, means)
            )
            advice = (
                "Check it, or set a cap on the metric." if metric.kind == "sum" else "Check it."
            )
            message = (
                f"One unit dominates {metric.name}: {largest.label}, in "
                f"{context.data.arms[largest.arm]}, has a total of {format_number(largest.total)}. "
                f"The effect of {name} is {effect} with it and {effect_without} without it. "
                f"{advice}"
            )
            yield Alarm(code="dominant_unit", arm=name, metric=metric.name, message=message)
