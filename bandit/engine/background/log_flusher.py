"""Decides when each outbox is drained, by the number, size and age of its waiting events."""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from dataclasses import dataclass

from bandit.engine.background.event_log import EventLog
from bandit.engine.background.job import TICK_SECONDS, log_failure
from bandit.engine.background.log_writer import FILE_BYTES, drain_outbox
from bandit.engine.serving.cache import ExperimentCache, Worker
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.errors import Conflict, NotFound
from bandit.store.outbox import Outbox, OutboxCounts, read_outbox_counts

logger = logging.getLogger(__name__)

FLUSH_EVENTS = 100_000
# By default an event waits for a hundredth of its experiment's age, so that a new experiment's
# log appears at once and an old one makes few files. It waits longer among many experiments,
# because a file costs milliseconds of CPU however small it is.
MIN_FLUSH_SECONDS, MAX_FLUSH_SECONDS = 2, 300
FLUSH_SECONDS_PER_EXPERIMENT = 0.5
POLL_SECONDS_PER_EXPERIMENT = 0.02  # for the outboxes that this worker has not written to
MAX_RETRY_SECONDS = 8
CAP_WARNING_INTERVAL_SECONDS = 60
_CONCURRENT_DRAINS = 2
_LOCK_RETRY_SECONDS = 0.05


@dataclass
class _OutboxState:
    """Times are those of `time.monotonic`."""

    poll_at: float = 0.0
    warn_at: float = 0.0
    oldest_event_time: float = 0.0
    oldest_event: tuple[str, int] | None = None  # incarnation and index, for `oldest_event_time`
    retry_seconds: float = 0.0
    is_draining: bool = False


class LogFlusher:
    """Drains the experiments in the live view `names`. `flush_seconds` overrides the delay."""

    def __init__(
        self,
        log: EventLog,
        worker: Worker,
        get_cache: Callable[[str], ExperimentCache],
        names: Set[str],
        flush_seconds: float | None,
    ) -> None:
        self._log = log
        self._worker = worker
        self._get_cache = get_cache
        self._names = names
        self._flush_seconds = flush_seconds
        self._states: defaultdict[str, _OutboxState] = defaultdict(_OutboxState)
        # Separate, so that a large backlog never queues behind hundreds of small ones.
        self._large_drain_slots = asyncio.Semaphore(_CONCURRENT_DRAINS)
        self._small_drain_slots = asyncio.Semaphore(_CONCURRENT_DRAINS)

    async def run(self) -> None:
        """Poll until cancelled. Drains are tasks, so that polling continues if storage hangs."""
        async with asyncio.TaskGroup() as drains:
            while True:
                await asyncio.sleep(TICK_SECONDS)
                with log_failure("any experiment"):
                    for snapshot, counts in await self._read_outboxes(self._pop_due_names()):
                        await self._start_drain_if_due(drains, snapshot, counts)

    async def flush(self) -> None:
        """Drain every experiment that this worker knows, and wait for other workers' drains."""
        names = self._states.keys() | self._names | self._worker.written
        for snapshot, counts in await self._read_outboxes(names):
            with suppress(Conflict):  # stored by a newer version
                while counts.waiting_events and not await drain_outbox(self._log, snapshot.record):
                    if not await self._log.verify_marker():
                        return
                    await asyncio.sleep(_LOCK_RETRY_SECONDS)

    def _pop_due_names(self) -> list[str]:
        now, states, written = time.monotonic(), self._states, self._worker.written
        due_names = [
            name
            for name in states.keys() | self._names | written
            if states[name].poll_at <= now or name in written
        ]
        written.clear()
        return due_names

    async def _read_outboxes(
        self, names: Iterable[str]
    ) -> Iterable[tuple[ExperimentSnapshot, OutboxCounts]]:
        snapshots = []
        for name in names:
            cache = self._get_cache(name)
            try:
                snapshots.append(
                    cache.snapshot if cache.is_loaded else await cache.get_current_snapshot()
                )
            except NotFound, Conflict:  # deleted, or stored by a newer version
                self._states.pop(name, None)
        keys = [snapshot.keys for snapshot in snapshots]
        return zip(snapshots, await read_outbox_counts(self._log.connection, keys), strict=True)

    async def _start_drain_if_due(
        self, drains: asyncio.TaskGroup, snapshot: ExperimentSnapshot, counts: OutboxCounts
    ) -> None:
        now, state, worker = time.monotonic(), self._states[snapshot.record.name], self._worker
        state.poll_at = now + POLL_SECONDS_PER_EXPERIMENT * len(self._states)
        if not counts.waiting_events:
            return
        event_cap, byte_cap = worker.backlog_cap or 0, worker.backlog_byte_cap
        is_capped = counts.waiting_events >= event_cap or counts.waiting_bytes >= byte_cap
        if is_capped and now >= state.warn_at:
            state.warn_at = now + CAP_WARNING_INTERVAL_SECONDS
            logger.warning(
                "%s is degraded until its log backlog is written: %d events (cap %d) and "
                "%d bytes (cap %d) wait in Redis",
                snapshot.record.name,
                *(counts.waiting_events, event_cap, counts.waiting_bytes, byte_cap),
            )
        if state.is_draining:
            return
        is_large = counts.waiting_events >= min(FLUSH_EVENTS, event_cap / 4)
        is_large |= counts.waiting_bytes >= min(FILE_BYTES, byte_cap / 4)
        if not is_large and (flush_at := await self._get_flush_time(state, snapshot, counts)) > now:
            state.poll_at = min(state.poll_at, flush_at)
            return
        state.is_draining = True
        slots = self._large_drain_slots if is_large else self._small_drain_slots
        drains.create_task(self._drain_with_backoff(state, snapshot, slots))

    async def _get_flush_time(
        self, state: _OutboxState, snapshot: ExperimentSnapshot, counts: OutboxCounts
    ) -> float:
        now, oldest_event = time.monotonic(), (snapshot.record.incarnation, counts.drained_events)
        if state.oldest_event != oldest_event:
            age_seconds = await Outbox(self._log.connection, snapshot.keys).read_age_seconds()
            state.oldest_event, state.oldest_event_time = oldest_event, now - age_seconds
        if self._flush_seconds is not None:
            return state.oldest_event_time + self._flush_seconds
        experiment_age = time.time() - snapshot.record.created_at.timestamp()
        seconds = max(experiment_age / 100, FLUSH_SECONDS_PER_EXPERIMENT * len(self._states))
        return state.oldest_event_time + min(max(seconds, MIN_FLUSH_SECONDS), MAX_FLUSH_SECONDS)

    async def _drain_with_backoff(
        self, state: _OutboxState, snapshot: ExperimentSnapshot, slots: asyncio.Semaphore
    ) -> None:
        state.retry_seconds = min(2 * state.retry_seconds or TICK_SECONDS, MAX_RETRY_SECONDS)
        async with slots:
            with log_failure(snapshot.record.name):
                await drain_outbox(self._log, snapshot.record)
                state.retry_seconds = 0.0
        await asyncio.sleep(state.retry_seconds)
        state.is_draining = False
