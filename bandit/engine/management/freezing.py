"""Freezes a round from the evidence of explore, on request or by its `auto_freeze` rule."""

import asyncio
from datetime import datetime

from bandit.engine.management import lifecycle
from bandit.engine.management.evidence import ExploreEvidence, find_auto_freeze_blocker
from bandit.engine.management.planning import ExploreResult, freeze_plan
from bandit.engine.management.record_editor import RecordEditor, StepResult
from bandit.engine.management.state import get_explore_evidence
from bandit.engine.management.transitions import require_phase
from bandit.engine.reporting.explore_metrics import ExploreMetrics
from bandit.engine.serving.model import ExploreModel
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.errors import Conflict, InvalidInput
from bandit.experiment import Plan
from bandit.record import Record


async def compute_evidence(snapshot: ExperimentSnapshot, model: ExploreModel) -> ExploreEvidence:
    """Return the evidence in `model` for each arm of `snapshot`, computed off the event loop."""
    return await asyncio.to_thread(get_explore_evidence, snapshot, model)


async def build_frozen_record(
    snapshot: ExperimentSnapshot,
    model: ExploreModel,
    requested: Plan,
    now: datetime,
    *,
    automatic: bool = False,
) -> Record:
    """Return the record of `snapshot` frozen at `now`. `model` gives `requested` its defaults."""
    record = snapshot.record
    if snapshot.phase == "confirm" and requested == snapshot.round.asked_plan:
        return record
    require_phase(record, "freeze", "explore")
    metrics = ExploreMetrics(snapshot, model.counts, now)
    explored = ExploreResult(await compute_evidence(snapshot, model), metrics)
    plan = await asyncio.to_thread(freeze_plan, record, requested, now, explored)
    record = lifecycle.store_policy(record, explored.evidence) if plan.policy else record
    return lifecycle.freeze_round(record, requested, plan, now, automatic=automatic)


async def try_auto_freeze(
    snapshot: ExperimentSnapshot, model: ExploreModel, now: datetime
) -> Record | str:
    """Return the frozen record, or the reason why `auto_freeze` does not fire at `now`."""
    rule = snapshot.experiment.auto_freeze
    if rule is None or snapshot.phase != "explore":
        return "It is not set."
    evidence = await compute_evidence(snapshot, model)
    if blocker := find_auto_freeze_blocker(snapshot.round, rule, evidence, now):
        return blocker
    try:
        return await build_frozen_record(snapshot, model, rule.plan, now, automatic=True)
    except (InvalidInput, Conflict) as error:
        return f"Its plan cannot be frozen: {error}"


async def run_auto_freeze(editor: RecordEditor) -> None:
    """Freeze if `auto_freeze` is due. Of concurrent workers, the compare-and-set admits one."""

    async def compute_step(snapshot: ExperimentSnapshot, now: datetime) -> StepResult:
        outcome = await try_auto_freeze(snapshot, editor.model, now)
        return snapshot.record if isinstance(outcome, str) else outcome, None

    await editor.commit_step(compute_step)
