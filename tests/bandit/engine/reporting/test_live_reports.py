import asyncio
import threading

import orjson
import pytest

from bandit.assignment.split import Split
from bandit.engine import throttle as throttle
from bandit.engine.reporting import report as reporting
from tests.support.journey import PLAN, build_requests, create_experiment

pytestmark = pytest.mark.anyio


async def test_choices_are_served_while_a_report_is_worked_out(engine, monkeypatch):
    build, started, served = reporting.build_report, threading.Event(), threading.Event()

    def build_slowly(*arguments):
        started.set()
        assert served.wait(10), "the report held up the choice"
        return build(*arguments)

    await create_experiment(engine, plan=PLAN)
    await engine.choose_batch("shop", build_requests(50))
    monkeypatch.setattr(reporting, "build_report", build_slowly)
    report = asyncio.create_task(engine.report("shop"))
    assert await asyncio.to_thread(started.wait, 10)
    assert (await engine.choose("shop", unit_id="during"))["recorded"]
    served.set()
    assert sum((await report).units.values()) == 50


async def count_reported_units(engine):
    return sum((await engine.report("shop")).units.values())


async def count_exported_units(engine):
    return sum([len(frame) async for frame in await engine.export("shop")])


@pytest.mark.parametrize("read", [count_reported_units, count_exported_units])
async def test_reading_waits_while_a_serving_worker_has_no_time_for_it(engine, monkeypatch, read):
    await create_experiment(engine, plan=PLAN)
    await engine.choose_batch("shop", build_requests(50))
    monkeypatch.setattr(throttle, "_IDLE_SECONDS", 600)
    monkeypatch.setattr(throttle, "_PAUSE_SECONDS", 600)  # so waiting pays off no debt
    monkeypatch.setattr(throttle, "BURST_SECONDS", 0)
    async with engine._worker.throttle.limit_cpu():
        sum(range(10**5))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(read(engine), 0.5)
    assert (await engine.choose("shop", unit_id="during"))["recorded"]


async def test_the_sample_ratio_check_alarms_on_an_arm_with_no_units(engine):
    state = await create_experiment(engine, arms="abc", plan={"mde": 0.1, "baseline": 0.2})
    split = Split(state.plan.salt, state.plan.weights)
    await engine.choose_batch(
        "shop", [u for u in build_requests(900) if split.assign_key(u["unit_id"]) != "a"]
    )
    report = await engine.report("shop")
    assert (report.units["a"], report.srm.alarm) == (0, True)


@pytest.mark.parametrize("design", ["fixed", "sequential"])
async def test_an_early_report_has_null_bounds_and_a_reason(engine, design):
    latency = {"name": "latency", "kind": "mean", "role": "guardrail", "goal": "lower", "margin": 5}
    await create_experiment(
        engine, metrics=[{"name": "click"}, latency], plan=PLAN | {"design": design}
    )
    by_arm = {"a": [], "b": []}
    for decision in await engine.choose_batch("shop", build_requests(60)):
        by_arm[decision["arm"]].append(decision["decision_id"])
    for decision_id, value in zip(by_arm["a"][:2] + by_arm["b"][:2], (1, 90, 2, 70), strict=True):
        await engine.reward(
            "shop", decision_id=decision_id, metric="latency", value=value, event_id="e"
        )
    comparisons = orjson.loads(orjson.dumps(await engine.report("shop")))["comparisons"]
    assert {each["metric"]: each["ci"] for each in comparisons} == {"click": None, "latency": None}
    assert all(each["reason"] for each in comparisons)
