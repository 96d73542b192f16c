"""When a worker refits its model."""

import asyncio

import pytest

from bandit.engine.serving import cache, freshness
from tests.support.journey import build_requests, create_experiment, make_leader

pytestmark = pytest.mark.anyio


@pytest.fixture
def fits(monkeypatch):
    """Grows by one for each model that is fitted. Every request follows an idle spell."""
    calls, fit_model = [], cache.fit_model
    monkeypatch.setattr(cache, "fit_model", lambda *given: calls.append(1) or fit_model(*given))
    monkeypatch.setattr(freshness, "STALE_SECONDS", 0)
    monkeypatch.setattr(freshness, "MAX_REWARD_DELAY_SECONDS", 0)
    return calls


async def test_a_few_new_trials_cause_no_refit(engine, fits):
    await create_experiment(engine)
    fits.clear()
    for request in build_requests(15):
        await engine.choose("shop", **request)
    assert not fits


async def test_the_first_request_after_an_idle_spell_sees_other_workers_rewards(open_engine, fits):
    async with open_engine(seed=0) as busy, open_engine(seed=1) as idle:
        await create_experiment(busy)
        assert (await idle.choose("shop", unit_id="first"))["propensity"] == pytest.approx(0.5)
        await make_leader(busy, "b")
        decision = await idle.choose("shop", unit_id="second")
    assert (decision["arm"], decision["propensity"]) == ("b", pytest.approx(0.995, abs=1e-3))


async def test_a_long_batch_does_not_delay_other_callers(engine):
    await create_experiment(engine)
    batch = engine.submit("choose", "shop", build_requests(1000))
    await asyncio.sleep(0)
    await engine.choose("shop", unit_id="other")
    assert not batch.done()
    assert all(decision["recorded"] for decision in await batch)
