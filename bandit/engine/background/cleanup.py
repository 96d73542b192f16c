"""Deletes from Redis what concluded rounds and deleted experiments no longer need."""

from datetime import datetime, timedelta
from typing import override

from bandit.engine.background.archive import write_archive
from bandit.engine.background.job import NEVER, SOON, Job
from bandit.engine.background.log_writer import drain_outbox
from bandit.engine.management import lifecycle
from bandit.engine.management.operations import Operations
from bandit.engine.serving.cache import ExperimentCache, Worker
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.record import Record, RecordedPhase, Round
from bandit.store.deletion import delete_buckets
from bandit.store.keys import Keys
from bandit.store.outbox import Outbox, read_log_marker
from bandit.store.records import VersionedRecord


class RoundCleanupJob(Job):
    """Deletes a concluded round's units once no reward can arrive for them."""

    @override
    async def run(self, cache: ExperimentCache) -> float:
        snapshot = await cache.get_current_snapshot()
        await cache.worker.records.delete_past_counts(snapshot.record)
        delays = [
            await self._delete_units(cache, ExperimentSnapshot(snapshot.stored, round_))
            for round_ in await _load_unswept_rounds(cache.worker, snapshot.record)
        ]
        return min(delays, default=NEVER)

    async def _delete_units(self, cache: ExperimentCache, snapshot: ExperimentSnapshot) -> float:
        round_, keys, connection = snapshot.round, snapshot.keys, cache.worker.connection
        now = await connection.read_time()
        is_current = round_.number == snapshot.record.round.number
        explore_delay, confirm_delay = (
            (deadline - now).total_seconds() if is_current else 0
            for deadline in _get_reward_deadlines(round_)
        )
        if "explore" not in round_.swept:
            if explore_delay > 0:
                return explore_delay
            await delete_buckets(connection, keys.explore_units)
            await _mark_swept(cache, snapshot, "explore")
        if confirm_delay > 0:
            return confirm_delay
        if round_.plan:
            if self.log is None:
                return NEVER  # the units are the only copy of the export
            if not await write_archive(self.log, cache.worker, snapshot):
                return SOON
        await delete_buckets(connection, keys.confirm_units)
        if round_.number < snapshot.record.event_round:  # shared event ids expire by themselves
            await delete_buckets(connection, keys.events)
        await connection.command("UNLINK", keys.cells)
        await _mark_swept(cache, snapshot, "confirm")
        return NEVER


class TrashCleanupJob(Job):
    """Deletes a deleted experiment's keys once its events and exports are in the log."""

    @override
    async def run(self, cache: ExperimentCache) -> float:
        worker, delay = cache.worker, NEVER
        for record in await worker.records.list_deleted(cache.name):
            if await self._persist_data(worker, record):
                await worker.records.purge_deleted(record)
            else:
                delay = SOON
        await worker.records.remove_from_index(cache.name)
        if delay == NEVER:
            # This evicts the cache, unless the name is in use again.
            await cache.get_current_snapshot()
        return delay

    async def _persist_data(self, worker: Worker, record: Record) -> bool:
        """Return whether the log has everything of `record` that belongs there."""
        outbox = Outbox(worker.connection, Keys.from_record(record))
        has_events = (await outbox.read_counts()).waiting_events > 0
        snapshots = [
            ExperimentSnapshot(VersionedRecord(b"", record), round_)
            for round_ in await _load_unswept_rounds(worker, record)
            if round_.plan
        ]
        if self.log is None:  # another engine on this Redis may have a log
            return not has_events and not (snapshots and await read_log_marker(worker.connection))
        if has_events and not await drain_outbox(self.log, record):
            return False
        return all([await write_archive(self.log, worker, snapshot) for snapshot in snapshots])


async def _load_unswept_rounds(worker: Worker, record: Record) -> list[Round]:
    """Return the concluded rounds of `record` that still have units in Redis."""
    numbers = (*record.unswept, record.round.number)
    rounds = [await worker.records.archive.load_round(record, number) for number in numbers]
    return [each for each in rounds if each.concluded_at and "confirm" not in each.swept]


async def _mark_swept(
    cache: ExperimentCache, snapshot: ExperimentSnapshot, phase: RecordedPhase
) -> None:
    def update_record(record: Record, _: datetime) -> Record:
        if record.incarnation != snapshot.record.incarnation:
            return record
        return lifecycle.mark_swept(record, snapshot.round.number, phase)

    await Operations(cache).apply_step(update_record)


def _get_reward_deadlines(round_: Round) -> tuple[datetime, datetime]:
    """Return when the last reward can arrive for a concluded round's explore and confirm phases."""
    experiment = round_.experiment
    assert round_.concluded_at and round_.explore_ended_at  # noqa: S101
    window_seconds = max(map(experiment.get_window_seconds, experiment.metrics))
    return (
        round_.explore_ended_at + timedelta(seconds=window_seconds + experiment.lateness_seconds),
        round_.concluded_at + timedelta(seconds=round_.maturity_seconds if round_.plan else 0),
    )
