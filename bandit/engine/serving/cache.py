"""A worker's cached snapshot and model of one experiment, and the calls that verify them."""

import asyncio
import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from random import Random
from typing import Any

from bandit.engine.serving.choice_batch import ChoiceBatch
from bandit.engine.serving.deadlines import Deadlines
from bandit.engine.serving.freshness import ModelFreshness, charge_refit
from bandit.engine.serving.model import ExploreModel, fit_model
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.engine.throttle import CpuThrottle
from bandit.errors import NotFound, PullarmError, Unavailable
from bandit.record import FORMAT
from bandit.store.batch import Batch, RedisClock, unpack_reply
from bandit.store.explore_statistics import ExploreReader
from bandit.store.records import Records
from bandit.store.redis.connection import DRIVER_ERRORS, Connection, build_unavailable_error
from bandit.store.schema import ExploreProgress, Reply, Result
from bandit.store.scripts import Script

REPLY_SECONDS = 0.02  # of a deadline are reserved for the reply


@dataclass
class Worker:
    """What the experiments of one process share."""

    connection: Connection
    records: Records
    random: Random
    backlog_cap: int | None  # None: no log is kept
    backlog_byte_cap: int = 32 * 2**20  # until the scheduler has read maxmemory
    next_refresh: float = 0.0
    throttle: CpuThrottle = field(default_factory=CpuThrottle)
    deadlines: Deadlines = field(default_factory=Deadlines)
    written: set[str] = field(default_factory=set)  # experiments whose log may need draining


