"""The `Engine` facade. Any number of engines may share a Redis."""

from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any, Self, Unpack

from bandit.analysis import Report
from bandit.engine.background.archive import open_export
from bandit.engine.background.event_log import EventLog
from bandit.engine.background.scheduler import BackgroundScheduler
from bandit.engine.management import lifecycle
from bandit.engine.management.arms import ArmChanges
from bandit.engine.management.operations import Operations
from bandit.engine.management.record_editor import RecordEditor
from bandit.engine.management.search import (
    iter_latest_snapshots,
    matches_query,
    rank_names,
)
from bandit.engine.management.state import ApplyResult, State
from bandit.engine.management.verdicts import evaluate_test
from bandit.engine.reporting.export import Export
from bandit.engine.reporting.holdout import HoldoutReport, read_holdout_report
from bandit.engine.reporting.report import count_sums, require_plan
from bandit.engine.reporting.report_cache import ReportCache, ReportKey, ReportSummary
from bandit.engine.reporting.timeline import Timeline
from bandit.engine.serving.cache import Worker
from bandit.engine.serving.lookup import apply_rules, read_decisions
from bandit.engine.serving.record import Choice
from bandit.engine.serving.retract import RetractionResult
from bandit.engine.serving.reward import RewardObservation, RewardResult
from bandit.engine.serving.router import RequestRouter, validate_request
from bandit.errors import NotFound, PullarmError
from bandit.experiment import Arm, Experiment, Plan
from bandit.messages import ChooseRequest, Decision, Phase, Receipt, RewardRequest
from bandit.storage import open_storage
from bandit.store.activity import Activity, read_activity
from bandit.store.outbox import Backlog, Outbox, read_log_marker
from bandit.store.records import Records
from bandit.store.redis.connection import Connection
from bandit.validation import parse


@dataclass(frozen=True)
class Options:
    log_dir: Path | str | None = None  # the event log's directory, or its s3://, gs:// or az:// URL
    deadline_seconds: float = 0.25  # after which `choose` answers without Redis
    flush_seconds: float | None = None  # for which an event may wait in Redis; see LogFlusher
    retention_seconds: float | None = None  # after which the log's files are deleted
    sole_log_dir: bool = False  # no engine on this Redis can have another `log_dir`
    backlog_cap: int = 2_000_000  # waiting events of one experiment, past which it degrades
    seed: int | None = None
    on_decisions: Callable[[str, list[Choice]], None] = lambda name, choices: None
    on_rewards: Callable[[str, list[RewardObservation]], None] = lambda name, observations: None


