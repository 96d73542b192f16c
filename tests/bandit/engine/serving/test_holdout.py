import asyncio
import random
import time
from collections import Counter
from datetime import timedelta

import numpy as np
import pytest

from bandit.engine import Engine
from bandit.engine.serving.holdout import record_holdout_decisions
from bandit.errors import Conflict
from bandit.log import read_log
from bandit.store import holdout
from tests.support.journey import (
    METRICS,
    PLAN,
    build_requests,
    build_rewards,
    create_experiment,
    get_explore_totals,
    get_time,
    send_reward,
    wait_until_async,
)

pytestmark = pytest.mark.anyio
RATES = {"a": 0.1, "b": 0.3, "c": 0.5, "d": 0.6}


def select_held_out(requests, decisions):
    pairs = zip(requests, decisions, strict=True)
    return [(request, decision) for request, decision in pairs if decision["reason"] == "holdout"]


@pytest.mark.parametrize("definition", [{}, {"sticky": False}, {"anonymous": True}])
async def test_the_report_matches_a_ledger_over_three_rounds(open_engine, tmp_path, definition):
    rng, ledger = random.Random(0), {"holdout": [], "served": []}

    async def serve_units(prefix):
        requests = [{}] * 300 if "anonymous" in definition else build_requests(300, prefix)
        decisions = await engine.choose_batch("shop", requests)
        assert all(decision["recorded"] for decision in decisions)
        outcomes = [rng.random() < RATES[decision["arm"]] for decision in decisions]
        sent = build_rewards(d for d, outcome in zip(decisions, outcomes, strict=True) if outcome)
        receipts = Counter(each["status"] for each in await engine.reward_batch("shop", sent * 2))
        assert receipts == {"recorded": len(sent), "duplicate": len(sent)}
        for decision, outcome in zip(decisions, outcomes, strict=True):
            if decision["reason"] == "holdout":
                assert (decision["arm"], decision["payload"]) == ("a", {"model": 1})
            ledger["holdout" if decision["reason"] == "holdout" else "served"].append(outcome)

    async with open_engine(seed=0, log_dir=tmp_path) as engine:
        arms = [{"name": "a", "payload": {"model": 1}}, "b"]
        await create_experiment(engine, arms=arms, holdout_share=0.5, **definition)
        for winner, challenger in ("bc", "cd", "da"):
            await serve_units(f"explore-{winner}")
            await engine.freeze("shop", PLAN | {"winner": winner})
            await serve_units(f"confirm-{winner}")
            await engine.conclude("shop", winner)
            await serve_units(f"concluded-{winner}")
            await engine.next_round("shop", [challenger])
        report = await engine.holdout("shop")

    assert report.units == {group: len(outcomes) for group, outcomes in ledger.items()}
    (comparison,) = report.comparisons
    means = [np.mean(outcomes) for outcomes in ledger.values()]
    assert [comparison.mean_control, comparison.mean] == pytest.approx(means)
    assert 0 < comparison.ci[0] < means[1] - means[0] < comparison.ci[1]
    assert (comparison.arm, comparison.p_value_kind) == ("served", "always_valid")
    assert "better than the holdout" in report.summary
    assert report.weeks[0].comparisons[0].effect == pytest.approx(comparison.effect)
    events = Counter(read_log(tmp_path).collect()["event"])
    assert events == {"decision": 2700, "reward": sum(map(sum, ledger.values()))}


async def test_held_out_units_are_no_trials_and_only_an_equal_share_is_measured(engine):
    await create_experiment(engine, holdout_share=0.1)
    holdout = select_held_out(
        build_requests(1000), await engine.choose_batch("shop", build_requests(1000))
    )
    assert await get_explore_totals(engine) == (1000 - len(holdout), 0)
    report = await engine.holdout("shop")
    assert report.units == {"holdout": len(holdout), "served": pytest.approx(100, abs=55)}
    request, decision = holdout[0]
    assert await engine.choose("shop", **request) == decision
    assert (await engine.assignment("shop", request["unit_id"]))["reason"] == "holdout"
    assert await send_reward(engine, **request) == "recorded"
    assert await get_explore_totals(engine) == (1000 - len(holdout), 0)


async def test_every_metric_is_reported_by_week_with_inactive_units_as_zeros(engine, monkeypatch):
    metrics = [*METRICS[:2], METRICS[2] | {"cap": 50}, METRICS[3]]
    await create_experiment(engine, metrics=metrics, holdout_share=0.5)
    stored = select_held_out(
        build_requests(60), await engine.choose_batch("shop", build_requests(60))
    )
    unit = stored[0][0]

    async def send_events(prefix):
        values = [("click", 1), ("click", 1), ("revenue", 30), ("revenue", 40), ("latency", 8)]
        events = [
            {"metric": m, "value": v, "event_id": f"{prefix}{n}"} for n, (m, v) in enumerate(values)
        ]
        await engine.reward_batch("shop", [unit | event for event in events])

    await send_events("first")
    monkeypatch.setattr(holdout.HoldoutStore, "get_week", lambda *_: 1)
    await send_events("second")

    report, count = await engine.holdout("shop"), len(stored)
    weekly = {"click": 1 / count, "signup": 0, "revenue": 50 / count, "latency": 8}
    for week in report.weeks:
        assert {each.metric: each.mean_control for each in week.comparisons} == pytest.approx(
            weekly
        )
    assert report.weeks[1].started_at - report.weeks[0].started_at == timedelta(weeks=1)
    to_date = {name: 2 * mean for name, mean in weekly.items()} | {"latency": 8}
    assert {each.metric: each.mean_control for each in report.comparisons} == pytest.approx(to_date)
    assert (
        await send_reward(engine, **unit, metric="signup", occurred_at=get_time(-60)) == "ignored"
    )


