"""Runs each job when an experiment's record changes, and again when the job says it is due."""

import asyncio
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from bandit.engine.background.auto_freeze import AutoFreezeJob
from bandit.engine.background.cleanup import RoundCleanupJob, TrashCleanupJob
from bandit.engine.background.event_log import STARTUP_TIMEOUT_SECONDS, EventLog
from bandit.engine.background.explore_harm import ExploreHarmJob
from bandit.engine.background.fold import FoldJob
from bandit.engine.background.job import NEVER, TICK_SECONDS, Job, log_failure
from bandit.engine.background.log_flusher import LogFlusher
from bandit.engine.background.retention import run_retention
from bandit.engine.background.verdict import VerdictJob
from bandit.engine.serving.cache import ExperimentCache, Worker
from bandit.errors import NotFound, Unavailable

JOBS: list[type[Job]] = [
    AutoFreezeJob,
    ExploreHarmJob,
    FoldJob,
    VerdictJob,
    RoundCleanupJob,
    TrashCleanupJob,
]

# Intervals grow with the number of experiments, which bounds the CPU share of an idle worker.
POLL_SECONDS_PER_EXPERIMENT = 0.01
REPEAT_SECONDS_PER_EXPERIMENT = 0.1
RETRY_SECONDS = 1.0
SHUTDOWN_TIMEOUT_SECONDS = 10.0
MAX_DELAY_SECONDS = 3_600  # the monotonic clock may drift from Redis's
BACKLOG_MEMORY_SHARE = 1 / 8  # of Redis's maxmemory, for one experiment's waiting events
MAX_BACKLOG_BYTES = 2**30
MEMORY_POLL_SECONDS = 30


class _JobQueue:
    """The pending runs of one kind of job. A slow kind delays no other."""

    def __init__(self, get_cache: Callable[[str], ExperimentCache]) -> None:
        self._get_cache = get_cache
        self._pending: dict[str, tuple[float, Job]] = {}  # by name: the due time and the job
        self.wakeup = asyncio.Event()

    def schedule_now(self, name: str, job: Job) -> None:
        self._pending[name] = (0.0, job)

    async def run(self) -> None:
        while await self.wakeup.wait():
            self.wakeup.clear()
            now = time.monotonic()
            for name in [name for name, (due_at, _) in self._pending.items() if due_at <= now]:
                await self._run_job(name)

    async def _run_job(self, name: str) -> None:
        _, job = self._pending.pop(name)
        delay = RETRY_SECONDS
        with log_failure(name):
            try:
                delay = await job.run(self._get_cache(name))
            except NotFound:
                delay = NEVER
        if delay != NEVER:
            min_delay = REPEAT_SECONDS_PER_EXPERIMENT * len(self._pending)
            due_at = time.monotonic() + max(min(delay, MAX_DELAY_SECONDS), min_delay)
            self._pending.setdefault(name, (due_at, job))  # unless the record changed meanwhile


class BackgroundScheduler:
    """All of a worker's background work. Without a `log`, no file is written or deleted."""

    def __init__(
        self,
        worker: Worker,
        get_cache: Callable[[str], ExperimentCache],
        log: EventLog | None,
        flush_seconds: float | None,
        retention_seconds: float | None,
    ) -> None:
        self._worker = worker
        self._log = log
        self._retention_seconds = retention_seconds
        self._versions: dict[str, bytes | None] = {}
        self._queues = {job_type: _JobQueue(get_cache) for job_type in JOBS}
        names = self._versions.keys()
        self._flusher = log and LogFlusher(log, worker, get_cache, names, flush_seconds)

    @asynccontextmanager
    async def run_in_background(self) -> AsyncIterator[None]:
        """Run during the block, then flush. Neither step waits long for Redis or the log."""
        if self._log:
            with suppress(Unavailable, OSError):  # retention repeats this and logs the error
                await asyncio.wait_for(self._log.verify_marker(), STARTUP_TIMEOUT_SECONDS)
        task = asyncio.create_task(self._run_loops())
        try:
            yield
        finally:
            task.cancel()
            await asyncio.wait([task])
            with suppress(Unavailable, OSError):  # what is not written stays in Redis
                await asyncio.wait_for(self.flush(), SHUTDOWN_TIMEOUT_SECONDS)

    async def flush(self) -> None:
        """Write every waiting event that this worker knows of to the log."""
        if self._flusher:
            await self._flusher.flush()

    async def _run_loops(self) -> None:
        loops = [self._poll_records(), self._poll_memory_limit()]
        loops += [queue.run() for queue in self._queues.values()]
        if self._log and self._flusher:
            loops += [self._flusher.run(), run_retention(self._log, self._retention_seconds)]
        async with asyncio.TaskGroup() as tasks:
            for loop in loops:
                tasks.create_task(loop)

    async def _poll_records(self) -> None:
        poll_at = 0.0
        while True:
            if time.monotonic() >= poll_at:
                with log_failure("any experiment"):
                    await self._schedule_changed_experiments()
                poll_at = time.monotonic() + POLL_SECONDS_PER_EXPERIMENT * len(self._versions)
            for queue in self._queues.values():
                queue.wakeup.set()
            await asyncio.sleep(TICK_SECONDS)

    async def _schedule_changed_experiments(self) -> None:
        names = await self._worker.records.list_names()
        versions = dict(zip(names, await self._worker.records.read_versions(names), strict=True))
        # A name that left the index was deleted through another worker, and may still be cached.
        for name in {name for name, _ in versions.items() ^ self._versions.items()}:
            for job_type, queue in self._queues.items():
                queue.schedule_now(name, job_type(self._log))
        self._versions.clear()
        self._versions.update(versions)

    async def _poll_memory_limit(self) -> None:
        while True:
            with log_failure("any experiment"):  # if an ACL denies INFO, the default stays
                limit = await self._worker.connection.read_memory_limit() or math.inf
                self._worker.backlog_byte_cap = int(
                    min(BACKLOG_MEMORY_SHARE * limit, MAX_BACKLOG_BYTES)
                )
            await asyncio.sleep(MEMORY_POLL_SECONDS)
