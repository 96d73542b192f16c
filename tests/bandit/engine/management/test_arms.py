"""Adding and retiring arms, eligibility, fading evidence, and freezing unattended."""

import asyncio
from collections import Counter

import pytest

from bandit.engine.background.auto_freeze import AutoFreezeJob
from bandit.errors import Conflict
from tests.support.journey import wait_until_async

pytestmark = pytest.mark.anyio

RULE = {"p_best": 0.95, "after_seconds": 0, "plan": {"mde": 0.01, "baseline": 0.1}}


async def create_experiment(engine, arms="abc", **fields):
    await engine.create({"name": "x", "arms": list(arms), **fields})


async def choose_arms(engine, units, **request):
    return await engine.choose_batch("x", [{"unit_id": unit, **request} for unit in units])


async def reward_only_arm(engine, arm, units, **request):
    """Serve these units. Only those who get `arm` convert."""
    decisions = await choose_arms(engine, units, **request)
    rewarded = [{"decision_id": each["decision_id"]} for each in decisions if each["arm"] == arm]
    await engine.reward_batch("x", rewarded)
    return decisions


async def get_arms(engine):
    return {arm.name: arm for arm in (await engine.show("x")).arms}


async def test_a_new_arm_is_explored_and_the_others_keep_what_they_learned(replicas):
    one, two = replicas
    await create_experiment(one, "ab")
    decisions = await choose_arms(two, range(1000))
    await two.reward_batch("x", [{"decision_id": each["decision_id"]} for each in decisions[::10]])
    before = await get_arms(one)
    await one.add_arm("x", {"name": "new", "payload": {"model": 3}})
    after = await get_arms(one)
    for arm in "ab":
        assert after[arm].alpha == pytest.approx(before[arm].alpha)
        assert after[arm].beta == pytest.approx(before[arm].beta)
    served = [each["payload"] for each in await choose_arms(two, range(1000, 1200))]
    assert 20 < served.count({"model": 3}) < 140


@pytest.mark.parametrize("request_", [{}, {"request_id": "r"}, {"eligible": ["a", "b", "c"]}])
async def test_a_retired_arms_units_move_and_its_late_rewards_do_no_harm(replicas, request_):
    one, two = replicas
    await create_experiment(one, overrides={"qa": "b"})
    before = await choose_arms(two, range(300), **request_)
    await one.set_active("x", "b", False)
    after = await choose_arms(two, [*range(300), "qa"], **request_)
    assert {each["arm"] for each in after} == {"a", "c"}
    for old, new in zip(before, after, strict=False):
        assert (old["decision_id"] == new["decision_id"]) == (old["arm"] != "b")
    late = [{"decision_id": each["decision_id"]} for each in before if each["arm"] == "b"]
    assert {each["status"] for each in await two.reward_batch("x", late)} == {"expired"}
    assert [arm.successes for arm in (await get_arms(one)).values()] == [0, 0, 0]


async def test_a_restored_arm_resumes_with_its_evidence(replicas):
    one, two = replicas
    await create_experiment(one)
    await reward_only_arm(two, "b", range(300))
    before = await get_arms(one)
    assert (await one.set_active("x", "b", False)).arms[1].p_best == 0
    await one.set_active("x", "b", True)
    assert await get_arms(two) == before


async def test_weights_sum_to_one_and_respect_the_floor_among_active_arms(replicas):
    await create_experiment(replicas[0], "abcde", uniform_share=0.2)
    await reward_only_arm(replicas[0], "b", range(500))
    state = await replicas[0].set_active("x", "e", False)
    assert [arm.weight for arm in state.arms] == pytest.approx(
        [0.05, 0.85, 0.05, 0.05, 0], abs=1e-4
    )


@pytest.mark.parametrize(
    ("eligible", "arm", "propensity"),
    [([], None, None), (["gone"], None, None), (["c"], "c", 1), (["c", "c", "gone"], "c", 1)],
)
async def test_empty_and_one_arm_sets_are_handled(replicas, eligible, arm, propensity):
    await create_experiment(replicas[0])
    (decision,) = await choose_arms(replicas[0], [1], eligible=eligible)
    assert (decision["arm"], decision["propensity"]) == (arm, propensity)
    assert sum(each.trials for each in (await get_arms(replicas[0])).values()) == bool(arm)


async def test_an_ineligible_leader_leaves_the_rest_to_compete(replicas):
    await create_experiment(replicas[0])
    await reward_only_arm(replicas[0], "b", range(300))
    assert (await get_arms(replicas[0]))["b"].p_best > 0.999
    decisions = await choose_arms(replicas[0], range(300, 700), eligible=["a", "c"])
    served = Counter(each["arm"] for each in decisions)
    assert served.keys() == {"a", "c"}
    assert min(served.values()) > 100


