"""What the confirm scripts count beside the sums, and how large their data is."""

import asyncio
from datetime import timedelta

import polars as pl
import pytest

from bandit.engine.background.verdict import VerdictJob
from bandit.errors import Unavailable

pytestmark = pytest.mark.anyio

PLAN = {"mde": 0.001, "baseline": 0.2, "variance": 100}


async def create_test(engine, plan=PLAN, **definition):
    state, _ = await engine.create({"name": "shop", "arms": ["a", "b"], "plan": plan, **definition})
    return state


async def read_export(engine):
    return pl.concat([frame async for frame in await engine.export("shop")])


async def send_at_ages(engine, ages, **reward):
    """Reward the only unit at each of `ages` in seconds, and return the statuses."""
    unit_id, enrolled_at = (await read_export(engine))["unit_id", "enrolled_at"].row(0)
    rewards = [
        {"unit_id": unit_id, "occurred_at": enrolled_at + timedelta(seconds=age), **reward}
        | ({"event_id": str(age)} if "value" in reward else {})
        for age in ages
    ]
    return [receipt["status"] for receipt in await engine.reward_batch("shop", rewards)]


async def test_a_binary_follow_up_counts_one_success_in_each_window(engine):
    """The steps end at 1, 1.5, 2.25 and 3 seconds."""
    await create_test(engine, PLAN | {"min_duration_seconds": 3}, window_seconds=1)
    await engine.choose("shop", unit_id="u")
    await asyncio.sleep(3.1)
    statuses = await send_at_ages(engine, [3.05, 0.5, 0.6, 1.1, 1.4, 2.9])
    assert statuses == ["expired", "recorded", "duplicate", "recorded", "duplicate", "recorded"]
    assert (await read_export(engine)).select("^conversion.*$").row(0) == (1, 1, 0, 1)
    assert (await engine.show("shop")).progress.on_time_rewards == {"conversion": 1}


async def test_a_follow_up_adds_at_most_16_bytes_to_a_unit(engine, empty_redis):
    cases = [("binary", True), ("sum", True), ("mean", True), ("binary", False), ("sum", False)]
    plan, redis = PLAN | {"min_duration_seconds": 4}, empty_redis.client

    async def measure_growth(kind, is_sticky):
        name = f"{kind}-{is_sticky}"
        definition = {"name": name, "arms": ["a", "b"], "sticky": is_sticky, "window_seconds": 1}
        await engine.create(definition | {"metrics": [{"name": "m", "kind": kind}], "plan": plan})
        await engine.choose(name, unit_id="u")
        (key,) = redis.keys(engine._cache(name).snapshot.keys.confirm_units + b"*")
        size = len(redis.hvals(key)[0])
        await asyncio.sleep(1.01)
        decision_id = (await engine.choose(name, unit_id="u"))["decision_id"]
        await engine.reward(name, decision_id=decision_id, value=1, event_id="e")
        return len(redis.hvals(key)[0]) - size

    assert await asyncio.gather(*(measure_growth(*case) for case in cases)) == [13, 13, 16, 13, 16]


async def test_a_late_reward_is_counted_once_however_often_it_is_sent(engine):
    metrics = [{"name": "order"}, {"name": "revenue", "kind": "sum"}]
    plan = PLAN | {"min_duration_seconds": 0}
    await create_test(engine, plan, metrics=metrics, window_seconds=1, lateness_seconds=0)
    await engine.choose("shop", unit_id="u")
    await asyncio.sleep(1.2)
    ages = [0.1, 0.1, 0.2, 1.1]  # the last is outside the window, and so is not late
    assert set(await send_at_ages(engine, ages, metric="order")) == {"expired"}
    assert set(await send_at_ages(engine, ages, metric="revenue", value=3)) == {"expired"}
    assert (await engine.show("shop")).progress.late_rewards == {"order": 1, "revenue": 2}


async def test_a_unit_neither_ages_nor_counts_rewards_during_a_pause(engine):
    await create_test(engine, window_seconds=600)
    await engine.choose("shop", unit_id="u")
    paused = (await engine.pause("shop")).progress
    await asyncio.sleep(0.05)
    assert await engine.reward("shop", unit_id="u") == {"status": "ignored"}
    assert (await engine.show("shop")).progress.matures_in_seconds == paused.matures_in_seconds
    assert [pause.ended_at for pause in (await engine.report("shop")).pauses] == [None]
    await engine.resume("shop")
    assert await engine.reward("shop", unit_id="u") == {"status": "recorded"}


async def test_the_report_counts_each_retracted_unit_once_in_its_arm(engine):
    await create_test(engine, sticky=False)
    requests = [{"unit_id": n // 2, "request_id": f"r{n}"} for n in range(40)]
    decisions = await engine.choose_batch("shop", requests)
    await engine.retract_batch("shop", requests[:20] * 2)
    report = await engine.report("shop")
    arms = [decision["arm"] for decision in decisions[:20:2]]
    assert report.retracted_units == {arm: arms.count(arm) for arm in arms}
    assert sum(report.units.values()) == 20


async def test_the_sums_do_not_grow_with_clusters(engine, empty_redis):
    await create_test(engine, segments={"device": ["mobile"]})
    field_counts = []
    for start, stop in ((0, 100), (100, 1_000)):
        requests = [{"unit_id": n, "cluster_id": n // 2} for n in range(start, stop)]
        await engine.choose_batch("shop", requests)
        field_counts.append(empty_redis.client.hlen(engine._cache("shop").snapshot.keys.cells))
    assert field_counts == [4, 4]  # two arms and two parts
    assert sum((await engine.report("shop")).srm.observed.values()) == 500


async def test_an_idle_worker_degrades_to_control_once_enrolment_has_closed(
    engine, open_engine, monkeypatch
):
    await create_test(engine, {"mde": 0.5, "baseline": 0.2, "min_duration_seconds": 0})
    await engine.choose_batch("shop", [{"unit_id": n} for n in range(200)])
    async with open_engine() as idle:
        await VerdictJob(None).run(idle._cache("shop"))

        async def fail_call(*_):
            raise Unavailable("Redis is stalled")

        monkeypatch.setattr(idle._connection, "evaluate", fail_call)
        decisions = await idle.choose_batch("shop", [{"unit_id": f"n{n}"} for n in range(50)])
    assert {(each["arm"], each["reason"]) for each in decisions} == {("a", "degraded")}
