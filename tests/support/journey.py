"""Drives an `Engine` in a test."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

PLAN = {"mde": 0.1, "baseline": 0.2, "winner": "b"}
METRICS = [
    {"name": "click", "role": "primary"},
    {"name": "signup"},
    {"name": "revenue", "kind": "sum"},
    {"name": "latency", "kind": "mean"},
]


def get_time(seconds_from_now=0):
    return datetime.now(UTC) + timedelta(seconds=seconds_from_now)


def build_requests(count, prefix="u"):
    return [{"unit_id": f"{prefix}{n}"} for n in range(count)]


def build_rewards(decisions, **fields):
    return [{"decision_id": decision["decision_id"], **fields} for decision in decisions]


async def create_experiment(engine, name="shop", arms=("a", "b"), **definition):
    state, _ = await engine.create({"name": name, "arms": list(arms), **definition})
    return state


async def send_reward(engine, **reward):
    return (await engine.reward("shop", **reward))["status"]


async def get_explore_totals(engine, name="shop"):
    """Return the explore trials and successes of `name` over all arms."""
    arms = (await engine.show(name)).arms
    return sum(arm.trials for arm in arms), sum(arm.successes for arm in arms)


async def get_confirm_totals(engine, metric="conversion"):
    """Return the test's unit count and its total of `metric`."""
    report = await engine.report("shop")
    means = [mean for mean in report.means if mean.metric == metric and mean.n]
    return sum(report.units.values()), round(sum(mean.n * mean.mean for mean in means), 6)


async def make_leader(engine, arm, name="shop", count=100):
    """Make `arm` the clear leader, by rewarding all of its trials and no others."""
    decisions = await engine.choose_batch(name, build_requests(count, "teacher"))
    await engine.reward_batch(name, build_rewards(d for d in decisions if d["arm"] == arm))


async def wait_until_async(predicate, timeout_seconds=20):
    """Return the first truthy result of the coroutine function `predicate`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := await predicate()):
        assert time.monotonic() < deadline, f"still not true after {timeout_seconds} s"
        await asyncio.sleep(0.05)
    return result
