import pytest

from bandit.engine import throttle as pacing
from bandit.engine.throttle import CpuThrottle

pytestmark = pytest.mark.anyio


class Clock:
    """Stands in for `time` and `asyncio.sleep`. A request comes after every `gap` seconds."""

    def __init__(self, monkeypatch, gap):
        self.now = self.worked = 0.0
        monkeypatch.setattr(pacing, "time", self)
        monkeypatch.setattr(pacing, "asyncio", self)
        self.gap, self.throttle = gap, CpuThrottle()

    def monotonic(self):
        return self.now

    def process_time(self):
        return self.worked

    async def sleep(self, seconds):
        self.now += seconds
        if self.gap:
            self.throttle.served_at = self.now - self.now % self.gap

    async def run_work(self, seconds, stall=0):
        async with self.throttle.limit_cpu():
            self.worked += seconds
            await self.sleep(seconds + stall)


@pytest.mark.parametrize(
    ("gap", "min_share", "max_share"), [(0.001, 0.035, 0.045), (0.2, 0.35, 0.9), (None, 1, 1)]
)
@pytest.mark.parametrize("step", [0.001, 0.02])
async def test_work_takes_a_small_share_only_under_load(
    monkeypatch, gap, min_share, max_share, step
):
    clock = Clock(monkeypatch, gap)
    while clock.worked < 5:
        await clock.run_work(step)
    assert min_share <= clock.worked / clock.now <= max_share


async def test_a_stall_holds_nothing_back_afterwards(monkeypatch):
    clock = Clock(monkeypatch, 0.001)
    await clock.run_work(0.01, stall=5)
    await clock.run_work(0.01)
    assert clock.now == pytest.approx(5.02)
