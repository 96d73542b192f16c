import asyncio
from collections import Counter

import pytest
from scipy.stats import chisquare

from bandit.engine import Engine
from bandit.errors import InvalidInput, NotFound
from tests.support.journey import (
    PLAN,
    build_requests,
    build_rewards,
    create_experiment,
    get_explore_totals,
    make_leader,
    wait_until_async,
)

pytestmark = pytest.mark.anyio


async def test_a_decision_carries_its_arms_payload_and_propensity(engine):
    payloads = {"a": None, "b": {"model": "tt-7", "layers": [1, 2.5, None]}}
    await create_experiment(engine, arms=["a", {"name": "b", "payload": payloads["b"]}])
    decisions = await engine.choose_batch("shop", build_requests(30))
    assert {decision["arm"] for decision in decisions} == {"a", "b"}
    assert len({decision["decision_id"] for decision in decisions}) == 30
    for decision in decisions:
        assert decision == {
            "decision_id": decision["decision_id"],
            "arm": decision["arm"],
            "payload": payloads[decision["arm"]],
            "propensity": pytest.approx(0.5, abs=1e-3),
            "phase": "explore",
            "recorded": True,
            "reason": "sampled",
        }


async def test_a_unit_seen_50_times_by_two_workers_is_one_unit(engine, open_engine):
    await create_experiment(engine, arms="abcdefgh")
    async with open_engine(seed=1) as other:
        calls = [worker.choose("shop", unit_id="u") for worker in (engine, other) * 25]
        decisions = await asyncio.gather(*calls)
    assert Counter(decision["reason"] for decision in decisions) == {"sampled": 1, "sticky": 49}
    assert len({(d["arm"], d["decision_id"], d["propensity"]) for d in decisions}) == 1
    assert await get_explore_totals(engine) == (1, 0)


async def test_new_weights_a_restart_and_a_second_experiment_move_no_unit(engine, open_engine):
    await create_experiment(engine)
    first = await engine.choose_batch("shop", build_requests(40))
    await make_leader(engine, "b")
    await create_experiment(engine, "other")
    await engine.choose_batch("other", build_requests(40))
    assert (await engine.show("shop")).arms[1].weight > 0.9
    async with open_engine(seed=1) as restarted:
        repeated = await restarted.choose_batch("shop", build_requests(40))
    assert repeated == [decision | {"reason": "sticky"} for decision in first]


async def test_an_integer_id_means_its_digits(engine):
    await create_experiment(engine)
    first = await engine.choose("shop", unit_id=2**70)
    assert await engine.choose("shop", unit_id=str(2**70)) == first | {"reason": "sticky"}
    assert await engine.reward("shop", unit_id=2**70) == {"status": "recorded"}


async def test_ids_are_opaque_text(engine):
    await create_experiment(engine)
    ids = ["7", "07", "7 ", "U", "u", "é", "e\u0301", "用户", "😀", "a\0b", "a", "{x}*", "x" * 512]
    await engine.choose_batch("shop", [{"unit_id": each} for each in ids * 2])
    assert await get_explore_totals(engine) == (len(ids), 0)


async def test_without_sticky_each_request_is_a_trial(engine):
    await create_experiment(engine, sticky=False)
    decisions = await engine.choose_batch("shop", [{"unit_id": "u"}] * 300)
    assert {decision["arm"] for decision in decisions} == {"a", "b"}
    assert len({decision["decision_id"] for decision in decisions}) == 300
    await engine.reward_batch("shop", build_rewards(decisions[::2] * 2))
    assert await get_explore_totals(engine) == (300, 150)


async def test_each_anonymous_decision_is_its_own_unit(engine):
    await create_experiment(engine, anonymous=True)
    decisions = await engine.choose_batch("shop", [{}] * 20)
    await engine.reward_batch("shop", build_rewards(decisions[:5] * 2))
    assert await get_explore_totals(engine) == (20, 5)
    with pytest.raises(InvalidInput, match="unit_id"):
        await engine.choose("shop", unit_id="u")


@pytest.mark.parametrize("sticky", [True, False])
async def test_unit_id_is_required_in_every_phase(engine, sticky):
    async def is_rejected():
        (result,) = await engine.choose_batch("shop", [{}])
        return isinstance(result, InvalidInput) and result.field == "unit_id"

    await create_experiment(engine, sticky=sticky)
    assert await is_rejected()
    await engine.freeze("shop", {"mde": 0.1, "baseline": 0.2, "variance": 0.2, "winner": "b"})
    assert await is_rejected()
    await engine.conclude("shop", "a")
    assert await is_rejected()


@pytest.mark.parametrize(
    ("definition", "identity"),
    [({}, {"unit_id": "u"}), ({"sticky": False}, {"unit_id": "u"}), ({"anonymous": True}, {})],
)
async def test_a_repeated_request_id_returns_the_same_decision(
    engine, open_engine, definition, identity
):
    await create_experiment(engine, arms="abcdefgh", **definition)
    async with open_engine(seed=1) as other:
        calls = [
            worker.choose("shop", request_id="r", **identity) for worker in (engine, other) * 5
        ]
        first, *repeats = await asyncio.gather(*calls)
    assert repeats == [first] * 9
    assert await get_explore_totals(engine) == (1, 0)


