import random
import time

import pytest

from bandit.engine.background import fold
from bandit.engine.serving.model import build_cohort_counts
from bandit.policy.effective_counts import compute_effective_counts
from tests.support.journey import (
    build_requests,
    build_rewards,
    create_experiment,
    get_explore_totals,
    wait_until_async,
)

pytestmark = pytest.mark.anyio
BEST_ARMS = {"mobile": "a", "desktop": "b"}


@pytest.mark.parametrize("half_life_seconds", [None, 3600])
async def test_a_personalised_model_stays_bounded_and_keeps_what_it_learned(
    open_engine, empty_redis, monkeypatch, half_life_seconds
):
    monkeypatch.setattr(fold, "MAX_ROWS", 16)
    definition = {"segments": {"device": [*BEST_ARMS]}, "personalize_by": ["device"]}
    rng, withheld, success_count = random.Random(0), [], 0
    async with open_engine(seed=0) as engine, open_engine(seed=1) as other:
        await create_experiment(
            engine, **definition, uniform_share=0.3, half_life_seconds=half_life_seconds
        )
        for step in range(24):
            device = [*BEST_ARMS][step % 2]
            requests = [
                unit | {"segments": {"device": device}} for unit in build_requests(100, f"{step}-")
            ]
            decisions = await engine.choose_batch("shop", requests)
            rates = [0.5 if each["arm"] == BEST_ARMS[device] else 0.1 for each in decisions]
            first, *rest = [d for d, r in zip(decisions, rates, strict=True) if rng.random() < r]
            await engine.reward_batch("shop", build_rewards(rest))
            withheld.append(first)
            success_count += 1 + len(rest)
            if step % 4 == 3:
                await engine.show("shop")
                await fold.FoldJob(None).run(engine._cache("shop"))
        await engine.reward_batch("shop", build_rewards(withheld))

        assert (
            await get_explore_totals(engine)
            == await get_explore_totals(other)
            == (2400, success_count)
        )
        (key,) = empty_redis.client.keys("*:counts")
        assert empty_redis.client.hlen(key) < 50  # 96 without folding
        assert other._cache("shop").model.counts.summary.last_cohort > 10
        for device, arm in BEST_ARMS.items():
            requests = [
                unit | {"segments": {"device": device}} for unit in build_requests(20, device)
            ]
            served = {d["arm"]: d["propensity"] for d in await other.choose_batch("shop", requests)}
            assert served[arm] == pytest.approx(0.85, abs=0.01)


@pytest.mark.parametrize("has_lists", [False, True], ids=["late rewards", "pairs"])
async def test_the_fields_stay_bounded_when_cells_rarely_repeat(
    open_engine, empty_redis, monkeypatch, has_lists
):
    monkeypatch.setattr(fold, "MAX_ROWS", 40)
    segments = {name: [f"v{n}" for n in range(30)] for name in ("city", "source")}
    rng, arms, pending, field_counts = random.Random(0), [*"abcdefgh"], [[]] * 3, []

    def draw_attributes():
        values = {name: rng.choice(labels) for name, labels in segments.items()}
        return {"segments": values, "eligible": rng.sample(arms, 4) if has_lists else None}

    async with open_engine(seed=0) as engine:
        await create_experiment(engine, arms=arms, segments=segments, personalize_by=[*segments])
        cache, reward_count = engine._cache("shop"), 0
        for step in range(12):
            requests = [unit | draw_attributes() for unit in build_requests(200, f"{step}-")]
            pending.append(await engine.choose_batch("shop", requests))
            due = pending.pop(0)
            rewarded = [d for d in due if rng.random() < (0.6 if d["arm"] == "c" else 0.2)]
            await engine.reward_batch("shop", build_rewards(rewarded))
            reward_count += len(rewarded)
            await engine.show("shop")
            await fold.FoldJob(None).run(cache)
            field_counts.append(empty_redis.client.hlen(cache.snapshot.keys.counts))

        # Two totals for each arm, and the pairs from before the first fold.
        assert max(field_counts) <= 2 * len(arms) + 200 * has_lists, field_counts
        assert empty_redis.client.hlen(cache.snapshot.keys.counters) < 10
        assert await get_explore_totals(engine) == (2400, reward_count)
        rows = build_cohort_counts(cache.snapshot, cache.model.counts, 1000 * time.time())
        assert (rows.trials.sum(), rows.successes.sum()) == pytest.approx((2400, reward_count))
        assert cache.model.allocation.mean.argmax() == arms.index("c")


async def test_a_retraction_from_a_folded_cohort_leaves_no_negative_trials(engine, monkeypatch):
    await create_experiment(engine, segments={"device": [*BEST_ARMS]}, personalize_by=["device"])
    request = {"unit_id": "retracted", "request_id": "r"}
    await engine.choose("shop", **request, segments={"device": "mobile"})
    for step in range(5):
        decisions = await engine.choose_batch("shop", build_requests(100, f"{step}-"))
        await engine.reward_batch("shop", build_rewards(decisions[:10]))
    await engine.show("shop")
    with monkeypatch.context() as patch:
        patch.setattr(fold, "MAX_ROWS", 4)
        await fold.FoldJob(None).run(engine._cache("shop"))

    async def read_summary():  # the scheduler's own job may have started the fold first
        await engine.show("shop")
        return engine._cache("shop").model.counts.summary

    await wait_until_async(read_summary)

    assert await engine.retract_batch("shop", [request]) == [{"status": "retracted"}]
    assert await get_explore_totals(engine) == (500, 50)
    cache = engine._cache("shop")
    rows = build_cohort_counts(cache.snapshot, cache.model.counts, 1000 * time.time())
    assert rows.trials.min() == 0  # a negative exposure can make the fit's covariance indefinite


@pytest.mark.parametrize("eligible_count", [4, 3], ids=["no pairs", "pairs"])
async def test_a_refund_reduces_the_value_of_a_folded_trial(engine, monkeypatch, eligible_count):
    monkeypatch.setattr(fold, "MAX_ROWS", 20)
    rng, arms, purchases = random.Random(0), [*"abcd"], []
    await create_experiment(
        engine,
        arms=arms,
        segments={"device": [*BEST_ARMS]},
        personalize_by=["device"],
        metrics=[{"name": "revenue", "kind": "sum"}],
        optimize="revenue",
    )
    cache = engine._cache("shop")

    def draw_attributes():
        segments = {"device": rng.choice([*BEST_ARMS])}
        return {"segments": segments, "eligible": rng.sample(arms, eligible_count)}

    for step in range(10):
        requests = [unit | draw_attributes() for unit in build_requests(100, f"{step}-")]
        decisions = (await engine.choose_batch("shop", requests))[:30]
        await engine.reward_batch("shop", build_rewards(decisions, value=10, event_id="order"))
        purchases += decisions
        refunded = [purchases.pop(rng.randrange(len(purchases))) for _ in range(10)]
        await engine.reward_batch("shop", build_rewards(refunded, value=-10, event_id="refund"))
        await engine.show("shop")
        await fold.FoldJob(None).run(cache)

    assert cache.model.counts.summary
    counts = build_cohort_counts(cache.snapshot, cache.model.counts, 1000 * time.time())
    rows = compute_effective_counts(counts, cache.model.allocation.settings).rows
    assert (rows.totals.sum(), rows.squares.sum()) == pytest.approx((200 * 10, 200 * 10**2))
    assert min(rows.totals.min(), rows.squares.min(), rows.successes.min()) >= 0
