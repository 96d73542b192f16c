"""An operator's calls on one experiment: read its state, or take a step and return the state."""

import asyncio
from collections.abc import Callable
from datetime import datetime

from bandit.engine.management import arms, lifecycle
from bandit.engine.management.apply import Change, apply_definition
from bandit.engine.management.forecast import forecast_plan
from bandit.engine.management.freezing import build_frozen_record, compute_evidence, try_auto_freeze
from bandit.engine.management.record_editor import (
    ComputeStep,
    RecordEditor,
    StepResult,
    log_steps,
    needs_traffic_claim,
)
from bandit.engine.management.state import ApplyResult, State, build_state
from bandit.engine.management.transitions import require_etag, require_phase
from bandit.engine.management.unit_growth import read_unit_growth
from bandit.engine.management.verdicts import end_test
from bandit.engine.reporting.report import get_final_progress, read_progress
from bandit.engine.reporting.timeline import Timeline, build_timeline
from bandit.engine.serving.cache import ExperimentCache
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.errors import Conflict, DataLost, NotFound
from bandit.experiment import POLICY, Arm, Experiment, Plan
from bandit.record import Record, Step


class Operations:
    """One call on the experiment of `cache`. Its steps require the ETag `if_match`."""

    def __init__(self, cache: ExperimentCache, if_match: str | None = None) -> None:
        self._cache = cache
        self._editor = RecordEditor(cache, if_match)
        self._connection = cache.worker.connection
        self._records = cache.worker.records

    async def get_state(self) -> State:
        """Return the latest state."""
        snapshot = await self._editor.read_snapshot()
        model, round_ = self._editor.model, snapshot.round
        progress = get_final_progress(round_)
        if round_.plan and not progress:
            progress = await read_progress(self._connection, snapshot)
        reason, now = None, await self._connection.read_time()
        if snapshot.experiment.auto_freeze and snapshot.phase == "explore":
            outcome = await try_auto_freeze(snapshot, model, now)
            reason = outcome if isinstance(outcome, str) else "It is about to fire."
        rounds = await self._records.archive.load_rounds(snapshot.record)
        history = await self._records.archive.load_history(snapshot.record)
        return await asyncio.to_thread(
            build_state,
            snapshot,
            model,
            rounds[:-1],
            history,
            now,
            progress=progress,
            auto_freeze_reason=reason,
        )

    async def get_timeline(self) -> Timeline:
        """Return traffic, P(best) and regret over the explore phase."""
        snapshot, model = await self._editor.read_snapshot(), self._editor.model
        history = await self._records.archive.load_history(snapshot.record)
        return await asyncio.to_thread(build_timeline, snapshot, model, history)

    async def create_experiment(self, experiment: Experiment) -> tuple[State, bool]:
        """Create `experiment`. Return its state, and False if it was created before."""
        existing = await self._create_if_absent(experiment)
        if existing and not lifecycle.is_original_definition(existing, experiment):
            raise Conflict(
                f"{experiment.name!r} exists with another definition; `pullarm apply --dry-run` "
                "shows the difference",
                code="experiment_exists",
                field="name",
            )
        return await self.get_state(), existing is None

    async def apply_definition(self, desired: Experiment, dry_run: bool) -> ApplyResult:
        """Create `desired`, or change the experiment to match it. `dry_run` only compares."""
        changes = [Change(field="name", action="create", new=desired.name)]

        async def compute_step(snapshot: ExperimentSnapshot, now: datetime) -> StepResult:
            known_arms = await self._load_arms(snapshot, desired.arms)
            record, changes[:] = apply_definition(snapshot.record, desired, known_arms, now)
            if dry_run and needs_traffic_claim(snapshot.record, record):
                await self._records.require_free_traffic(record)
            return snapshot.record if dry_run else record, None

        state: State | None
        if await self._create_if_absent(desired, dry_run):
            state = await self._run_step(compute_step)
        else:
            state = None if dry_run else await self.get_state()
        return ApplyResult.model_construct(changes=changes, state=state)

    async def apply_step(self, step: Callable[[Record, datetime], Record]) -> State:
        """Take `step`, which needs only the record and the time."""

        async def compute_step(snapshot: ExperimentSnapshot, now: datetime) -> StepResult:
            return step(snapshot.record, now), None

        return await self._run_step(compute_step)

    async def change_arms(self, changes: arms.ArmChanges) -> State:
        """Add, retire and restore the arms of `changes` atomically."""

        async def compute_step(snapshot: ExperimentSnapshot, now: datetime) -> StepResult:
            known_arms = await self._load_arms(snapshot, changes.add)
            return arms.change_arms(snapshot.record, changes, known_arms, now), None

        return await self._run_step(compute_step)

    async def start_next_round(self, challengers: lifecycle.NextRound) -> State:
        """Explore `challengers`, with the concluded arm as control."""

        async def compute_step(snapshot: ExperimentSnapshot, now: datetime) -> StepResult:
            known_arms = await self._load_arms(snapshot, challengers.arms)
            return lifecycle.start_next_round(snapshot.record, challengers, known_arms, now), None

        return await self._run_step(compute_step)

    async def freeze_round(self, plan: Plan) -> State:
        """Start the confirm phase with `plan`."""

        async def compute_step(snapshot: ExperimentSnapshot, now: datetime) -> StepResult:
            return await build_frozen_record(snapshot, self._editor.model, plan, now), None

        return await self._run_step(compute_step)

    async def preview_freeze(self, plan: Plan) -> State:
        """Return the state with `plan` as it would be frozen, and its forecast."""
        now, snapshot = await self._connection.read_time(), await self._editor.read_snapshot()
        trial_count = int((await compute_evidence(snapshot, self._editor.model)).trials.sum())
        frozen = (await build_frozen_record(snapshot, self._editor.model, plan, now)).round
        growth = await read_unit_growth(self._connection, snapshot, trial_count, now)
        forecast = forecast_plan(frozen, growth, now)
        preview = {"plan": frozen.plan, "dry_run": forecast, "expected_end": forecast.expected_end}
        return (await self.get_state()).model_copy(update=preview)

    async def conclude_round(self, conclusion: lifecycle.Conclusion) -> State:
        """Serve the arm of `conclusion` to everyone. A running test gets its final report."""

        async def compute_step(snapshot: ExperimentSnapshot, now: datetime) -> StepResult:
            record, final, override = await end_test(self._editor, snapshot, conclusion.arm, now)
            if conclusion.arm == POLICY:
                evidence = await compute_evidence(snapshot, self._editor.model)
                record = lifecycle.store_policy(record, evidence)
            return lifecycle.conclude_round(record, conclusion, now, override=override), final

        return await self._run_step(compute_step)

    async def delete_experiment(self) -> None:
        """Move a concluded experiment to the trash, or stop serving one that Redis has lost."""
        while True:
            try:
                snapshot = await self._editor.read_snapshot()
            except DataLost:
                return await self._records.losses.acknowledge_loss(self._cache.name)
            require_phase(snapshot.record, "delete", "concluded")
            step = Step(
                at=await self._connection.read_time(), round=snapshot.round.number, step="delete"
            )
            if await self._records.delete(snapshot.stored):
                return log_steps(snapshot.record, [step])

    async def _create_if_absent(
        self, experiment: Experiment, dry_run: bool = False
    ) -> Record | None:
        """Return the existing record of that name, or else create `experiment` and return None."""
        while True:
            try:
                return (await self._records.load(experiment.name)).record
            except NotFound:
                require_etag(None, self._editor.if_match)
            record = lifecycle.create_record(experiment, await self._connection.read_time())
            if dry_run:
                await self._records.require_free_traffic(record)
                return None
            async with self._records.claim_traffic(record):
                if await self._records.create(record):
                    log_steps(record, record.unsaved_steps)
                    return None

    async def _run_step(self, compute_step: ComputeStep) -> State:
        await self._editor.commit_step(compute_step)
        return await Operations(self._cache).get_state()

    async def _load_arms(self, snapshot: ExperimentSnapshot, named: list[Arm]) -> dict[str, Arm]:
        return await self._records.archive.load_arms(snapshot.record, [arm.name for arm in named])