async def test_units_that_share_a_request_id_do_not_share_a_decision(engine):
    await create_experiment(engine, sticky=False)
    pairs = [("1", "23"), ("12", "3"), ("2", "23")]
    await engine.choose_batch("shop", [{"unit_id": u, "request_id": r} for u, r in pairs])
    assert await get_explore_totals(engine) == (3, 0)


async def test_a_request_id_is_kept_for_at_most_twenty_minutes(engine, empty_redis):
    await create_experiment(engine)
    await engine.choose("shop", unit_id="u", request_id="r")
    ttls = [empty_redis.client.ttl(key) for key in empty_redis.client.scan_iter()]
    assert 1170 < max(ttls) <= 1200


async def test_looking_up_an_assignment_records_nothing(engine):
    await create_experiment(engine)
    with pytest.raises(NotFound):
        await engine.assignment("shop", "u")
    assert await get_explore_totals(engine) == (0, 0)
    decision = await engine.choose("shop", unit_id="u")
    assert decision["reason"] == "sampled"
    assert await engine.assignment("shop", "u") == decision | {"reason": "sticky"}
    assert await get_explore_totals(engine) == (1, 0)


async def test_forcing_an_arm_records_nothing(engine):
    await create_experiment(engine, overrides={"qa": "b"})
    assert await engine.choose("shop", unit_id="qa") == {
        "decision_id": None,
        "arm": "b",
        "payload": None,
        "propensity": None,
        "phase": "explore",
        "recorded": False,
        "reason": "forced",
    }
    assert await engine.reward("shop", unit_id="qa") == {"status": "ignored"}
    assert await get_explore_totals(engine) == (0, 0)


async def test_a_bad_item_fails_alone_and_results_keep_their_order(engine):
    await create_experiment(engine, segments={"device": ["mobile"]})
    invalid = {
        "unit_id": {"unit_id": 1.5},
        "colour": {"unit_id": "x", "colour": "red"},
        "segments": {"unit_id": "x", "segments": {"country": "fr"}},
        "segments.device": {"unit_id": "x", "segments": {"device": ["mobile"]}},
        "covariates": {"unit_id": "x", "covariates": {"age": 3}},
        "context": {"unit_id": "x", "context": "x" * 70_000},
        None: "not an object",
    }
    mixed = [
        item
        for pair in zip(build_requests(len(invalid)), invalid.values(), strict=True)
        for item in pair
    ]
    results, other_result = await asyncio.gather(
        engine.choose_batch("shop", mixed), engine.choose("shop", unit_id="bystander")
    )
    assert [error.field for error in results[1::2]] == list(invalid)
    for number, decision in enumerate(results[::2]):
        assert await engine.assignment("shop", f"u{number}") == decision | {"reason": "sticky"}
    assert other_result["recorded"]
    assert await get_explore_totals(engine) == (len(invalid) + 1, 0)


async def test_a_batch_holds_from_none_to_a_thousand_requests_in_order(engine):
    await create_experiment(engine)
    assert await engine.choose_batch("shop", []) == []
    forwards = await engine.choose_batch("shop", build_requests(1000))
    backwards = await engine.choose_batch("shop", build_requests(1000)[::-1])
    assert build_rewards(forwards) == build_rewards(backwards[::-1])
    with pytest.raises(InvalidInput, match="1,000"):
        await engine.choose_batch("shop", build_requests(1001, "more"))
    assert await get_explore_totals(engine) == (1000, 0)


async def test_a_cancelled_caller_does_not_fail_the_others(engine):
    await create_experiment(engine)
    callers = [asyncio.create_task(engine.choose("shop", **unit)) for unit in build_requests(10)]
    await asyncio.sleep(0)
    callers[0].cancel()
    assert all(decision["recorded"] for decision in await asyncio.gather(*callers[1:]))


async def test_propensities_match_observed_frequencies(engine):
    priors = {"a": (10, 90), "b": (12, 88), "c": (15, 85)}
    arms = [{"name": n, "prior": {"alpha": a, "beta": b}} for n, (a, b) in priors.items()]
    await create_experiment(engine, arms=arms, anonymous=True)
    counts, stated = Counter(), {}
    batches = await asyncio.gather(*(engine.choose_batch("shop", [{}] * 1000) for _ in range(4)))
    for decision in (decision for batch in batches for decision in batch):
        counts[decision["arm"]] += 1
        stated.setdefault(decision["arm"], []).append(decision["propensity"])
    # However the table changes, an arm's inverse propensities are expected to sum to all draws.
    for arm, propensities in stated.items():
        spread = sum((1 - p) / p**2 for p in propensities) ** 0.5
        assert sum(1 / p for p in propensities) == pytest.approx(4000, abs=4.5 * spread), arm
    assert chisquare(list(counts.values())).pvalue < 1e-6


