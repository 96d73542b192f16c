"""A sticky unit that returns after `sticky_seconds` is a new trial."""

import asyncio

import pytest

from bandit.log import read_log
from tests.support.journey import (
    build_requests,
    build_rewards,
    create_experiment,
    get_explore_totals,
    get_time,
    make_leader,
    send_reward,
)

pytestmark = pytest.mark.anyio
SHORT = {"sticky_seconds": 1, "window_seconds": 60}


async def test_returning_units_follow_the_weights_and_reach_a_new_arm(engine):
    await create_experiment(engine, **SHORT)
    await create_experiment(engine, "never", sticky_seconds=None, window_seconds=1)
    first = await engine.choose_batch("shop", build_requests(300))
    kept = await engine.choose_batch("never", build_requests(10))
    await make_leader(engine, "b")
    await engine.add_arm("shop", {"name": "new", "prior": {"alpha": 1000, "beta": 1}})
    await asyncio.sleep(1.05)

    repeated = await engine.choose_batch("shop", build_requests(300))
    assert {decision["reason"] for decision in repeated} == {"sampled"}
    arms = [decision["arm"] for decision in repeated]
    assert arms.count("a") < 10 and arms.count("new") > 100
    assert len({decision["decision_id"] for decision in first + repeated}) == 600
    assert (await get_explore_totals(engine))[0] == 700
    assert await engine.assignment("shop", "u0") == repeated[0] | {"reason": "sticky"}
    assert await engine.choose_batch("never", build_requests(10)) == [
        d | {"reason": "sticky"} for d in kept
    ]


async def test_a_late_reward_counts_for_the_trial_in_which_it_occurred(open_engine, tmp_path):
    async with open_engine(seed=0, log_dir=tmp_path) as engine:
        await create_experiment(engine, arms="abcd", **SHORT)
        first = await engine.choose_batch("shop", build_requests(2))
        during_first = get_time()
        await asyncio.sleep(1.05)
        second = await engine.choose_batch("shop", build_requests(2))

        late = [{"unit_id": "u0", "occurred_at": during_first}, *build_rewards(first[1:])]
        sent = [*late, *late, {"unit_id": "u0"}, *build_rewards(second[1:])]
        statuses = [receipt["status"] for receipt in await engine.reward_batch("shop", sent)]
        assert statuses == ["recorded"] * 2 + ["duplicate"] * 2 + ["recorded"] * 2
        assert await get_explore_totals(engine) == (4, 4)

    logged = read_log(tmp_path).collect().select("event", "decision_id", "arm").rows()
    expected = [(decision["decision_id"], decision["arm"]) for decision in first + second]
    assert logged == [(event, *each) for event in ("decision", "reward") for each in expected]


async def test_a_unit_keeps_only_the_trials_that_can_still_be_rewarded(engine, empty_redis):
    await create_experiment(engine, window_seconds=1, lateness_seconds=0)
    first = await engine.choose("shop", unit_id="u")
    await asyncio.sleep(1.05)
    await engine.choose("shop", unit_id="u")
    (bucket,) = empty_redis.client.keys("*:1:e*")
    assert empty_redis.client.hlen(bucket) == 1
    assert await send_reward(engine, decision_id=first["decision_id"]) == "expired"
