"""A worker's one cache of reports: computations in progress, and the last result's summary."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from bandit.analysis import Report
from bandit.analysis.report import Alarm
from bandit.engine.throttle import CpuThrottle

LARGE_SUM_COUNT = 100_000


class ReportKey(NamedTuple):
    incarnation: str
    round_number: int


@dataclass(frozen=True)
class ReportSummary:
    """What a list of experiments shows. A whole report is too large to keep for each test."""

    unit_count: int
    verdict: str | None
    winner: str | None
    alarms: tuple[Alarm, ...]
    computed_at: float  # by time.monotonic


class ReportCache:
    """Large reports have their own queue and throttle, so that no small one waits for them."""

    def __init__(self, throttle: CpuThrottle) -> None:
        self._small_queue = asyncio.Lock(), throttle
        self._large_queue = asyncio.Lock(), CpuThrottle(throttle)
        self._queued: dict[ReportKey, asyncio.Task[Report]] = {}
        self._summaries: dict[ReportKey, ReportSummary] = {}

    def get_summary(self, key: ReportKey) -> ReportSummary | None:
        """Return the summary of the last report computed for `key`, however old it is."""
        return self._summaries.get(key)

    async def compute_report(
        self, key: ReportKey, sum_count: int, compute: Callable[[], Awaitable[Report]]
    ) -> Report:
        """Return a result of `compute`, which reads `sum_count` sums, begun after this call.

        Callers with one `key` share it.
        """
        lock, throttle = self._large_queue if sum_count > LARGE_SUM_COUNT else self._small_queue

        async def run_exclusively() -> Report:
            async with lock, throttle.limit_cpu():
                del self._queued[key]
                report = await compute()
            self._summaries[key] = ReportSummary(
                sum(report.units.values()),
                report.verdict,
                report.winner,
                report.alarms,
                time.monotonic(),
            )
            return report

        if (task := self._queued.get(key)) is None:
            task = self._queued[key] = asyncio.create_task(run_exclusively())
            task.add_done_callback(lambda done: done.cancelled() or done.exception())
        return await asyncio.shield(task)  # one caller may be cancelled while others wait
