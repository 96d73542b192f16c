"""Builds a report and its verdict from aggregates."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from bandit.analysis.aggregates import Aggregates, Progress, Rules
from bandit.analysis.alarms import (
    find_covariate_imbalance,
    find_dominant_units,
    find_open_window_harm,
)
from bandit.analysis.comparisons import Samples, build_comparisons
from bandit.analysis.criteria import ChallengerCriteria, describe_simpson_reversal
from bandit.analysis.evidence import Evidence
from bandit.analysis.figures import extract_percent_text
from bandit.analysis.formatting import format_duration
from bandit.analysis.guardrails import MIN_UNITS
from bandit.analysis.lateness import find_late_rewards
from bandit.analysis.metric_analysis import RANK_TESTS, AnalysisContext, Test
from bandit.analysis.novelty import describe_novelty
from bandit.analysis.report import Alarm, Report, RunningMean, Segment, Verdict
from bandit.analysis.running import compute_running_means
from bandit.analysis.schedule import estimate_remaining, find_deciding_look
from bandit.analysis.split import Split, describe_mismatch
from bandit.analysis.validation import validate_rules, validate_test
from bandit.stats.summary import ignore_float_errors

_INTERIM = (
    "comparisons are always valid and use only units whose windows have closed. "
    "Mean and coverage guardrails, and the running means, use every unit."
)
_COLLECTING = f"Until the test ends, {_INTERIM}"
_CUT_SHORT = f"As the test was cut short, {_INTERIM}"
_STOPPED = "The test was stopped early, because a guardrail is breached and on_harm is stop."


@ignore_float_errors
def build_report(
    aggregates: Aggregates,
    rules: Rules,
    progress: Progress | None = None,
    *,
    test: Test = "auto",
    samples: Samples | None = None,
) -> Report:
    """Judge `aggregates` by `rules`. Without `progress` the data is finished, and is read once.

    `test` is used for each metric that it can judge. `ks` and `mann-whitney` also need `samples`,
    which gives a metric's value for each unit of an arm.
    """
    validate_rules(aggregates, rules)
    context = AnalysisContext(aggregates, rules, rules.design == "sequential", test, progress)
    is_final, periods = True, context.period_count
    split = Split(context, max(periods, progress.matured_periods if progress else 0))
    if progress is not None:
        look = find_deciding_look(context, split, progress) if context.always_valid else None
        if look is not None:
            periods = look
        elif not progress.enrolment_closed or progress.matured_periods < periods:
            is_final, periods = False, min(progress.matured_periods, periods)
            context = replace(context, always_valid=True)
    validate_test(context, samples)

    evidence = Evidence(context, np.array([periods]), live=not is_final)
    report = extract_percent_text(_describe_evidence(evidence, split, samples, is_final=is_final))
    if is_final or rules.on_harm != "stop":
        return report
    units = np.array(list(report.units.values()))
    has_units = np.minimum(units[context.challengers], units[context.control]) >= MIN_UNITS
    return _stop_for_harm(report, evidence) if (evidence.breached[0] & has_units).any() else report


def finalize_interim_report(report: Report, reason: str | None = None) -> Report:
    """Return the final form of the collecting `report` of a test that ended early, for `reason`."""
    concluded = "The experiment was concluded before its test ended, so these figures are interim."
    return replace(
        report,
        status="final",
        verdict="invalid" if report.srm.alarm or not report.criteria else "inconclusive",
        reasons=(reason or concluded, *report.reasons[:-1]),  # the last said what remained
        remaining=None,
        notes=tuple(_CUT_SHORT if note == _COLLECTING else note for note in report.notes),
    )


def _stop_for_harm(report: Report, evidence: Evidence) -> Report:
    report = finalize_interim_report(report, _STOPPED)
    verdicts: dict[str, Verdict] = {
        arm: "keep_control" if is_harmful else report.verdict or "inconclusive"
        for arm, is_harmful in zip(
            evidence.context.challenger_names, evidence.harmful[0], strict=True
        )
    }
    if report.verdict == "invalid":
        verdicts = dict.fromkeys(verdicts, "invalid")
    verdict = "keep_control" if set(verdicts.values()) == {"keep_control"} else report.verdict
    reasons = (*report.reasons[1:], _STOPPED)
    return replace(report, verdict=verdict, arm_verdicts=verdicts, reasons=reasons)


def _describe_evidence(
    evidence: Evidence, split: Split, samples: Samples | None, *, is_final: bool
) -> Report:
    context, periods = evidence.context, int(evidence.fades.looks[0])
    data, rules, progress = context.data, context.rules, context.progress
    counted_periods = periods if is_final else context.period_count
    comparisons, adjusted_by_part = build_comparisons(evidence, samples)
    segments = evidence.segments.describe_look(adjusted_by_part)
    guardrails = [
        guardrail
        for check, beyond in zip(evidence.checks, evidence.beyond, strict=True)
        for guardrail in check.describe_look(beyond[0])
    ]
    dominant_units = list(find_dominant_units(evidence, counted_periods, is_final=is_final))
    open_harms = [] if is_final else list(find_open_window_harm(evidence))
    advisories = [*dominant_units, *open_harms]
    challengers = [
        ChallengerCriteria(evidence, index, comparisons, segments, guardrails, advisories)
        for index in range(len(context.challenger_names))
    ]
    srm = split.describe_look(counted_periods)
    units = dict(
        zip(data.arms, map(int, context.count_enrolled(counted_periods).sum(0)), strict=True)
    )
    remaining = None if is_final or not progress else estimate_remaining(context, units, progress)

    late_alarms, is_late = find_late_rewards(rules.metrics, progress) if progress else ([], False)
    mismatch = [Alarm(code="sample_ratio", message=describe_mismatch(srm))] if srm.alarm else []
    invalidating_alarms = mismatch + (late_alarms if is_late else [])
    harms = _collect_harms(challengers, open_harms)
    verdict, winner, reasons = _decide_verdict(challengers)
    verdicts = {
        each.arm: "invalid" if invalidating_alarms else each.verdict for each in challengers
    }
    if remaining is not None:
        reasons = [each.criteria[0].sentence for each in challengers if each.harms]
    if invalidating_alarms:
        verdict, winner, reasons = "invalid", None, [alarm.message for alarm in invalidating_alarms]
    if remaining is not None:
        reasons.append(remaining.sentence)
    return Report(
        status="final" if is_final else "collecting",
        verdict=verdict if is_final else None,
        winner=winner if is_final else None,
        control=rules.control,
        design=rules.design,
        significance=rules.significance,
        reasons=tuple(dict.fromkeys(reasons)),
        arm_verdicts=verdicts if is_final else {},
        criteria=()
        if invalidating_alarms
        else tuple(c for each in challengers for c in each.criteria),
        units=units,
        periods=periods,
        srm=srm,
        comparisons=tuple(comparisons),
        guardrails=tuple(guardrails),
        segments=tuple(segments),
        novelty=tuple(describe_novelty(evidence.fades)),
        means=tuple(
            RunningMean(
                metric=each.metric.name,
                arm=arm,
                n=units[arm],
                mean=mean,
                provisional=periods < counted_periods,
            )
            for each in context.analyses
            for arm, mean in compute_running_means(context, each.moments, counted_periods).items()
        ),
        coverage=compute_running_means(context, data.coverage, counted_periods)
        if data.coverage
        else None,
        remaining=remaining,
        notes=tuple(_list_notes(evidence, segments, is_final=is_final)),
        # After a mismatch no comparison can be trusted, signs of harm included.
        alarms=(
            *(mismatch or harms),
            *late_alarms,
            *find_covariate_imbalance(evidence),
            *dominant_units,
        ),
        pauses=progress.pauses if progress else (),
        retracted_units=progress.retracted_units if progress else {},
    )


def _collect_harms(
    challengers: Sequence[ChallengerCriteria], open_harms: list[Alarm]
) -> list[Alarm]:
    """Return one alarm for each arm and metric that shows harm, a proven one if there is any."""
    alarms = [alarm for challenger in challengers for alarm in challenger.harms] + open_harms
    first: dict[tuple[str | None, str | None], Alarm] = {}
    for alarm in alarms:
        first.setdefault((alarm.arm, alarm.metric), alarm)
    return list(first.values())


def _decide_verdict(
    challengers: Sequence[ChallengerCriteria],
) -> tuple[Verdict, str | None, list[str]]:
    if passing := [each for each in challengers if each.verdict == "ship"]:
        best = max(passing, key=lambda each: each.gain or 0.0)
        lead_reasons = [
            f"{best.arm} has the largest gain of the {len(passing)} challengers that pass."
        ]
        return "ship", best.arm, best.reasons + (lead_reasons if len(passing) > 1 else [])
    reasons = [reason for each in challengers for reason in each.reasons]
    if all(each.verdict == "keep_control" for each in challengers):
        return "keep_control", None, reasons
    return "inconclusive", None, reasons


def _list_notes(
    evidence: Evidence, segments: Sequence[Segment], *, is_final: bool
) -> Iterator[str]:
    context, fades, primary = evidence.context, evidence.fades, evidence.context.analyses[0]
    yield from (
        describe_simpson_reversal(each, primary.metric.kind)
        for each in segments
        if each.simpson_reversal
    )
    if context.progress is not None:
        yield from _describe_interruptions(context.progress)
    if not is_final:
        yield _COLLECTING
        return
    if not fades.is_halved[0]:
        yield "There are no times, or only one period, so a fade over time was not checked."
    if not primary.has_ages and (primary.is_ratio or primary.metric.kind != "binary"):
        yield "Time since enrolment is unknown, so a fade within a window was not checked."
    if fades.follow_up and not fades.followed_periods[1:].any():
        yield "No unit was followed past its first window, so a fade with exposure was not checked."
    if not segments:
        yield "No segment divides the units, so harm within a segment was not checked."
    if context.test in RANK_TESTS:
        yield f"The {context.test} test does not compare means, so the verdict does not use it."


def _describe_interruptions(progress: Progress) -> Iterator[str]:
    for pause in progress.pauses:
        start = f"{pause.started_at:%Y-%m-%d %H:%M} UTC"
        if pause.ended_at is None:
            yield f"The test has been paused since {start}. Units' windows are stopped."
        else:
            length = format_duration((pause.ended_at - pause.started_at).total_seconds())
            yield f"The test was paused for {length} from {start}. Units' windows stopped too."
    if counts := [f"{n:,} in {arm}" for arm, n in progress.retracted_units.items() if n]:
        yield (
            "Some units were enrolled by a request that the client gave up on, and saw its "
            f"fallback: {', '.join(counts)}. They still count for their arms."
        )
