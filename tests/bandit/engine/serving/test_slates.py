from collections import Counter

import pytest

from tests.support.journey import (
    build_requests,
    build_rewards,
    create_experiment,
    get_explore_totals,
)

pytestmark = pytest.mark.anyio


def get_arms(decision):
    return [item["arm"] for item in decision["slate"]]


async def test_a_slate_has_distinct_arms_that_are_rewarded_separately(engine):
    await create_experiment(engine, arms="abcde", slate_size=3)
    decisions = await engine.choose_batch("shop", build_requests(100))
    for decision in decisions:
        assert [item["position"] for item in decision["slate"]] == [0, 1, 2]
        assert len(set(get_arms(decision))) == 3
        assert decision["slate"][0].items() <= (decision | {"position": 0}).items()
    clicked = [decision["slate"][2] for decision in decisions]
    await engine.reward_batch("shop", build_rewards(clicked) * 2)
    assert await get_explore_totals(engine) == (300, 100)
    successes = {arm.name: arm.successes for arm in (await engine.show("shop")).arms}
    assert Counter(successes) == Counter(item["arm"] for item in clicked)


async def test_a_repeated_request_gets_the_same_slate(engine):
    await create_experiment(engine, arms="abcde", slate_size=3)
    first, second = [await engine.choose("shop", unit_id="u", request_id="r") for _ in range(2)]
    assert first == second
    assert await get_explore_totals(engine) == (3, 0)


async def test_too_few_eligible_arms_shorten_the_slate(engine):
    await create_experiment(engine, arms="abcde", slate_size=3)
    assert sorted(get_arms(await engine.choose("shop", unit_id="u", eligible=["e", "b"]))) == [
        *"be"
    ]
    empty = await engine.choose("shop", unit_id="u", eligible=[])
    assert (empty["arm"], empty["slate"]) == (None, [])


async def test_a_list_of_only_retired_or_dropped_arms_gives_an_empty_slate(engine):
    async def assert_empty_slate():
        decision = await engine.choose("shop", unit_id="u", eligible=["e"])
        assert (decision["arm"], decision["slate"], decision["reason"]) == (None, [], "ineligible")

    await create_experiment(engine, arms="abcde", slate_size=3)
    await engine.set_active("shop", "e", False)
    await assert_empty_slate()
    assert get_arms(await engine.choose("shop", unit_id="u", eligible=["e", "d"])) == ["d"]
    await engine.freeze("shop", {"mde": 0.1, "baseline": 0.2, "winner": "policy"})
    await assert_empty_slate()
    await engine.conclude("shop", "policy")
    await assert_empty_slate()
    await engine.next_round("shop", ["f"])
    await assert_empty_slate()
    await engine.pause("shop")
    await assert_empty_slate()


async def test_a_paused_or_degraded_answer_is_a_full_list(engine, empty_redis):
    await create_experiment(engine, arms="abcde", slate_size=3, control_slate=["d", "b", "a"])
    empty_redis.client.config_set("maxmemory", 1)
    try:
        degraded = await engine.choose("shop", unit_id="u")
    finally:
        empty_redis.client.config_set("maxmemory", 0)
    assert (degraded["reason"], get_arms(degraded)) == ("degraded", [*"dba"])
    await engine.pause("shop")
    assert get_arms(await engine.choose("shop", unit_id="u")) == [*"dba"]
    assert get_arms(await engine.choose("shop", unit_id="u", eligible=[*"ceab"])) == [*"bac"]
