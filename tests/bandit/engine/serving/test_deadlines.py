"""Timeouts that share one timer behave like `asyncio.timeout`."""

import asyncio
import time

import pytest

from bandit.engine.serving.deadlines import Deadlines

pytestmark = pytest.mark.anyio


async def test_each_wait_times_out_in_the_order_of_its_deadline():
    deadlines, now, expired = Deadlines(), time.monotonic(), []

    async def wait_until_timeout(seconds):
        with pytest.raises(TimeoutError):
            await deadlines.wait_for(asyncio.Event().wait(), now + seconds)
        assert asyncio.current_task().cancelling() == 0
        expired.append(seconds)

    await asyncio.gather(*map(wait_until_timeout, (0.6, 0.01, 0.3)))
    assert expired == [0.01, 0.3, 0.6]


async def test_a_finished_wait_does_not_cancel_its_task_later():
    deadlines = Deadlines()
    assert await deadlines.wait_for(asyncio.sleep(0, "first"), time.monotonic() + 0.2) == "first"
    assert await deadlines.wait_for(asyncio.sleep(0.3, "next"), time.monotonic() + 60) == "next"


async def test_a_cancellation_from_outside_is_not_a_timeout():
    task = asyncio.create_task(Deadlines().wait_for(asyncio.Event().wait(), time.monotonic() + 60))
    await asyncio.sleep(0)
    task.cancel()
    await asyncio.wait([task])
    assert task.cancelled()
