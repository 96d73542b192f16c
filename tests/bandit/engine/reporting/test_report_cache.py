import asyncio
import math
import time
from types import SimpleNamespace

import pytest

from bandit.engine.reporting.report_cache import LARGE_SUM_COUNT, ReportCache, ReportKey
from bandit.engine.throttle import BURST_SECONDS, CpuThrottle

pytestmark = pytest.mark.anyio


async def test_callers_share_a_report_but_never_one_begun_before_they_asked():
    cache, key = ReportCache(CpuThrottle()), ReportKey("incarnation", 1)
    starts, may_finish = [], asyncio.Event()

    async def compute_report():
        starts.append(True)
        units = {"a": len(starts)}
        await may_finish.wait()
        return SimpleNamespace(units=units, verdict=None, winner=None, alarms=())

    first = asyncio.create_task(cache.compute_report(key, 0, compute_report))
    while not starts:
        await asyncio.sleep(0)
    cancelled, *later = (
        asyncio.create_task(cache.compute_report(key, 0, compute_report)) for _ in range(4)
    )
    await asyncio.sleep(0)
    cancelled.cancel()
    assert cache.get_summary(key) is None
    may_finish.set()
    assert [report.units["a"] for report in await asyncio.gather(first, *later)] == [1, 2, 2, 2]
    assert cache.get_summary(key).unit_count == 2


async def test_a_small_report_waits_neither_for_a_large_one_nor_for_its_throttle():
    throttle, has_started, may_finish = CpuThrottle(), asyncio.Event(), asyncio.Event()
    throttle.served_at = math.inf  # so that the throttle never counts as idle
    cache = ReportCache(throttle)
    report = SimpleNamespace(units={}, verdict=None, winner=None, alarms=())

    async def compute_large():
        has_started.set()
        await may_finish.wait()
        busy_until = time.process_time() + 2 * BURST_SECONDS
        while time.process_time() < busy_until:
            pass
        return report

    async def compute_small():
        return report

    large = asyncio.create_task(
        cache.compute_report(ReportKey("large", 1), LARGE_SUM_COUNT + 1, compute_large)
    )
    await has_started.wait()
    assert await cache.compute_report(ReportKey("small", 1), 100, compute_small) is report
    may_finish.set()
    await large
    assert throttle._cpu_seconds < BURST_SECONDS