async def test_a_held_out_slate_is_the_first_control_slate_and_a_retry_counts_once(engine):
    await create_experiment(
        engine, arms="abcd", slate_size=2, control_slate=["c", "a"], holdout_share=0.5
    )
    requests = [unit | {"request_id": "r"} for unit in build_requests(40)]
    decisions = await engine.choose_batch("shop", requests)
    assert await engine.choose_batch("shop", requests) == decisions
    holdout = [decision for _, decision in select_held_out(requests, decisions)]
    assert {tuple(item["arm"] for item in each["slate"]) for each in holdout} == {("c", "a")}
    await engine.reward_batch("shop", build_rewards(each["slate"][1] for each in holdout))
    assert (await engine.holdout("shop")).comparisons[0].mean_control == 0.5


async def test_a_fallback_for_an_ineligible_control_counts_as_a_decision(engine):
    await create_experiment(engine, arms="abc", sticky=False, holdout_share=0.5)
    await engine.choose_batch("shop", build_requests(40))
    requests = [unit | {"eligible": ["b", "c"]} for unit in build_requests(40)]
    await engine.reward_batch("shop", build_rewards(await engine.choose_batch("shop", requests)))
    (comparison,) = (await engine.holdout("shop")).comparisons
    assert (comparison.mean_control, comparison.mean) == (0.5, 0.5)


async def test_an_anonymous_retry_keeps_its_group_and_counts_once(engine):
    await create_experiment(engine, anonymous=True, holdout_share=0.5)
    requests = [{"request_id": f"r{number}"} for number in range(40)]
    decisions = await engine.choose_batch("shop", requests)
    assert await engine.choose_batch("shop", requests) == decisions
    assert sum((await engine.holdout("shop")).units.values()) == 40


async def test_expired_anonymous_units_leave_redis_and_stay_in_the_report(
    engine, empty_redis, monkeypatch
):
    monkeypatch.setattr("bandit.store.batch.get_bucket_key", lambda prefix, _: prefix + b"00")
    await create_experiment(
        engine, anonymous=True, holdout_share=0.5, window_seconds=1, lateness_seconds=0
    )
    decisions = await engine.choose_batch("shop", [{}] * 2)
    await asyncio.sleep(1.05)
    receipts = await engine.reward_batch("shop", build_rewards(decisions))
    assert [each["status"] for each in receipts] == ["expired"] * 2
    await engine.choose("shop")
    (bucket,) = empty_redis.client.keys("*:0:u*")
    assert empty_redis.client.hlen(bucket) == 1
    assert sum((await engine.holdout("shop")).units.values()) == 3


async def test_both_groups_count_when_the_holdouts_call_misses_the_deadline(engine, monkeypatch):
    async def record_late(cache, answered, slots, _deadline):
        await record_holdout_decisions(cache, answered, slots, time.monotonic() - 0.01)

    async def has_all_units():
        return sum((await engine.holdout("shop")).units.values()) == 40

    monkeypatch.setattr("bandit.engine.serving.record.record_holdout_decisions", record_late)
    await create_experiment(engine, sticky=False, holdout_share=0.5)
    decisions = await engine.choose_batch("shop", build_requests(40))
    await wait_until_async(has_all_units)
    await engine.reward_batch("shop", build_rewards(decisions))
    (comparison,) = (await engine.holdout("shop")).comparisons
    assert (comparison.mean_control, comparison.mean) == (1, 1)


async def test_without_redis_a_held_out_unit_still_gets_the_first_control(redis_server):
    async with Engine.open(redis_server.url, deadline_seconds=20) as engine:
        await create_experiment(engine, holdout_share=0.5)
        await engine.conclude("shop", "b")
        arms = [
            decision["arm"] for decision in await engine.choose_batch("shop", build_requests(40))
        ]
        redis_server.kill()
        assert [
            each["arm"] for each in await engine.choose_batch("shop", build_requests(40))
        ] == arms
    assert set(arms) == {"a", "b"}


async def test_an_empty_holdout_has_a_report_and_a_missing_one_has_an_error(engine):
    await create_experiment(engine, holdout_share=0.1)
    await create_experiment(engine, "plain")
    assert (await engine.holdout("shop")).units == {"holdout": 0, "served": 0}
    with pytest.raises(Conflict, match="holdout_share"):
        await engine.holdout("plain")