async def test_thousands_of_distinct_sets_take_no_more_memory_than_the_pairs(
    replicas, redis_server
):
    arms = [f"arm-{number}" for number in range(12)]
    await create_experiment(replicas[0], arms)
    sets = [[arm for n, arm in enumerate(arms) if bits >> n & 1] for bits in range(1, 4001)]
    for start in range(0, 4000, 1000):
        requests = [{"unit_id": n, "eligible": sets[n]} for n in range(start, start + 1000)]
        decisions = await replicas[0].choose_batch("x", requests)
        assert all(d["arm"] in r["eligible"] for d, r in zip(decisions, requests, strict=True))
    (counts,) = redis_server.client.scan_iter("*:counts")
    assert redis_server.client.hlen(counts) <= 12 * 12 + 50 * 12  # pairs, and cohorts' totals


@pytest.mark.parametrize("request_", [{}, {"eligible": ["a", "b"]}], ids=["plain", "eligible"])
async def test_evidence_halves_in_a_half_life(replicas, request_):
    async def read_evidence():
        sent_at = asyncio.get_running_loop().time()
        alpha = (await get_arms(replicas[1]))["b"].alpha
        return sent_at, alpha - 1, asyncio.get_running_loop().time()

    await create_experiment(replicas[0], "ab", half_life_seconds=5)
    await reward_only_arm(replicas[0], "b", range(1000), **request_)
    sent_at, first, received_at = await read_evidence()
    await asyncio.sleep(0.5)
    second_sent_at, second, second_received_at = await read_evidence()
    max_ratio, min_ratio = (
        2 ** ((received_at - second_sent_at) / 5),
        2 ** ((sent_at - second_received_at) / 5),
    )
    assert 0.99 * min_ratio < second / first < 1.01 * max_ratio


async def test_faded_cohorts_release_their_memory_and_keep_the_totals(
    replicas, redis_server, monkeypatch
):
    one, two = replicas
    await create_experiment(one, "ab", half_life_seconds=1, uniform_share=1)
    first = await choose_arms(one, range(100))
    for start in range(100, 1000, 100):
        await choose_arms(two, range(start, start + 100), eligible=["a", "b"])
    (counts,) = redis_server.client.scan_iter("*:counts")
    monkeypatch.setattr("bandit.policy.HALF_LIVES_KEPT", 0.1)

    async def is_folded():
        await one.show("x")
        return redis_server.client.hlen(counts) <= 6 + 4  # the open cohort's cells, and the totals

    await wait_until_async(is_folded)
    await two.reward_batch("x", [{"decision_id": each["decision_id"]} for each in first])
    for engine in replicas:
        arms = (await get_arms(engine)).values()
        assert (sum(a.trials for a in arms), sum(a.successes for a in arms)) == (1000, 100)


async def test_auto_freeze_fires_once_however_many_replicas_watch(replicas):
    one, two = replicas
    await create_experiment(one)
    await reward_only_arm(one, "b", range(300))
    await one.change("x", {"auto_freeze": RULE})

    await asyncio.gather(*(AutoFreezeJob(None).run(each._cache("x")) for each in replicas * 5))
    state = await one.show("x")
    freezes = [step.detail for step in state.history if step.step == "freeze"]
    assert freezes == [{"winner": "b", "automatic": True}]
    assert state.auto_freeze_reason is None
    with pytest.raises(Conflict):
        await two.add_arm("x", "late")


async def test_auto_freeze_needs_nobody_to_ask(replicas):
    await create_experiment(replicas[0], auto_freeze=RULE)
    await reward_only_arm(replicas[0], "c", range(300))

    async def is_frozen():
        (decision,) = await choose_arms(replicas[1], [0])
        return decision["phase"] == "confirm"

    await wait_until_async(is_frozen)
    assert (await replicas[1].show("x")).plan.winner == "c"


@pytest.mark.parametrize(
    ("leader", "rule", "paused", "reason"),
    [
        ("a", RULE, False, "control_leads"),
        (None, RULE, False, "below 0.95"),
        ("b", RULE, True, "paused"),
        ("b", RULE | {"after_seconds": 3600}, False, "cannot fire before"),
        ("b", RULE | {"plan": {"mde": 0.01}}, False, "baseline"),
        ("b", RULE | {"plan": RULE["plan"] | {"winner": "typo"}}, False, "typo"),
    ],
)
async def test_auto_freeze_says_why_it_cannot_fire(replicas, leader, rule, paused, reason):
    one, two = replicas
    await create_experiment(one)
    if leader:
        await reward_only_arm(one, leader, range(300))
    if paused:
        await one.pause("x")
    await one.change("x", {"auto_freeze": rule})
    await AutoFreezeJob(None).run(two._cache("x"))
    state = await two.show("x")
    assert state.phase == "explore"
    assert reason in state.auto_freeze_reason
