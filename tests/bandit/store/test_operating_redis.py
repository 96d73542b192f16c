import asyncio
import signal

import pytest

from bandit.engine import Engine
from bandit.errors import Conflict, InvalidInput, Unavailable
from bandit.store import keys
from bandit.store.redis.connection import check_server
from tests.support.journey import (
    PLAN,
    build_requests,
    create_experiment,
    get_confirm_totals,
    get_explore_totals,
    wait_until_async,
)

pytestmark = pytest.mark.anyio


@pytest.fixture
async def engine(redis_server):
    async with Engine.open(redis_server.url, deadline_seconds=20) as opened:
        yield opened


async def test_without_redis_each_phase_gives_its_best_answer(engine, redis_server):
    await create_experiment(engine, "exploring", control="b")
    await create_experiment(engine, "testing", plan=PLAN)
    await create_experiment(engine, "over")
    await engine.conclude("over", "b")
    hashed = [
        decision["arm"] for decision in await engine.choose_batch("testing", build_requests(20))
    ]
    redis_server.kill()
    for name, arms in (("exploring", ["b"] * 20), ("testing", hashed), ("over", ["b"] * 20)):
        decisions = await engine.choose_batch(name, build_requests(20))
        assert [decision["arm"] for decision in decisions] == arms
        assert {(d["reason"], d["decision_id"]) for d in decisions} == {("degraded", None)}
    with pytest.raises(Unavailable):
        await engine.reward("testing", unit_id="u0")
    with pytest.raises(Unavailable):
        await engine.choose("never-seen", unit_id="u0")


async def test_a_hung_redis_does_not_enrol_those_it_kept_waiting(engine, redis_server, monkeypatch):
    # Only the deadline of the request can end the wait.
    monkeypatch.setattr("bandit.store.redis.connection.TIMEOUT_SECONDS", 3600)
    await create_experiment(engine, plan=PLAN)
    await engine.choose("shop", unit_id="before")
    async with Engine.open(redis_server.url) as short_deadline:
        await short_deadline.show("shop")
        redis_server.process.send_signal(signal.SIGSTOP)
        async with asyncio.timeout(60):
            decisions = await short_deadline.choose_batch("shop", build_requests(5))
        redis_server.process.send_signal(signal.SIGCONT)
    assert {decision["reason"] for decision in decisions} == {"degraded"}
    assert await get_confirm_totals(engine) == (1, 0)


@pytest.mark.parametrize("setting", ["maxmemory", "min-replicas-to-write"])
@pytest.mark.parametrize("plan", [None, PLAN])
async def test_a_redis_that_refuses_writes_keeps_arms(engine, redis_server, setting, plan):
    await create_experiment(engine, plan=plan)
    stored = await engine.choose("shop", unit_id="u0")
    redis_server.client.config_set(setting, 1)
    returning, new = await engine.choose_batch("shop", build_requests(2))
    assert (returning, new["reason"]) == (stored | {"reason": "sticky"}, "degraded")
    with pytest.raises(Unavailable):
        await engine.reward("shop", unit_id="u0")
    redis_server.client.config_set(setting, 0)
    redis_server.client.script_flush()
    await engine.reward("shop", unit_id="u0")
    assert await (get_confirm_totals if plan else get_explore_totals)(engine) == (1, 1)


async def test_delete_gives_back_every_key_even_on_a_full_redis(engine, redis_server):
    await create_experiment(engine)
    for step in (lambda: engine.freeze("shop", PLAN), lambda: engine.conclude("shop", "a")):
        await engine.choose_batch(
            "shop", [unit | {"request_id": "r"} for unit in build_requests(200)]
        )
        await engine.reward_batch("shop", build_requests(50))
        await step()
    redis_server.client.config_set("maxmemory", 1)
    await engine.delete("shop")

    async def is_empty():
        return not redis_server.client.keys("*{*")  # the keys of an experiment have a hash tag

    await wait_until_async(is_empty)


async def test_per_request_decisions_leave_redis_when_they_expire(engine, redis_server):
    await create_experiment(engine, sticky=False, window_seconds=1, lateness_seconds=0)
    definition_keys = set(redis_server.client.keys())
    await engine.choose_batch("shop", build_requests(1000))

    async def has_only_counts():
        added_keys = set(redis_server.client.keys("*{*")) - definition_keys
        suffixes = {key.rpartition(b":")[2] for key in added_keys}
        return suffixes == {b"counts", b"tally", b"changed", b"outbox"}

    await wait_until_async(has_only_counts)
    assert await get_explore_totals(engine) == (1000, 0)


async def test_concurrent_requests_share_calls_however_many_experiments_exist(engine, redis_server):
    for number in range(30):
        await create_experiment(engine, f"other-{number}")
    await create_experiment(engine)
    redis_server.client.config_resetstat()
    await asyncio.gather(*(engine.choose("shop", **unit) for unit in build_requests(200)))
    calls = redis_server.client.info("commandstats")
    assert calls["cmdstat_evalsha"]["calls"] < 20
    assert "cmdstat_keys" not in calls


async def test_a_record_in_a_newer_format_is_refused(engine, redis_server):
    await create_experiment(engine)
    record = redis_server.client.hget(keys.get_state_key("shop"), "record")
    newer = {"version": "next", "record": record.replace(b'"format":', b'"format":99')}
    redis_server.client.hset(keys.get_state_key("shop"), mapping=newer)
    with pytest.raises(Conflict, match="upgrade"):
        await engine.choose("shop", unit_id="u")


async def test_a_redis_that_would_evict_is_refused(redis_server):
    redis_server.client.config_set("maxmemory-policy", "allkeys-lru")
    with pytest.raises(InvalidInput, match="noeviction"):
        await check_server(redis_server.url)


async def test_counts_are_a_hash_table_under_the_recommended_settings(engine, redis_server):
    redis_server.client.config_set("hash-max-listpack-entries", 2048)
    redis_server.client.config_set("hash-max-listpack-value", 512)
    await create_experiment(engine)
    await engine.choose_batch("shop", build_requests(100))
    await engine.choose("shop", unit_id="first of the second cohort")
    (key,) = redis_server.client.keys("*:counts")
    assert redis_server.client.object("encoding", key) == b"hashtable"
    assert await get_explore_totals(engine) == (101, 0)
