import asyncio
import signal

import pytest

from bandit.engine import Engine
from bandit.engine.serving.group_commit import MAX_QUEUE_SIZE

pytestmark = pytest.mark.anyio


async def test_past_the_queues_bound_requests_are_answered_without_waiting(redis_server):
    async with Engine.open(redis_server.url, deadline_seconds=60) as engine:
        await engine.create({"name": "e", "arms": ["a", "b"]})
        redis_server.process.send_signal(signal.SIGSTOP)
        batch = [{"unit_id": unit} for unit in range(1_000)]
        waiting = [
            asyncio.create_task(submit("e", batch))
            for submit in (engine.choose_batch, engine.reward_batch)
            for _ in range(MAX_QUEUE_SIZE // 1_000 + 1)
        ]
        await asyncio.sleep(0)

        async with asyncio.timeout(20):
            (decision,) = await engine.choose_batch("e", [{"unit_id": "late"}])
            (rejection,) = await engine.reward_batch("e", [{"unit_id": "late"}])
        assert decision["reason"] == "degraded"
        assert (rejection.code, rejection.retryable) == ("overloaded", True)
        assert not waiting[0].done()

        redis_server.process.send_signal(signal.SIGCONT)
        assert all(each["recorded"] for each in (await asyncio.gather(*waiting))[0])
        assert (await engine.choose("e", unit_id="late"))["reason"] == "sampled"
