"""Regret, goals and values, through the engine."""

import numpy as np
import pytest

from tests.support.journey import create_experiment

pytestmark = pytest.mark.anyio


async def serve_batches(engine, rates, batch_count, *, values=None, batch_size=500, **request):
    """Reward each arm at exactly its rate, and return the arms' trials."""
    trials, remainders = dict.fromkeys(rates, 0), dict.fromkeys(rates, 0.5)
    for _ in range(batch_count):
        rewards = []
        for decision in await engine.choose_batch("shop", [request] * batch_size):
            arm = decision["arm"]
            trials[arm] += 1
            is_rewarded, remainders[arm] = divmod(remainders[arm] + rates[arm], 1)
            if is_rewarded:
                value = (
                    {"value": values[arm], "event_id": decision["decision_id"]} if values else {}
                )
                rewards.append({"decision_id": decision["decision_id"], **value})
        if rewards:
            await engine.reward_batch("shop", rewards)
        await engine.show("shop")
    return trials


async def test_lower_goal_serves_the_lowest_rate(engine):
    metrics = [{"name": "complaint", "goal": "lower"}]
    await create_experiment(engine, arms="abc", anonymous=True, metrics=metrics)
    trials = await serve_batches(engine, {"a": 0.1, "b": 0.05, "c": 0.2}, 10)
    state = await engine.show("shop")
    assert state.leader == "b"
    assert state.arms[1].weight > 0.9
    assert state.regret == pytest.approx(0.05 * trials["a"] + 0.15 * trials["c"], rel=0.25)
    assert (await serve_batches(engine, {"a": 0.1, "c": 0.2}, 1, eligible=["a", "c"]))["a"] > 450


async def test_means_and_regret_are_in_units_of_revenue(engine):
    await create_experiment(engine, anonymous=True, metrics=[{"name": "revenue", "kind": "sum"}])
    trials = await serve_batches(engine, {"a": 0.4, "b": 0.2}, 6, values={"a": 100, "b": 600})
    state = await engine.show("shop")
    assert [arm.posterior_mean for arm in state.arms] == pytest.approx([40, 120], rel=0.08)
    assert state.arms[1].weight > 0.95
    assert state.regret == pytest.approx(80 * trials["a"], rel=0.2)
    assert (await engine.timeline("shop")).points[-1].regret == pytest.approx(state.regret)


async def test_identical_arms_read_little_regret(engine):
    rates = {str(arm): 0.04 for arm in range(100)}
    await create_experiment(engine, arms=rates, anonymous=True)
    await serve_batches(engine, rates, 10, batch_size=1_000)
    assert (await engine.show("shop")).regret < 0.1 * 0.04 * 10_000


async def test_arm_changes_do_not_rewrite_regret_or_the_timeline(engine):
    await create_experiment(engine, arms="abc", anonymous=True)
    await serve_batches(engine, {"a": 0.04, "b": 0.08, "c": 0.04}, 8)
    regret, points = (await engine.show("shop")).regret, (await engine.timeline("shop")).points
    assert regret > 10

    for changes in {"add": ["new"]}, {"retire": ["b"]}, {"restore": ["b"], "retire": ["c"]}:
        state = await engine.change_arms("shop", changes)
        assert state.regret == pytest.approx(regret, rel=1e-3)
        later_points = (await engine.timeline("shop")).points
        for point, later in zip(points, later_points, strict=True):
            assert later.regret == pytest.approx(point.regret, rel=1e-3)
            assert later.p_best == pytest.approx([*point.p_best, 0], abs=1e-3)


async def test_new_arm_starts_at_the_other_arms_rate(engine):
    await create_experiment(engine, anonymous=True)
    await serve_batches(engine, {"a": 0.04, "b": 0.04}, 8)
    state = await engine.change_arms("shop", {"add": ["new"]})
    assert state.arms[2].posterior_mean == pytest.approx(0.04, rel=0.1)
    assert state.arms[2].weight < 0.5
    assert state.leader is None


async def test_better_new_arm_adds_no_regret_to_earlier_trials(engine):
    await create_experiment(engine, anonymous=True)
    await serve_batches(engine, {"a": 0.1, "b": 0.1}, 8)
    await engine.change_arms("shop", {"add": ["new"]})
    trials = await serve_batches(engine, {"a": 0.1, "b": 0.1, "new": 0.3}, 4)
    expected = 0.2 * (trials["a"] + trials["b"])
    assert (await engine.show("shop")).regret == pytest.approx(expected, abs=45)  # not 800 more


async def test_shared_eligible_list_is_compared_only_within_itself(engine):
    await create_experiment(engine, arms="abc", anonymous=True)
    rates = {"a": 0.1, "b": 0.2, "c": 0.4}
    await serve_batches(engine, rates, 2)
    await serve_batches(engine, rates, 1, eligible=["a", "b"], batch_size=20)
    before = (await engine.show("shop")).regret
    trials = await serve_batches(engine, rates, 8, eligible=["b", "a"])
    added = (await engine.show("shop")).regret - before
    assert trials["b"] > 3_800
    assert added == pytest.approx(0.1 * trials["a"], abs=30)  # not 800 for the absence of c


async def test_full_eligible_list_is_stored_like_no_list(engine):
    await create_experiment(engine, arms="abc", anonymous=True)
    await serve_batches(
        engine, dict.fromkeys("abc", 0.1), 3, eligible=["c", "b", "a"], batch_size=100
    )
    points = (await engine.timeline("shop")).points
    # A point has no P(best) once any trial is counted by pair.
    assert np.array([point.p_best for point in points], float).sum(1) == pytest.approx([1] * 3)


async def test_warm_start_sets_the_first_weights(engine):
    history = {"a": {"trials": 10_000, "successes": 400}, "b": {"trials": 10_000, "successes": 600}}
    state = await create_experiment(engine, warm_start=history)
    assert state.arms[1].weight > 0.98
    assert [arm.posterior_mean for arm in state.arms] == pytest.approx([0.04, 0.06], rel=0.03)
    assert (state.regret, state.arms[1].trials) == (0, 0)