async def test_weights_sum_to_one_and_keep_the_uniform_share(engine):
    await create_experiment(engine, arms="abcd", uniform_share=0.2)
    await make_leader(engine, "c")
    state = await engine.show("shop")
    assert [arm.weight for arm in state.arms] == pytest.approx([0.05, 0.05, 0.85, 0.05], abs=1e-3)
    assert sum(arm.weight for arm in state.arms) == pytest.approx(1)
    assert state.regret == pytest.approx(
        sum(a.trials for a in state.arms if a.name != "c"), rel=0.2
    )


async def test_rewards_reach_another_workers_draws(engine, open_engine):
    await create_experiment(engine)
    async with open_engine(seed=1) as other:
        assert (await other.choose("shop", unit_id="first"))["propensity"] == pytest.approx(0.5)
        await make_leader(engine, "b")
        new_requests = iter(build_requests(1000))

        async def get_b_propensity():
            decision = await other.choose("shop", **next(new_requests))
            return decision["arm"] == "b" and decision["propensity"]

        await asyncio.sleep(1)
        assert await wait_until_async(get_b_propensity) > 0.99


async def test_a_per_request_decision_takes_no_memory_until_it_is_rewarded(engine, empty_redis):
    await create_experiment(engine, sticky=False)
    decisions = await engine.choose_batch("shop", build_requests(1000))
    assert not empty_redis.client.keys("*:1:b*")
    await engine.reward_batch("shop", build_rewards(decisions[:3]))
    assert [empty_redis.client.hlen(key) for key in empty_redis.client.keys("*:1:b*")] == [3]


async def test_a_request_id_survives_the_rotation_of_its_hash(engine, empty_redis):
    await create_experiment(engine, sticky=False)
    first = await engine.choose("shop", unit_id="u", request_id="r")
    (key,) = empty_redis.client.keys("*:1:r*")
    empty_redis.client.expire(key, 599)
    for start in range(0, 100_000, 1000):
        await engine.choose_batch(
            "shop", [{"unit_id": 1, "request_id": start + n} for n in range(1000)]
        )
        if empty_redis.client.exists(key + b"p"):
            break
    assert 500 < empty_redis.client.ttl(key + b"p") < 600 < empty_redis.client.ttl(key)
    assert await engine.choose("shop", unit_id="u", request_id="r") == first


async def test_a_traffic_range_takes_whole_clusters(engine):
    await create_experiment(engine, traffic=[0, 0.5], plan=PLAN)
    requests = [unit | {"cluster_id": n % 40} for n, unit in enumerate(build_requests(400))]
    responses = {}
    for request, decision in zip(
        requests, await engine.choose_batch("shop", requests), strict=True
    ):
        responses.setdefault(request["cluster_id"], set()).add(
            (decision["arm"], decision["reason"])
        )
    assert {len(each) for each in responses.values()} == {1}
    assert set.union(*responses.values()) == {("a", "excluded"), ("a", "split"), ("b", "split")}


async def test_an_undeclared_segment_value_is_served_and_reported_as_other(engine):
    segments = {"country": ["DE"], "tenure": {"boundaries": [7, 30]}}
    await create_experiment(engine, segments=segments, plan=PLAN)
    values = [{"country": "FR", "tenure": 6.5}, {"country": "DE", "tenure": 30}]
    requests = [
        unit | {"segments": each} for unit, each in zip(build_requests(2), values, strict=True)
    ]
    assert all(decision["recorded"] for decision in await engine.choose_batch("shop", requests))
    (frame,) = [frame async for frame in await engine.export("shop")]
    rows = frame.sort("unit_id").select("segment:country", "segment:tenure").rows()
    assert rows == [("(other)", "<7"), ("DE", ">=30")]


async def test_a_request_that_rules_out_a_tested_arm_counts_for_no_arm(engine):
    await create_experiment(engine, sticky=False, plan=PLAN)
    await engine.reward_batch(
        "shop", build_rewards(await engine.choose_batch("shop", build_requests(100)))
    )
    limited = await engine.choose_batch(
        "shop", [unit | {"eligible": ["a"]} for unit in build_requests(100)]
    )
    assert {(d["arm"], d["reason"], d["recorded"]) for d in limited} == {("a", "ineligible", False)}
    means = (await engine.report("shop")).means
    assert [mean.mean for mean in means if mean.metric == "conversion"] == [1, 1]


async def test_without_redis_a_closed_test_gives_everyone_control(redis_server):
    async with Engine.open(redis_server.url, deadline_seconds=20) as engine:
        await create_experiment(engine, plan=PLAN | {"min_duration_seconds": 0})
        await engine.choose_batch("shop", build_requests(1000))
        redis_server.kill()
        decisions = await engine.choose_batch("shop", build_requests(50, "new"))
    assert {(each["arm"], each["reason"]) for each in decisions} == {("a", "degraded")}
