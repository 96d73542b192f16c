import asyncio
from collections import Counter

import pytest

from bandit.engine.background import scheduler
from bandit.engine.background.job import NEVER, SOON, Job
from tests.support.server import wait_until

pytestmark = pytest.mark.anyio


async def test_a_job_runs_after_a_change_or_a_failure_or_when_due(open_engine, monkeypatch):
    run_counts = Counter()

    class CountingJob(Job):
        async def run(self, cache):
            run_counts[cache.name] += 1
            if cache.name == "failing":
                raise ValueError
            return SOON if cache.name == "repeating" else NEVER

    class HangingJob(Job):
        async def run(self, cache):
            await asyncio.Event().wait()

    monkeypatch.setattr(scheduler, "JOBS", [HangingJob, CountingJob])
    monkeypatch.setattr(scheduler, "TICK_SECONDS", 0.01)
    monkeypatch.setattr(scheduler, "RETRY_SECONDS", 0)
    async with open_engine() as engine:
        for name in ("unchanged", "changed", "failing", "repeating"):
            await engine.create({"name": name, "arms": ["a", "b"]})
        await asyncio.to_thread(wait_until, lambda: run_counts["repeating"] >= 2)
        before = run_counts.copy()

        await engine.pause("changed")

        expected = before + Counter(changed=1, failing=2, repeating=2)
        await asyncio.to_thread(wait_until, lambda: run_counts >= expected)
    assert run_counts["unchanged"] == before["unchanged"]
    assert run_counts["changed"] == expected["changed"]
