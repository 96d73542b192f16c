"""What a request or a report asks of Redis must not grow with what else is stored there."""

import math

import pytest

from bandit.engine import Engine, Options
from bandit.engine.serving import freshness
from bandit.store.keys import Keys
from bandit.store.redis.connection import Connection
from tests.support.journey import (
    PLAN,
    build_requests,
    build_rewards,
    create_experiment,
    get_confirm_totals,
    wait_until_async,
)

pytestmark = pytest.mark.anyio


@pytest.fixture
async def engine(redis_server, monkeypatch):
    """With no background job and no timed refresh, so that every command is a caller's."""
    for age in ("MIN_AGE_SECONDS", "MAX_AGE_SECONDS", "STALE_SECONDS"):
        monkeypatch.setattr(freshness, age, math.inf)
    connection = Connection.from_url(redis_server.url)
    yield Engine(connection, Options(deadline_seconds=20), has_log=True)
    await connection.close()


def count_commands(redis_server):
    """Return how often `redis_server` has run each command, in scripts too."""
    counted = redis_server.client.info("commandstats")
    return {name.removeprefix("cmdstat_"): each["calls"] for name, each in counted.items()}


@pytest.mark.parametrize("definition", [{}, {"sticky": False}, {"plan": PLAN}])
async def test_a_request_costs_the_same_beside_many_experiments(engine, redis_server, definition):
    async def measure_cost(unit):
        redis_server.client.config_resetstat()
        decision = await engine.choose("shop", unit_id=unit)
        await engine.reward("shop", decision_id=decision["decision_id"])
        # The sorted set of changed counts is trimmed only when a draw opens a new cell.
        return count_commands(redis_server) | {"zremrangebyrank": 0}

    await create_experiment(engine, **definition)
    await measure_cost("loads the scripts")
    alone = await measure_cost("first")
    for number in range(50):
        await create_experiment(engine, f"other-{number}")
    assert await measure_cost("second") == alone
    assert alone["evalsha"] == 2


async def test_a_report_reads_no_unit(engine, redis_server):
    state = await create_experiment(engine, plan=PLAN)
    decisions = await engine.choose_batch("shop", build_requests(500))
    await engine.reward_batch("shop", build_rewards(decisions[:100]))
    prefix = Keys("shop", state.incarnation, 1).confirm_units
    assert redis_server.client.unlink(*redis_server.client.keys(prefix + b"*")) > 400

    redis_server.client.config_resetstat()
    assert await get_confirm_totals(engine) == (500, 100)
    assert "scan" not in count_commands(redis_server)


async def test_a_whole_life_never_asks_for_every_key_at_once(redis_server, tmp_path):
    async def is_empty():
        return not await engine.names()

    async with Engine.open(redis_server.url, deadline_seconds=20, log_dir=tmp_path) as engine:
        await create_experiment(engine)
        await engine.reward_batch(
            "shop", build_rewards(await engine.choose_batch("shop", build_requests(50)))
        )
        await engine.freeze("shop", PLAN)
        await engine.choose_batch("shop", build_requests(50))
        assert sum([len(frame) async for frame in await engine.export("shop")]) == 50
        await engine.conclude("shop", "b")
        await engine.next_round("shop", ["c"])
        await engine.conclude("shop", "c")
        await engine.delete("shop")
        await wait_until_async(is_empty)
    used = count_commands(redis_server)
    assert "scan" in used
    assert "keys" not in used
