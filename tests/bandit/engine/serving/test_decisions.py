"""Every way of answering without a fresh draw still keeps to `eligible`."""

import pytest

from bandit.engine import Engine
from tests.support.journey import PLAN, build_requests, create_experiment

pytestmark = pytest.mark.anyio
each_phase = pytest.mark.parametrize("plan", [None, PLAN], ids=["explore", "confirm"])


@pytest.fixture
async def engine(redis_server):
    async with Engine.open(redis_server.url, deadline_seconds=20) as opened:
        yield opened


async def collect_decisions(engine, eligible):
    requests = [unit | {"eligible": eligible} for unit in build_requests(20, "new")]
    return {(d["arm"], d["reason"]) for d in await engine.choose_batch("shop", requests)}


@each_phase
@pytest.mark.parametrize("fields", [{}, {"request_id": "r"}], ids=["returning", "retried"])
async def test_a_unit_whose_arm_is_ruled_out_gets_another_and_keeps_its_own(engine, plan, fields):
    await create_experiment(engine, plan=plan)
    stored = await engine.choose("shop", unit_id="u", **fields)
    (other,) = {"a", "b"} - {stored["arm"]}
    fallback = await engine.choose("shop", unit_id="u", eligible=[other], **fields)
    assert (fallback["arm"], fallback["reason"]) == (other, "ineligible")
    assert (await engine.choose("shop", unit_id="u"))["decision_id"] == stored["decision_id"]


async def test_a_unit_that_cannot_see_every_tested_arm_is_not_enrolled(engine):
    await create_experiment(engine, plan=PLAN)
    assert await collect_decisions(engine, ["b"]) == {("b", "ineligible")}
    assert (await engine.report("shop")).units == {"a": 0, "b": 0}


async def test_a_closed_test_gives_control_only_where_it_is_eligible(engine):
    await create_experiment(engine, plan=PLAN | {"min_duration_seconds": 0})
    await engine.choose_batch("shop", build_requests(1000))
    assert await collect_decisions(engine, ["a", "b"]) == {("a", "closed")}
    assert await collect_decisions(engine, ["b"]) == {("b", "ineligible")}


async def test_a_full_redis_degrades_to_an_eligible_arm(engine, redis_server):
    await create_experiment(engine)
    redis_server.client.config_set("maxmemory", 1)
    assert await collect_decisions(engine, ["b"]) == {("b", "degraded")}


@each_phase
async def test_without_redis_the_arm_is_eligible_or_none(engine, redis_server, plan):
    await create_experiment(engine, plan=plan)
    redis_server.kill()
    assert await collect_decisions(engine, ["b"]) == {("b", "degraded")}
    assert await collect_decisions(engine, []) == {(None, "degraded")}
