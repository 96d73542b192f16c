"""What rewards that arrived past `lateness_seconds` mean for a test's verdict."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from bandit.analysis.aggregates import Progress
from bandit.analysis.report import Alarm, Report
from bandit.experiment import Metric

MAX_LATE_SHARE = 0.1


class LateRewards(NamedTuple):
    alarms: list[Alarm]  # one for each metric that lost over `MAX_LATE_SHARE` of its rewards
    is_invalid: bool  # the test lost that share in all, or of a metric that is not secondary


def find_late_rewards(metrics: Sequence[Metric], progress: Progress) -> LateRewards:
    """Judge the reward counts that `progress` has for `metrics`."""
    alarms, is_invalid = [], False
    for metric in metrics:
        late = progress.late_rewards.get(metric.name, 0)
        total = late + progress.on_time_rewards.get(metric.name, 0)
        if late > MAX_LATE_SHARE * total:
            message = (
                f"{late:,} of {total:,} rewards on {metric.name} ({late / total:.0%}) arrived too "
                "late to count. Send rewards sooner or raise lateness_seconds, and test again."
            )
            alarms.append(Alarm(code="late_rewards", metric=metric.name, message=message))
            is_invalid |= metric.role != "secondary"
    late, on_time = sum(progress.late_rewards.values()), sum(progress.on_time_rewards.values())
    return LateRewards(alarms, is_invalid or late > MAX_LATE_SHARE * (late + on_time))


def revise_final_report(report: Report, metrics: Sequence[Metric], progress: Progress) -> Report:
    """Return the final `report` as `build_report` gives it with the reward counts of `progress`.

    Late rewards enter no sum, so every figure is unchanged.
    """
    late = find_late_rewards(metrics, progress)
    others = [alarm for alarm in report.alarms if alarm.code != "late_rewards"]
    leading = [alarm for alarm in others if alarm.code in ("sample_ratio", "harm")]
    alarms = (*leading, *late.alarms, *others[len(leading) :])
    if not late.is_invalid or (report.verdict, report.alarms) == ("invalid", alarms):
        return replace(report, alarms=alarms)
    # A test that was concluded early has no verdicts by arm, and its first reason says so.
    early_end = () if report.arm_verdicts else report.reasons[:1]
    reasons = [alarm.message for alarm in alarms if alarm.code in ("sample_ratio", "late_rewards")]
    remaining_texts = {*report.notes, *(each.sentence for each in report.guardrails)}
    remaining_texts |= {each.message for each in alarms} | {
        each.reason or "" for each in report.comparisons
    }
    return replace(
        report,
        verdict="invalid",
        winner=None,
        reasons=(*early_end, *reasons),
        arm_verdicts=dict.fromkeys(report.arm_verdicts, "invalid"),
        criteria=(),
        alarms=alarms,
        percent_text={
            text: each for text, each in report.percent_text.items() if text in remaining_texts
        },
    )
