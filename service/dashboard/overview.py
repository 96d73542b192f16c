"""The routes that the dashboard polls: one for each page, with only what that page shows."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from math import inf

from fastapi import APIRouter
from pydantic import Field

from bandit.analysis import Report
from bandit.engine import Engine, State
from bandit.errors import Conflict, NotFound
from bandit.messages import Phase
from bandit.validation import Model
from service.dashboard.alarms import DisplayedAlarm, list_alarms
from service.http.routes import EngineDependency, RoundNumber, list_experiments

router = APIRouter(prefix="/overview")

PAGE_SIZE = 50
_REPORT_BUDGET_SECONDS = 0.5  # for each poll of the registry
_MAX_HYPOTHESIS_LENGTH = 200


class Summary(Model):
    name: str
    hypothesis: str
    phase: Phase
    paused: bool
    arm_count: int
    trial_count: int
    unit_count: int | None = Field(description="Of the test. Null until its report is computed.")
    leader: str | None
    p_best: float | None = Field(description="Of the leader, if that is an arm.")
    p_beats_control: float | None = Field(description="Of the learned policy.")
    challengers: list[str]
    control: str
    verdict: str | None
    winner: str | None
    concluded_arm: str | None
    alarms: list[DisplayedAlarm]


class Registry(Model):
    experiments: list[Summary]
    next: str | None


class Detail(Model):
    summary: Summary
    state: State
    report: Report | None = Field(description="Of the requested round, if it had a test.")
    percent_text: dict[str, str] = Field(description="As in a report, for the state's alarms.")


@router.get("", name="overview")
async def get_registry(
    engine: EngineDependency, after: str = "", phase: Phase | None = None, search: str = ""
) -> Registry:
    """Summarise the page of experiments after `after` that match `phase` and `search`."""
    page = await list_experiments(engine, after, PAGE_SIZE, phase, search)
    await refresh_summaries(engine, page.experiments, time.monotonic)
    summaries = [_build_summary(engine, state) for state in page.experiments]
    return Registry(experiments=summaries, next=page.next)


@router.get(
    "/{name}",
    name="overview",
    response_model_exclude={
        "state": {"overrides": True, "arms": {"__all__": {"payload", "prior"}}}
    },
)
async def get_detail(
    engine: EngineDependency, name: str, round_number: RoundNumber = None
) -> Detail:
    """Return the state of `name`, with the report of `round_number` or of the current round."""
    state = await engine.show(name)
    number = state.round if round_number is None else round_number
    plans = {past.round: past.plan for past in state.past_rounds} | {state.round: state.plan}
    if number not in plans:
        raise NotFound(f"{name!r} has rounds 1 to {state.round}, got {number}")
    report = await engine.report(name, number) if plans[number] else None
    if report and number == state.round and report.verdict != state.verdict:
        state = await engine.show(name)  # storing the verdict was a step, and changed the ETag
    return Detail.model_construct(
        summary=_build_summary(engine, state),
        state=state,
        report=report,
        percent_text=state.percent_text,
    )


async def refresh_summaries(
    engine: Engine, states: Iterable[State], clock: Callable[[], float]
) -> None:
    """Recompute the unfinished reports of `states`, oldest first, within a budget on `clock`."""
    stale = []
    for state in states:
        summary = engine.get_report_summary(state)
        has_late_rewards = state.progress and state.progress.late_rewards  # they revise a verdict
        if state.plan and (has_late_rewards or not (summary and summary.verdict)):
            stale.append((summary.computed_at if summary else -inf, state))
    deadline = clock() + _REPORT_BUDGET_SECONDS
    for _, state in sorted(stale, key=lambda entry: entry[0]):
        with suppress(NotFound, Conflict):  # deleted concurrently
            await engine.report(state.name, state.round)
        if clock() > deadline:
            return


def _build_summary(engine: Engine, state: State) -> Summary:
    report = engine.get_report_summary(state)
    tested = state.plan.weights if state.plan else {}
    return Summary(
        name=state.name,
        hypothesis=(state.hypothesis or "")[:_MAX_HYPOTHESIS_LENGTH],
        phase=state.phase,
        paused=state.paused,
        arm_count=len(state.arms),
        trial_count=sum(arm.trials for arm in state.arms),
        unit_count=report.unit_count if report else None,
        leader=state.leader,
        p_best=next((arm.p_best for arm in state.arms if arm.name == state.leader), None),
        p_beats_control=state.learned_policy.p_beats_control if state.learned_policy else None,
        challengers=[arm for arm in tested if arm != state.control],
        control=state.control,
        verdict=report.verdict if report else None,
        winner=report.winner if report else None,
        concluded_arm=state.concluded_arm,
        alarms=list_alarms(state, report.alarms if report else ()),
    )
