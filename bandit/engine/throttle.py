"""Keeps reports and exports to a small share of a worker that is serving."""

import asyncio
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

SHARE = 0.04  # of the time while requests keep coming, for all the work of one throttle
BURST_SECONDS = 0.05  # of work may run before the first wait
_PAUSE_SECONDS = 0.02  # longer than one call to Redis, so a pause with no call was really idle
_IDLE_SECONDS = 1.0  # after the last request, nothing is throttled


class CpuThrottle:
    """A leaky bucket of CPU seconds: each `limit_cpu` block fills it, and waiting drains it.

    It counts the whole process's CPU time: the block's threads, and also the requests served
    meanwhile, which favours serving. Time spent waiting for Redis is not counted.
    """

    def __init__(self, parent: CpuThrottle | None = None) -> None:
        """With a `parent`, this has its own bucket, and uses the parent's `served_at`."""
        self._parent = parent or self
        self.served_at = float("-inf")
        self._cpu_seconds = 0.0
        self._drained_at = time.monotonic()

    @asynccontextmanager
    async def limit_cpu(self) -> AsyncIterator[None]:
        """Wait until the bucket holds at most `BURST_SECONDS`, then add this block to it."""
        while self._drain_bucket() > BURST_SECONDS:  # noqa: ASYNC110  (nothing signals idleness)
            await asyncio.sleep(_PAUSE_SECONDS)
        started = time.process_time()
        try:
            yield
        finally:
            self._drained_at = time.monotonic()
            self._cpu_seconds += time.process_time() - started

    def _drain_bucket(self) -> float:
        now, served_at = time.monotonic(), self._parent.served_at
        waited = now - self._drained_at
        if now - served_at > _IDLE_SECONDS:
            self._cpu_seconds = 0.0
        elif waited >= _PAUSE_SECONDS / 2:
            idle_seconds = now - max(served_at + _PAUSE_SECONDS, self._drained_at)
            self._cpu_seconds = max(self._cpu_seconds - max(SHARE * waited, idle_seconds), 0.0)
            self._drained_at = now
        return self._cpu_seconds
