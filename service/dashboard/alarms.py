"""The alarms that the dashboard shows for the current round of an experiment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from bandit.analysis.report import Alarm, AlarmCode
from bandit.engine import State

NO_REWARDS_MIN_TRIALS = 1_000


@dataclass(frozen=True)
class DisplayedAlarm:
    code: AlarmCode | Literal["suspended", "no_rewards"]
    message: str


def list_alarms(state: State, report_alarms: Sequence[Alarm]) -> list[DisplayedAlarm]:
    """Return the alarms of `state` and `report_alarms` that still need attention."""
    inactive = {arm.name for arm in state.arms if not arm.active}
    alarms = [
        DisplayedAlarm(alarm.code, alarm.message)
        for alarm in (*state.alarms, *report_alarms)
        if alarm.arm not in inactive and _applies_to_conclusion(alarm, state)
    ]
    return [*alarms, *_iter_explore_alarms(state)] if state.phase == "explore" else alarms


def _applies_to_conclusion(alarm: Alarm, state: State) -> bool:
    """After a conclusion, only its arm's harm applies, and late rewards that void its test."""
    if state.concluded_arm is None:
        return True
    if alarm.code == "late_rewards":
        return state.verdict == "invalid" and state.concluded_arm != state.control
    return (alarm.code, alarm.arm) == ("harm", state.concluded_arm)


def _iter_explore_alarms(state: State) -> Iterator[DisplayedAlarm]:
    reasons = {
        step.detail["arm"]: step.detail["reason"]
        for step in state.history
        if step.step == "suspend_arm"
    }
    reasons |= {
        each.arm: state.percent_text.get(each.message, each.message) for each in state.alarms
    }
    for arm in state.arms:
        if arm.suspended:
            message = f"{reasons[arm.name]} It gets no traffic unless you restore it."
            yield DisplayedAlarm("suspended", message)
    trial_count = sum(arm.trials for arm in state.arms)
    if trial_count >= NO_REWARDS_MIN_TRIALS and not any(arm.successes for arm in state.arms):
        message = (
            f"None of {trial_count:,} trials has had a reward for {state.optimize}. "
            "Unless rewards are slow or rare, check that they are being sent."
        )
        yield DisplayedAlarm("no_rewards", message)