class ExperimentCache:
    """`snapshot` and `model` exist once `is_loaded`, and are replaced together.

    `evict` is called when the experiment `name` does not exist.
    """

    snapshot: ExperimentSnapshot
    model: ExploreModel
    reader: ExploreReader
    _freshness: ModelFreshness

    def __init__(self, name: str, worker: Worker, evict: Callable[[], object]) -> None:
        self.name = name
        self.worker = worker
        self.is_loaded = False
        self.clock = RedisClock()
        self.cohort = 1  # the open one, as last seen
        self.enrolment_closes_ms = math.inf
        self._refreshed_at = -math.inf  # the monotonic start of the last finished refresh
        self._evict = evict
        self._refresh_task: asyncio.Task[None] | None = None

    @property
    def is_enrolment_closed(self) -> bool:
        """Whether the test is known to take no more units."""
        now_ms = self.clock.to_redis_ms(time.monotonic())
        return bool(self.snapshot.round.verdict) or now_ms >= self.enrolment_closes_ms

    async def refresh(self) -> None:
        """Bring `snapshot` and `model` up to date with everything before this call."""
        requested_at = time.monotonic()
        while self._refreshed_at < requested_at:
            # Cancelling this caller must not cancel the task. asyncio.shield would log its error.
            await asyncio.wait([task := self._start_refresh()])
            task.result()

    async def get_current_snapshot(self) -> ExperimentSnapshot:
        """Return the current snapshot. Unlike `refresh`, this ignores new counts."""
        if not self.is_loaded or not await self.worker.records.is_current(self.snapshot.stored):
            await self.refresh()
        return self.snapshot

    async def send_choices(
        self, script: Script, batch: ChoiceBatch, deadline: float, is_retry: bool
    ) -> Reply:
        """Like `send_batch`, and keep `model` current from what the reply says of the counts."""
        snapshot, freshness, sent_at = self.snapshot, self._freshness, time.monotonic()
        limits = freshness.get_limits(sent_at, self.worker.next_refresh)
        must_verify = snapshot.phase == "explore" and freshness.is_stale(sent_at)
        is_refreshing = self._refresh_task is not None and not self._refresh_task.done()
        reply = await self.send_batch(
            script,
            batch,
            snapshot.settings.choose,
            deadline,
            table_limits=must_verify and not is_refreshing and limits,
            started_ms=batch.started_ms,
            cohort=batch.cohort,
            is_retry=is_retry,
        )
        if reply.result == Result.STALE_RECORD or snapshot is not self.snapshot:
            return reply
        if snapshot.phase == "confirm":
            self.enrolment_closes_ms = reply.progress or math.inf
        elif snapshot.phase == "explore":
            self.cohort, trial_count, reward_count = reply.progress
            if reply.result == Result.STALE_TABLE:
                await asyncio.wait([self._start_refresh()], timeout=(deadline - sent_at) / 2)
                freshness.mark_verified(time.monotonic())  # so that the retry follows a timeout too
            elif trial_count <= limits.trial_count and reward_count <= limits.reward_count:
                freshness.mark_verified(sent_at)
            elif freshness.is_refit_due(sent_at, self.worker.next_refresh):
                self._start_refresh()
        return reply

    async def send_batch(
        self, script: Script, batch: Batch, settings: bytes, deadline: float, **options: Any
    ) -> Reply:
        """Run `script` on `batch` by the monotonic time `deadline`. `options` are fields of `Call`.

        After `STALE_RECORD`, `snapshot` is newer. A timed-out call may have run, so it is never
        sent again.
        """
        worker = self.worker
        worker.throttle.served_at = sent_at = time.monotonic()
        worker.written.add(self.name)
        if sent_at >= deadline - REPLY_SECONDS:
            raise Unavailable("the request's deadline passed while it was queued for Redis")
        deadline_ms = self.clock.to_redis_ms(deadline - REPLY_SECONDS)
        call, rows = batch.pack_arguments(
            deadline_ms, worker.backlog_cap or 0, worker.backlog_byte_cap, options
        )
        wait_for = worker.deadlines.wait_for
        try:
            if self.snapshot.stored.stored_format < FORMAT:  # the call is then stale
                await wait_for(worker.records.load(self.name, persist_migration=True), deadline)
            running = worker.connection.evaluate(script, batch.declared_keys, settings, call, rows)
            reply = unpack_reply(await wait_for(running, deadline))
            self.clock.observe_reply(reply.now_ms, sent_at)
            if reply.result == Result.STALE_RECORD:
                await wait_for(self.refresh(), deadline)
        except DRIVER_ERRORS as error:
            raise build_unavailable_error(error) from error
        if reply.result == Result.LATE:
            raise Unavailable("Redis reached the request after its deadline")
        return reply

    def _start_refresh(self) -> asyncio.Task[None]:
        if self._refresh_task is None or self._refresh_task.done():
            self._refresh_task = asyncio.create_task(self._run_refresh())
            # A background refresh may fail silently: the next call meets the same fault.
            self._refresh_task.add_done_callback(lambda task: task.cancelled() or task.exception())
        return self._refresh_task

    async def _run_refresh(self) -> None:
        started_at, worker = time.monotonic(), self.worker
        snapshot = self.snapshot if self.is_loaded else await self._load_snapshot()
        reader = self.reader if self.is_loaded else self._create_reader(snapshot)
        # Counts are read with the record's version, so they name no arm that the snapshot lacks.
        while (changes := await reader.read_changes()).version != snapshot.stored.version:
            previous, snapshot = snapshot, await self._load_snapshot()
            if snapshot.keys.counts != previous.keys.counts:
                reader = self._create_reader(snapshot)
        self.clock.observe_reply(changes.now_ms, started_at)
        cost = time.monotonic() - started_at  # includes Redis's time, which delays other calls

        previous_model = self.model if self.is_loaded and reader is self.reader else None
        half_life = snapshot.experiment.half_life_seconds
        fit_seconds = 0.0
        is_unchanged = previous_model and previous_model.counts is reader.counts
        if not (is_unchanged and snapshot is self.snapshot) or half_life:
            arguments = (reader.counts, changes.now_ms, worker.random.getrandbits(64))
            self.model, fit_seconds = await asyncio.to_thread(
                _measure_cpu, lambda: fit_model(snapshot, *arguments, previous_model)
            )
            cost += fit_seconds
            worker.next_refresh = charge_refit(worker.next_refresh, started_at, cost)
        if not previous_model or snapshot.phase != "confirm":
            self.enrolment_closes_ms = math.inf
        progress = ExploreProgress(*changes.progress)
        self.snapshot, self.reader, self.is_loaded = snapshot, reader, True
        self.cohort, self._refreshed_at = progress.cohort, started_at
        self._freshness = ModelFreshness(progress, started_at, fit_seconds, half_life)

    async def _load_snapshot(self) -> ExperimentSnapshot:
        known = self.snapshot.stored if self.is_loaded else None
        try:
            return ExperimentSnapshot(await self.worker.records.load(self.name, known))
        except PullarmError as error:
            if not self.is_loaded or isinstance(error, NotFound):
                self._evict()  # or every unknown name that is requested would be cached
            raise

    def _create_reader(self, snapshot: ExperimentSnapshot) -> ExploreReader:
        segment_count = len(snapshot.experiment.personalize_by or ())
        return ExploreReader(self.worker.connection, snapshot.keys, segment_count)


def _measure_cpu[Value](compute: Callable[[], Value]) -> tuple[Value, float]:
    started = time.thread_time()
    return compute(), time.thread_time() - started
