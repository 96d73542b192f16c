"""A personalised policy or a slate, from the freeze to the next round."""

import asyncio
from collections import Counter

import pytest

from bandit.errors import Conflict, InvalidInput
from tests.support.confirm import compute_arm, compute_point
from tests.support.journey import build_rewards, create_experiment

pytestmark = pytest.mark.anyio

PLAN = {"mde": 0.1, "baseline": 0.2}
PERSONALIZED = {
    "arms": "abcd",
    "segments": {"device": ["mobile", "desktop"], "plan": ["free", "paid"]},
    "personalize_by": ["device", "plan"],
    "uniform_share": 1,
}
SLATE = {"arms": "abcde", "slate_size": 2, "uniform_share": 1}
BEST_ARMS = {"mobile": "b", "desktop": "c"}
UNIT_MODES = [{}, {"sticky": False}, {"anonymous": True}]


def build_requests(count, prefix="u", **fields):
    return [
        {
            "unit_id": f"{prefix}{index}",
            "segments": {
                "device": [*BEST_ARMS][index % 2],
                "plan": ["free", "paid"][index // 2 % 2],
            },
            **fields,
        }
        for index in range(count)
    ]


def get_best_arm(request):
    return BEST_ARMS[request["segments"]["device"]]


def get_click_rate(request, item):
    return 0.7 if item["arm"] == get_best_arm(request) else 0.2


async def train_model(engine, get_rate, count=1_000, **reward_fields):
    """Reward each item at `get_rate(request, item)`, and return (request, item) pairs."""
    definition, requests = await engine.show("shop"), build_requests(count, "train")
    omitted = (
        {"unit_id"} if definition.anonymous else set() if definition.segments else {"segments"}
    )
    sent = [{key: each[key] for key in each.keys() - omitted} for each in requests]
    decisions = await engine.choose_batch("shop", sent)
    pairs = [
        (request, item)
        for request, decision in zip(requests, decisions, strict=True)
        for item in decision.get("slate") or [decision]
    ]
    clicked = [pair[1] for rank, pair in enumerate(pairs) if compute_point(rank) < get_rate(*pair)]
    await engine.reward_batch("shop", build_rewards(clicked, **reward_fields))
    return pairs


async def create_personalized(engine, **definition):
    await create_experiment(engine, **PERSONALIZED | definition)
    await train_model(engine, get_click_rate)


async def create_slate(engine, **definition):
    await create_experiment(engine, **SLATE | definition)
    rates = {"e": 0.8, "c": 0.5}
    await train_model(engine, lambda _, item: rates.get(item["arm"], 0.2) / (1 + item["position"]))


async def choose_arms(engine, **fields):
    """Return the arm that each device gets."""
    return {
        device: (await engine.choose("shop", unit_id="x", segments={"device": device}, **fields))[
            "arm"
        ]
        for device in BEST_ARMS
    }


def get_slate(decision):
    return "".join(item["arm"] for item in decision["slate"])


async def test_the_state_shows_which_segments_matter_and_who_wins_where(engine):
    await create_personalized(engine)
    state = await engine.show("shop")
    summary = state.personalization
    assert (state.leader, state.position_bias) == ("policy", None)
    assert (summary.terms[0].segments, summary.terms[0].is_used) == (["device"], True)
    assert {each.segments["device"]: each.arms[0] for each in summary.winners} == BEST_ARMS
    assert min(each.p_best for each in summary.winners) > 0.95
    assert summary.gain == pytest.approx(0.25, abs=0.07)
    assert state.learned_policy.control_mean == pytest.approx(0.2, abs=0.06)


@pytest.mark.parametrize("unit_mode", UNIT_MODES)
async def test_a_three_way_test_serves_and_counts_each_variant(engine, unit_mode):
    await create_personalized(engine, **unit_mode)
    state = await engine.freeze("shop", PLAN | {"weights": {"policy": 2, "a": 1, "b": 1}})
    plan = state.plan.model_dump()
    assert (plan["winner"], list(plan["required_units"])) == ("policy", ["a", "b", "policy"])
    assert [arm.weight for arm in state.arms] == pytest.approx([0.25, 0.5, 0.25, 0], abs=0.01)
    assert {"mobile": "b", "desktop": "c"}.items() <= {
        (entry["segments"]["device"], entry["arms"][0]) for entry in plan["policy"]["mapping"]
    }

    requests = build_requests(200)
    sent = [{"segments": each["segments"]} for each in requests] if state.anonymous else requests
    decisions = await engine.choose_batch("shop", sent)
    for request, decision in zip(requests, decisions, strict=True):
        shown = {"a": "a", "b": "b", "policy": get_best_arm(request)}
        shares = [
            plan["weights"][variant] for variant in shown if shown[variant] == decision["arm"]
        ]
        assert decision["propensity"] == pytest.approx(sum(shares))
        assert state.anonymous or decision["arm"] == shown[compute_arm(plan, request["unit_id"])]
    best = [d for r, d in zip(requests, decisions, strict=True) if d["arm"] == get_best_arm(r)]
    receipts = await engine.reward_batch("shop", build_rewards(best))
    assert {receipt["status"] for receipt in receipts} == {"recorded"}
    report = await engine.report("shop")
    means = {mean.arm: mean.mean for mean in report.means if mean.metric == "conversion"}
    assert (sum(report.units.values()), means["a"], means["policy"]) == (200, 0, 1)
    exported = Counter([arm async for frame in await engine.export("shop") for arm in frame["arm"]])
    assert exported == report.units


async def test_a_sticky_unit_keeps_its_arm_when_its_segment_changes(engine):
    await create_personalized(engine)
    await engine.freeze("shop", PLAN | {"weights": {"policy": 9_000, "a": 1}})
    assert await choose_arms(engine) == {"mobile": "b", "desktop": "b"}
    assert (await engine.peek("x"))["shop"]["arm"] == "b"


async def test_the_policy_ranks_eligible_arms_and_survives_an_outage(engine, empty_redis):
    await create_personalized(engine, sticky=False)
    await engine.freeze("shop", PLAN | {"weights": {"policy": 9_000, "a": 1}})
    arms = await choose_arms(engine, eligible=["a", "c"])
    assert arms["desktop"] == "c" and arms["mobile"] in "ac"
    empty_redis.client.config_set("maxmemory", 1)
    try:
        assert await choose_arms(engine) == BEST_ARMS
    finally:
        empty_redis.client.config_set("maxmemory", 0)


async def test_a_named_arm_is_tested_alone_and_the_policy_can_still_ship(engine):
    await create_personalized(engine)
    plan = (await engine.freeze("shop", PLAN | {"winner": "b"})).plan
    assert (list(plan.weights), plan.policy) == (["a", "b"], None)
    state = await engine.conclude("shop", "policy")
    assert state.history[-1].detail["override"] and list(state.policies) == ["policy"]
    assert await choose_arms(engine) == BEST_ARMS
    await engine.conclude("shop", "a")
    assert await choose_arms(engine) == {"mobile": "a", "desktop": "a"}


async def test_a_policy_that_equals_control_is_tested_only_if_named(engine):
    await create_experiment(engine, **PERSONALIZED | {"control": "d"})
    with pytest.raises(Conflict) as without_data:
        await engine.freeze("shop", PLAN)
    await train_model(engine, lambda _, item: 0.7 if item["arm"] == "d" else 0.2)
    with pytest.raises(Conflict) as with_data:
        await engine.freeze("shop", PLAN)
    assert without_data.value.code == with_data.value.code == "control_leads"
    assert (await engine.show("shop")).leader == "d"
    assert (await engine.freeze("shop", PLAN | {"winner": "policy"})).phase == "confirm"


async def test_a_concluded_policy_is_the_control_of_later_rounds(engine):
    await create_personalized(engine, sticky=False)
    await engine.freeze("shop", PLAN)
    await engine.conclude("shop", "policy")
    state = await engine.next_round("shop", ["e"])
    assert state.control == "policy-1" and {arm.name for arm in state.arms} == {"b", "c", "e"}
    await engine.change_arms("shop", {"add": ["f"]})
    with pytest.raises(Conflict, match="stays active"):
        await engine.change_arms("shop", {"retire": [state.arms[1].name]})
    await engine.pause("shop")
    assert await choose_arms(engine) == BEST_ARMS
    await engine.resume("shop")

    await train_model(engine, lambda _, item: 0.9 if item["arm"] == "e" else 0.3)
    plan = (await engine.freeze("shop", PLAN)).plan.model_dump()
    assert list(plan["weights"]) == ["policy-1", "policy"]
    requests = build_requests(40)
    for request, decision in zip(
        requests, await engine.choose_batch("shop", requests), strict=True
    ):
        is_control = compute_arm(plan, request["unit_id"]) == "policy-1"
        assert decision["arm"] == (get_best_arm(request) if is_control else "e")
    assert (await engine.report("shop")).control == "policy-1"
    assert (await engine.report("shop", 1)).control == "a"

    await engine.conclude("shop", "policy-1")
    state = await engine.next_round("shop", ["g"])
    assert [state.control, *(past.control for past in state.past_rounds)] == [
        "policy-1",
        "a",
        "policy-1",
    ]
    await engine.pause("shop")
    assert await choose_arms(engine) == BEST_ARMS


async def test_a_guardrail_compares_a_new_arm_with_the_control_policy_in_each_cell(engine):
    guardrail = {"name": "error", "role": "guardrail", "goal": "lower", "margin": 0.05}
    await create_experiment(
        engine, **PERSONALIZED, metrics=[{"name": "click"}, guardrail], on_harm="alert"
    )
    await train_model(engine, get_click_rate, metric="click")
    await engine.conclude("shop", "policy")
    await engine.next_round("shop", ["e"])
    await train_model(
        engine, lambda r, item: 0.02 if item["arm"] == get_best_arm(r) else 0.5, metric="error"
    )
    assert "e" in {alarm.arm for alarm in (await engine.show("shop")).alarms}


async def test_auto_freeze_waits_for_the_policy_to_beat_control(engine):
    await create_experiment(engine, **PERSONALIZED, auto_freeze={"after_seconds": 0, "plan": PLAN})
    assert "p_beats_control" in (await engine.show("shop")).auto_freeze_reason
    await train_model(engine, get_click_rate)
    state = await engine.show("shop")
    assert state.auto_freeze_reason == "It is about to fire." or state.plan.winner == "policy"


@pytest.mark.parametrize("is_harmful", [False, True])
async def test_a_policy_that_loses_on_the_primary_metric_must_be_named(engine, is_harmful):
    metrics = [{"name": "order", "role": "primary"}, {"name": "click"}]
    await create_experiment(engine, **PERSONALIZED, metrics=metrics, optimize="click")
    pairs = await train_model(engine, get_click_rate, metric="click")
    ordered = [
        item
        for rank, (request, item) in enumerate(pairs)
        if compute_point(rank, 1)
        < (0.5 if (item["arm"] == get_best_arm(request)) != is_harmful else 0.1)
    ]
    await engine.reward_batch("shop", build_rewards(ordered, metric="order"))
    if is_harmful:
        with pytest.raises(Conflict, match="significantly worse"):
            await engine.freeze("shop", PLAN)
    state = await engine.freeze("shop", PLAN | ({"winner": "policy"} if is_harmful else {}))
    assert state.plan.winner == "policy"


async def test_a_slate_is_tested_by_unit_and_becomes_the_control_slate(engine):
    await create_slate(engine, window_seconds=1, lateness_seconds=60)
    assert (await engine.show("shop")).position_bias == pytest.approx([1, 0.5], abs=0.1)
    with pytest.raises(InvalidInput, match="winner: a slate tests 'policy'"):
        await engine.freeze("shop", PLAN | {"winner": "e"})
    await asyncio.sleep(1.1)  # the baseline needs closed windows
    plan = (await engine.freeze("shop", {"mde": 0.1})).plan.model_dump()
    assert plan["baseline"] == pytest.approx((0.2 + 0.1) / 2, abs=0.04)
    assert plan["policy"]["mapping"] == [{"segments": {}, "arms": ["e", "c"]}]

    requests = [{"unit_id": f"u{index % 20}"} for index in range(60)]
    for request, decision in zip(
        requests, await engine.choose_batch("shop", requests), strict=True
    ):
        assert (
            get_slate(decision)
            == {"a": "ab", "policy": "ec"}[compute_arm(plan, request["unit_id"])]
        )
    assert sum((await engine.report("shop")).units.values()) == 20

    await engine.conclude("shop", "policy")
    assert get_slate(await engine.choose("shop", unit_id="u")) == "ec"
    await engine.conclude("shop", "a")
    assert get_slate(await engine.choose("shop", unit_id="u")) == "ab"
    await engine.conclude("shop", "policy")
    state = await engine.next_round("shop", ["f"])
    assert (state.control, state.control_slate, state.policies) == ("e", ["e", "c"], {})


async def test_an_untried_arm_is_left_out_of_the_frozen_slate(engine):
    await create_slate(engine, arms="abce", slate_size=3)
    await engine.add_arm("shop", {"name": "new"})
    state = await engine.freeze("shop", PLAN)
    assert state.plan.policy.mapping[0].arms in ([*"eca"], [*"ecb"])


async def test_a_slates_regret_per_trial_is_that_of_its_present_draws(engine):
    await create_slate(engine)
    uniform_rate = (0.8 + 0.5 + 3 * 0.2) / 5
    expected = (0.8 - uniform_rate + (0.5 - uniform_rate) / 2) / 2
    assert (await engine.show("shop")).regret_per_trial == pytest.approx(expected, abs=0.04)
    await engine.apply(SLATE | {"name": "shop", "arms": [*"abcde"], "uniform_share": 0})
    assert 0 <= (await engine.show("shop")).regret_per_trial < 0.002


async def test_a_personalized_slate_becomes_a_control_that_apply_cannot_replace(engine):
    definition = PERSONALIZED | {"slate_size": 2}
    await create_personalized(engine, **definition)
    await engine.conclude("shop", "policy")
    state = await engine.next_round("shop", ["e"])
    await engine.pause("shop")
    assert (state.control, await choose_arms(engine)) == ("policy-1", BEST_ARMS)
    assert "".join(state.control_slate) == get_slate(
        await engine.choose("shop", unit_id="no-segments")
    )
    changed = {"name": "shop", "arms": [*"abcde"], "control_slate": [state.arms[0].name, "e"]}
    with pytest.raises(Conflict, match="not a fixed list"):
        await engine.apply(definition | changed)


async def test_a_concluded_control_slate_stays_the_control_slate(engine):
    await create_experiment(engine, **SLATE, control_slate=["d", "b"])
    await engine.conclude("shop", "d")
    assert (await engine.next_round("shop", ["f"])).control_slate == ["d", "b"]


@pytest.mark.parametrize(
    ("definition", "field"),
    [
        (SLATE | {"plan": PLAN}, "plan.winner"),
        (PERSONALIZED | {"plan": PLAN | {"winner": "policy"}}, "plan.winner"),
        (PERSONALIZED | {"arms": ["a", "policy-1"]}, "arms"),
    ],
)
async def test_a_definition_cannot_name_a_policy_before_it_is_learned(engine, definition, field):
    with pytest.raises(InvalidInput) as raised:
        await create_experiment(engine, **definition)
    assert raised.value.field == field