class Engine:
    """Chooses arms, counts rewards and runs experiments. Get one from `Engine.open`."""

    def __init__(self, connection: Connection, options: Options, has_log: bool) -> None:
        self._options = options
        self._connection = connection
        self._records = Records(connection)
        cap = options.backlog_cap if has_log else None
        self._worker = Worker(connection, self._records, Random(options.seed), cap)
        self._router = RequestRouter(
            self._worker, options.deadline_seconds, options.on_decisions, options.on_rewards
        )
        self._cache = self._router.get_cache
        # Takes a batch of any kind and returns a future, so the caller needs no task.
        self.submit = self._router.submit_requests
        self._reports = ReportCache(self._worker.throttle)
        self._log = None
        if options.log_dir:
            self._log = EventLog(self._worker, open_storage(options.log_dir), options.sole_log_dir)
        self._scheduler = BackgroundScheduler(
            self._worker, self._cache, self._log, options.flush_seconds, options.retention_seconds
        )

    @classmethod
    @asynccontextmanager
    async def open(cls, redis: str | Connection, **options: Any) -> AsyncIterator[Self]:
        """Yield an engine on `redis`, a URL or a connection. `options` are fields of `Options`.

        Events are logged if `log_dir` is given, or if another engine on this Redis has had one.
        """
        parsed_options = Options(**options)
        connection = Connection.from_url(redis) if isinstance(redis, str) else redis
        try:
            has_log = bool(parsed_options.log_dir or await read_log_marker(connection))
            engine = cls(connection, parsed_options, has_log)
            async with engine._scheduler.run_in_background():
                yield engine
        finally:
            await connection.close()

    # The request path

    async def choose(self, name: str, **request: Unpack[ChooseRequest]) -> Decision:
        """Return a decision of the experiment `name` for `request`."""
        return _unwrap_result((await self.choose_batch(name, [request]))[0])

    async def reward(self, name: str, **request: Unpack[RewardRequest]) -> Receipt:
        """Record the reward `request` in the experiment `name`, and return its receipt."""
        return _unwrap_result((await self.reward_batch(name, [request]))[0])

    async def choose_batch(self, name: str, requests: Sequence[Any]) -> list[Choice]:
        """Return a decision or an error of the experiment `name` for each of `requests`."""
        return await self.submit("choose", name, requests)

    async def reward_batch(self, name: str, requests: Sequence[Any]) -> list[RewardResult]:
        """Record the rewards `requests` in `name`, and return a receipt or an error for each."""
        return await self.submit("reward", name, requests)

    async def retract_batch(self, name: str, requests: Sequence[Any]) -> list[RetractionResult]:
        """Remove from `name` the trials of `requests`, whose decisions were not shown."""
        return await self.submit("retract", name, requests)

    async def assignment(self, name: str, unit_id: str | int) -> Decision:
        """Return the stored decision of `unit_id` in the latest phase of `name`. Read-only."""
        unit = _parse_unit_id(unit_id)
        (stored_decision,) = await read_decisions(
            self._connection, [await self._cache(name).get_current_snapshot()], unit
        )
        if stored_decision is None:
            raise NotFound(f"{unit!r} has no assignment in {name!r}", code="assignment_not_found")
        return stored_decision

    async def peek(
        self, unit_id: str | int, segments: Mapping[str, Any] | None = None
    ) -> dict[str, Decision]:
        """Return by experiment the decisions for `unit_id` that need no draw. Read-only.

        A frozen policy reads those of `segments` that its experiment declares.
        """
        unit, decisions = _parse_unit_id(unit_id), {}
        async for snapshots in iter_latest_snapshots(self._records, self._cache):
            stored_decisions = await read_decisions(self._connection, snapshots, unit)
            for snapshot, stored_decision in zip(snapshots, stored_decisions, strict=True):
                if decision := apply_rules(snapshot, unit, segments or {}, stored_decision):
                    decisions[snapshot.record.name] = decision
        return decisions

    async def definition(self, name: str) -> Experiment:
        """Return the cached definition of `name`. Only the first call needs Redis."""
        return (await self._router.load_cache(name)).snapshot.experiment

    # Lifecycle

    # A step with `if_match` raises `PreconditionFailed` unless that is the state's `etag`.

    async def create(self, definition: Experiment | Mapping[str, Any]) -> tuple[State, bool]:
        """Create `definition`. Return its state, and False if it was created before."""
        experiment = parse(Experiment, definition)
        return await self._build_operations(experiment.name).create_experiment(experiment)

    async def apply(
        self,
        definition: Experiment | Mapping[str, Any],
        *,
        dry_run: bool = False,
        if_match: str | None = None,
    ) -> ApplyResult:
        """Create `definition`, or change its experiment to match. `dry_run` only compares."""
        desired = parse(Experiment, definition)
        return await self._build_operations(desired.name, if_match).apply_definition(
            desired, dry_run
        )

    async def names(self) -> list[str]:
        """Return the sorted experiment names, including any being created or deleted."""
        return await self._records.list_names()

    async def search(
        self, words: str = "", phase: Phase | None = None, after: str = ""
    ) -> AsyncIterator[State]:
        """Yield the experiments in `phase` that mention all `words`, by name from `after`."""
        names = rank_names(await self.names(), words, after)
        async for snapshots in iter_latest_snapshots(self._records, self._cache, names):
            for record in (s.record for s in snapshots if phase in (None, s.phase)):
                with suppress(NotFound):
                    if await matches_query(self._records, record, words):
                        yield await self.show(record.name)

    async def show(self, name: str) -> State:
        """Return the current state of the experiment `name`."""
        return await self._build_operations(name).get_state()

    async def timeline(self, name: str) -> Timeline:
        """Return the traffic, P(best) and regret of `name` over its explore phase."""
        return await self._build_operations(name).get_timeline()

    async def change(
        self,
        name: str,
        changes: lifecycle.Changes | Mapping[str, Any],
        *,
        if_match: str | None = None,
    ) -> State:
        """Set the fields of the experiment `name` that `changes` contains."""
        parsed = parse(lifecycle.Changes, changes)
        return await self._build_operations(name, if_match).apply_step(
            lambda record, now: lifecycle.apply_changes(record, parsed, now)
        )

    async def change_arms(
        self, name: str, changes: ArmChanges | Mapping[str, Any], *, if_match: str | None = None
    ) -> State:
        """Apply the lists `add`, `retire` and `restore` of `changes` to `name` in one step."""
        return await self._build_operations(name, if_match).change_arms(parse(ArmChanges, changes))

    async def add_arm(
        self, name: str, arm: Arm | Mapping[str, Any] | str, *, if_match: str | None = None
    ) -> State:
        """Add `arm` to the experiment `name`, which must be in explore."""
        parsed = parse(Arm, {"name": arm} if isinstance(arm, str) else arm)
        return await self.change_arms(name, {"add": [parsed]}, if_match=if_match)

    async def set_active(
        self, name: str, arm: str, active: bool, *, if_match: str | None = None
    ) -> State:
        """Restore `arm` of the experiment `name` if `active`, or else retire it."""
        changes = ArmChanges().model_copy(update={"restore" if active else "retire": [arm]})
        return await self._build_operations(name, if_match).change_arms(changes)

    async def pause(self, name: str, *, if_match: str | None = None) -> State:
        """Serve the control of `name` to every unit, and stop the plan's clock."""
        return await self._build_operations(name, if_match).apply_step(lifecycle.pause_round)

    async def resume(self, name: str, *, if_match: str | None = None) -> State:
        """End the pause of the experiment `name`."""
        return await self._build_operations(name, if_match).apply_step(lifecycle.resume_round)

    async def freeze(
        self,
        name: str,
        plan: Plan | Mapping[str, Any],
        *,
        dry_run: bool = False,
        if_match: str | None = None,
    ) -> State:
        """Start the confirm phase of `name` with `plan`. `dry_run` only previews the plan."""
        operations = self._build_operations(name, if_match)
        freeze = operations.preview_freeze if dry_run else operations.freeze_round
        return await freeze(parse(Plan, plan))

    async def report(self, name: str, round_number: int | None = None) -> Report:
        """Return the report of `name` for `round_number`, by default the latest round."""
        editor = RecordEditor(self._cache(name))
        snapshot = await editor.read_snapshot(round_number)
        key = ReportKey(snapshot.record.incarnation, snapshot.round.number)
        sum_count = await count_sums(self._connection, snapshot)
        return await self._reports.compute_report(
            key, sum_count, lambda: evaluate_test(editor, key.round_number)
        )

    def get_report_summary(self, state: State) -> ReportSummary | None:
        """Return the summary of the last report that this engine computed for `state`'s round."""
        return self._reports.get_summary(ReportKey(state.incarnation, state.round))

    async def holdout(self, name: str, include_weeks: bool = True) -> HoldoutReport:
        """Compare the served units of `name` with its holdout, by week too if `include_weeks`."""
        snapshot = await self._cache(name).get_current_snapshot()
        async with self._worker.throttle.limit_cpu():
            return await read_holdout_report(self._connection, snapshot, include_weeks)

    async def export(self, name: str, round_number: int | None = None) -> Export:
        """Return a row for each confirm unit of `name` in `round_number`, in bounded frames."""
        snapshot = await RecordEditor(self._cache(name)).read_snapshot(round_number)
        require_plan(snapshot)
        return await open_export(self._log, self._worker, snapshot)

    async def conclude(
        self, name: str, arm: str, note: str | None = None, *, if_match: str | None = None
    ) -> State:
        """Serve `arm` to every unit of `name`, and store `note` in the history."""
        conclusion = parse(lifecycle.Conclusion, {"arm": arm, "note": note})
        return await self._build_operations(name, if_match).conclude_round(conclusion)

    async def next_round(
        self, name: str, arms: Sequence[Any], *, if_match: str | None = None
    ) -> State:
        """Start a round of `name` that explores `arms`, with the concluded arm as control."""
        challengers = parse(lifecycle.NextRound, {"arms": arms})
        return await self._build_operations(name, if_match).start_next_round(challengers)

    async def delete(self, name: str, *, if_match: str | None = None) -> None:
        """Delete the concluded experiment `name`. Its data is deleted in the background."""
        await self._build_operations(name, if_match).delete_experiment()
        self._router.evict_cache(name)

    # Monitoring

    async def backlog(self, name: str) -> Backlog:
        """Return the backlog of the events of `name` that are not yet in the log's files."""
        return await Outbox(
            self._connection, (await self._cache(name).get_current_snapshot()).keys
        ).read_backlog()

    async def read_activity(self, incarnations: Mapping[str, str]) -> dict[str, Activity]:
        """Return the change counters of the experiments that `incarnations` maps by name."""
        return await read_activity(self._connection, incarnations)

    async def flush(self) -> None:
        """Write the events of this engine's experiments to the log's files now."""
        await self._scheduler.flush()

    async def list_lost_experiments(self) -> list[str]:
        """Return the experiments that this engine has read and Redis has since lost."""
        await self.names()
        return sorted(self._records.losses.lost_names)

    async def ping(self) -> None:
        """Raise `Unavailable` unless Redis responds."""
        await self._connection.read_time()

    def _build_operations(self, name: str, if_match: str | None = None) -> Operations:
        return Operations(self._cache(name), if_match)


def _parse_unit_id(unit_id: str | int) -> str:
    parsed: str = _unwrap_result(validate_request("choose", {"unit_id": unit_id}))["unit_id"]
    return parsed


def _unwrap_result[Result](result: Result | PullarmError) -> Result:
    if isinstance(result, PullarmError):
        raise result
    return result
