import asyncio
import random

import numpy as np
import pytest

from bandit.errors import Conflict
from tests.support.journey import build_requests, create_experiment, wait_until_async

pytestmark = pytest.mark.anyio
CLICK = {"name": "click"}
LATENCY = {"name": "latency", "kind": "mean", "role": "guardrail", "goal": "lower"}
REVENUE = {"name": "revenue", "kind": "sum", "role": "primary"}


async def serve_units(engine, count, draw_outcomes, prefix="u", **request):
    """`draw_outcomes(arm)` gives a unit's value of each metric. Return the arms and values."""
    decisions = await engine.choose_batch(
        "shop", [unit | request for unit in build_requests(count, prefix)]
    )
    outcomes = [(each["arm"], draw_outcomes(each["arm"])) for each in decisions]
    events = [
        {"decision_id": decision["decision_id"], "metric": metric, "value": value, "event_id": "e"}
        for decision, (_, values) in zip(decisions, outcomes, strict=True)
        for metric, value in values.items()
    ]
    for start in range(0, len(events), 1000):
        await engine.reward_batch("shop", events[start : start + 1000])
    return outcomes


@pytest.mark.parametrize(
    "bound", [{"margin": 10}, {"limit": 100}, {"limit": 500, "percentile": 90}]
)
async def test_a_slow_arm_is_suspended_until_an_operator_restores_it(engine, bound):
    await create_experiment(engine, arms="abc", metrics=[CLICK, LATENCY | bound])
    rng = random.Random(0)
    await serve_units(
        engine, 600, lambda arm: {"latency": rng.gauss(2000 if arm == "b" else 50, 5)}
    )

    async def get_suspended():
        return [arm.name for arm in (await engine.show("shop")).arms if arm.suspended]

    assert await wait_until_async(get_suspended) == ["b"]
    assert "b" not in {
        each["arm"] for each in await engine.choose_batch("shop", build_requests(600))
    }
    state = await engine.set_active("shop", "b", True)
    assert [(alarm.code, alarm.arm, alarm.metric) for alarm in state.alarms] == [
        ("harm", "b", "latency")
    ]
    await asyncio.sleep(0.7)  # the job runs again after a step
    assert not await get_suspended()


@pytest.mark.parametrize(("on_harm", "slow_arm"), [("alert", "b"), ("stop", "a")])
async def test_an_alert_or_a_slow_control_suspends_nothing(engine, on_harm, slow_arm):
    await create_experiment(engine, metrics=[CLICK, LATENCY | {"limit": 100}], on_harm=on_harm)
    await serve_units(engine, 400, lambda arm: {"latency": 2000 if arm == slow_arm else 50})
    await engine.change("shop", {"hypothesis": "A step runs the job at once."})
    await asyncio.sleep(0.7)
    state = await engine.show("shop")
    assert [arm.active for arm in state.arms] == [True, True]
    assert [alarm.arm for alarm in state.alarms] == (["b"] if on_harm == "alert" else [])


async def test_an_arm_is_not_blamed_for_the_audience_that_it_wins(engine):
    definition = {"segments": {"device": ["fast", "slow"]}, "personalize_by": ["device"]}
    await create_experiment(
        engine, metrics=[CLICK, LATENCY | {"margin": 1}], uniform_share=0.3, **definition
    )
    rng = random.Random(0)
    for step in range(8):
        device, best, latency = [("fast", "a", 50), ("slow", "b", 500)][step % 2]

        def draw_outcomes(arm, best=best, latency=latency):
            return {"click": int(arm == best), "latency": rng.gauss(latency, 5)}

        await serve_units(engine, 300, draw_outcomes, step, segments={"device": device})
        state = await engine.show("shop")
    control, challenger = (arm.metrics["latency"].mean for arm in state.arms)
    assert challenger > control + 150
    assert state.alarms == []


async def test_a_click_leader_that_earns_less_must_be_named(engine):
    await create_experiment(engine, metrics=[CLICK, REVENUE], optimize="click", window_seconds=2)
    rng = random.Random(0)

    def draw_outcomes(arm):
        is_sale = rng.random() < {"a": 0.3, "b": 0.5}[arm]
        return {"click": 1, "revenue": rng.gauss({"a": 50, "b": 10}[arm], 2)} if is_sale else {}

    outcomes = await serve_units(engine, 600, draw_outcomes)
    totals = {arm: [v.get("revenue", 0) for a, v in outcomes if a == arm] for arm in "ab"}
    state = await engine.change("shop", {"auto_freeze": {"after_seconds": 0, "plan": {"mde": 1}}})
    assert state.leader == "b"
    assert "significantly worse than 'a' on the primary metric revenue" in state.auto_freeze_reason
    for arm in state.arms:
        assert arm.metrics["click"].total == arm.successes
        assert arm.metrics["revenue"].total == pytest.approx(sum(totals[arm.name]))
        assert arm.metrics["revenue"].mean == pytest.approx(np.mean(totals[arm.name]))

    await asyncio.sleep(2)
    with pytest.raises(Conflict, match="name the winner"):
        await engine.freeze("shop", {"mde": 1})
    plan = (await engine.freeze("shop", {"mde": 1, "winner": "b"})).plan
    assert plan.variance == pytest.approx(np.mean([np.var(each) for each in totals.values()]))


@pytest.mark.parametrize("leader", ["a", "b"])
async def test_a_leader_whose_losses_outweigh_its_gains_must_be_named(engine, leader):
    await create_experiment(engine, metrics=[REVENUE])
    rng = random.Random(0)

    def draw_outcomes(arm):
        return {"revenue": rng.choice([10, -30]) if arm == leader else 2}

    await serve_units(engine, 400, draw_outcomes)
    assert (await engine.show("shop")).leader == leader
    with pytest.raises(Conflict, match="negative totals counted as 0, but is significantly worse"):
        await engine.freeze("shop", {"mde": 1, "variance": 1})
