import asyncio
import random
from collections import Counter

import pytest

from bandit.errors import InvalidInput, NotFound
from bandit.log import read_log
from tests.support.journey import (
    METRICS,
    PLAN,
    build_requests,
    build_rewards,
    create_experiment,
    get_confirm_totals,
    get_explore_totals,
    get_time,
    send_reward,
)

pytestmark = pytest.mark.anyio
in_both_phases = pytest.mark.parametrize("plan", [None, PLAN], ids=["explore", "confirm"])


async def count_phase(engine, plan):
    return await (get_confirm_totals if plan else get_explore_totals)(engine)


@in_both_phases
async def test_100_concurrent_copies_of_one_reward_count_once(engine, open_engine, plan):
    await create_experiment(engine, plan=plan)
    decision = await engine.choose("shop", unit_id="u")
    copies = [{"unit_id": "u"}, {"decision_id": decision["decision_id"]}] * 25
    async with open_engine() as other:
        sent = [send_reward(worker, **copy) for copy in copies for worker in (engine, other)]
        assert Counter(await asyncio.gather(*sent)) == {"recorded": 1, "duplicate": 99}
    assert await count_phase(engine, plan) == (1, 1)


@in_both_phases
async def test_a_trial_is_one_success_if_any_1_arrives(engine, plan):
    await create_experiment(engine, plan=plan)
    await engine.choose_batch("shop", build_requests(4))
    sent = {"u0": [0, 0, 1, 1], "u1": [1, 0], "u2": [0], "u3": []}
    statuses = {
        unit: [await send_reward(engine, unit_id=unit, value=value) for value in values]
        for unit, values in sent.items()
    }
    assert statuses["u0"] == ["recorded", "duplicate", "recorded", "duplicate"]
    assert statuses["u1"] == ["recorded", "duplicate"]
    assert await count_phase(engine, plan) == (4, 2)


@in_both_phases
async def test_a_reward_for_an_unknown_unit_changes_nothing(engine, plan):
    await create_experiment(engine, plan=plan)
    assert await send_reward(engine, unit_id="u") == "ignored"
    await engine.choose("shop", unit_id="u")
    assert await count_phase(engine, plan) == (1, 0)


@in_both_phases
async def test_a_decision_id_that_was_never_issued_is_not_found(engine, plan):
    await create_experiment(engine, plan=plan)
    await create_experiment(engine, "other", plan=plan)
    issued = (await engine.choose("shop", unit_id="u"))["decision_id"]
    foreign = (await engine.choose("other", unit_id="u"))["decision_id"]
    typos = [
        issued[:index] + ("1" if digit == "0" else "0") + issued[index + 1 :]
        for index, digit in enumerate(issued)
    ]
    invalid_ids = [foreign, "", "nonsense", issued[:-1], issued + "0", *typos]
    results = await engine.reward_batch("shop", [{"decision_id": each} for each in invalid_ids])
    assert [type(result) for result in results] == [NotFound] * len(invalid_ids)
    assert await count_phase(engine, plan) == (1, 0)


@pytest.mark.parametrize("definition", [{}, {"sticky": False}])
async def test_any_sequence_of_calls_counts_each_success_once(engine, definition):
    await create_experiment(engine, arms="abc", **definition)
    rng, arm_by_unit, succeeded = random.Random(0), {}, set()
    for _ in range(15):
        for decision in await engine.choose_batch("shop", rng.choices(build_requests(40), k=8)):
            arm_by_unit[decision["decision_id"]] = decision["arm"]
        sent = [
            {"decision_id": d, "value": rng.randrange(2)} for d in rng.choices([*arm_by_unit], k=8)
        ]
        await engine.reward_batch("shop", sent)
        succeeded |= {reward["decision_id"] for reward in sent if reward["value"]}
        trials, successes = Counter(arm_by_unit.values()), Counter(map(arm_by_unit.get, succeeded))
        for arm in (await engine.show("shop")).arms:
            assert arm.trials == trials[arm.name] >= arm.successes == successes[arm.name]


async def test_the_order_of_rewards_does_not_change_the_posterior(open_engine):
    posteriors = []
    for name, direction in (("forwards", 1), ("backwards", -1)):
        async with open_engine(seed=0) as engine:
            await create_experiment(engine, name)
            await engine.choose_batch(name, build_requests(60))
            sent = [unit | {"value": value} for value in (0, 1) for unit in build_requests(20)]
            for reward in sent[::direction]:
                await engine.reward(name, **reward)
            arms = (await engine.show(name)).arms
            posteriors.append([(arm.successes, arm.alpha, arm.beta, arm.p_best) for arm in arms])
    assert posteriors[0] == posteriors[1]


async def test_a_posterior_is_the_given_prior_plus_the_counts(engine):
    await create_experiment(
        engine, arms=[{"name": name, "prior": {"alpha": 3, "beta": 7}} for name in "ab"]
    )
    await engine.choose_batch("shop", build_requests(60))
    await engine.reward_batch("shop", build_requests(20))
    for arm in (await engine.show("shop")).arms:
        assert arm.alpha == pytest.approx(3 + arm.successes)
        assert arm.beta == pytest.approx(7 + arm.trials - arm.successes)


async def test_a_bad_reward_names_its_field_and_fails_alone(engine):
    await create_experiment(engine, metrics=METRICS)
    await engine.choose("shop", unit_id="u")
    click, revenue = ({"unit_id": "u", "metric": metric} for metric in ("click", "revenue"))
    invalid = [
        ("metric", {"unit_id": "u"}),
        ("metric", click | {"metric": "clicks"}),
        ("value", click | {"value": 2}),
        ("value", click | {"value": 0.5}),
        ("value", click | {"value": "1"}),
        ("value", revenue | {"event_id": "e"}),
        ("value", revenue | {"event_id": "e", "value": float("nan")}),
        ("value", revenue | {"event_id": "e", "value": 1e300}),
        ("event_id", revenue | {"value": 3}),
        ("decision_id", {"metric": "click"}),
        ("decision_id", click | {"decision_id": "both"}),
        ("occurred_at", click | {"occurred_at": "2020-01-01T00:00:00"}),
        ("occurred_at", click | {"occurred_at": get_time(3600)}),
        ("colour", click | {"colour": "red"}),
    ]
    *errors, valid_receipt = await engine.reward_batch(
        "shop", [reward for _, reward in invalid] + [click]
    )
    assert [(type(e), e.field) for e in errors] == [(InvalidInput, field) for field, _ in invalid]
    assert valid_receipt == {"status": "recorded"}


@pytest.mark.parametrize("definition", [{"sticky": False}, {"anonymous": True}])
async def test_a_metric_that_counts_per_decision_needs_a_decision_id(engine, definition):
    await create_experiment(engine, **definition)
    with pytest.raises(InvalidInput, match="decision_id"):
        await engine.reward("shop", unit_id="u")


async def test_the_bandit_learns_from_the_optimised_metric_alone(engine):
    await create_experiment(engine, metrics=METRICS, optimize="signup")
    await engine.choose("shop", unit_id="u")
    others = [{"metric": "click"}, {"metric": "revenue", "value": 1, "event_id": "e"}]
    statuses = [await send_reward(engine, unit_id="u", **reward) for reward in others * 2]
    assert statuses == ["recorded", "recorded", "duplicate", "duplicate"]
    assert await get_explore_totals(engine) == (1, 0)
    await engine.reward("shop", unit_id="u", metric="signup")
    assert await get_explore_totals(engine) == (1, 1)


async def test_an_event_counts_once_per_unit_and_metric(engine):
    await create_experiment(engine, metrics=METRICS, plan=PLAN)
    await engine.choose_batch("shop", build_requests(2))
    events = [
        {"unit_id": "u0", "metric": "revenue", "event_id": "e1", "value": 10.25},
        {"unit_id": "u0", "metric": "revenue", "event_id": "e2", "value": -2},
        {"unit_id": "u1", "metric": "revenue", "event_id": "e1", "value": 100},
        {"unit_id": "u0", "metric": "latency", "event_id": "e1", "value": 30},
        {"unit_id": "u0", "metric": "latency", "event_id": "e2", "value": 50},
    ]
    results = await engine.reward_batch("shop", events + [e | {"value": 7} for e in events])
    assert [result["status"] for result in results] == ["recorded"] * 5 + ["duplicate"] * 5
    assert await get_confirm_totals(engine, "revenue") == (2, 108.25)
    means = (await engine.report("shop")).means
    assert [m.mean for m in means if m.metric == "latency" and m.mean] == [pytest.approx(40)]


async def test_windows_and_lateness_decide_what_has_expired(engine):
    """Each kind of trial, in each phase, shares one wait."""
    kinds = {
        "sticky": {},
        "per-request": {"sticky": False},
        "anonymous": {"anonymous": True},
    }
    plan = PLAN | {"variance": 0.2, "min_duration_seconds": 0}  # so that no unit is followed
    kinds |= {f"{k}-test": d | {"plan": plan} for k, d in kinds.items()}
    before, stored = get_time(), {}
    for kind, definition in kinds.items():
        for lateness in (0, 3600):
            name = f"{kind}-{lateness}"
            await create_experiment(
                engine, name, window_seconds=1, lateness_seconds=lateness, **definition
            )
            identity = {} if "anonymous" in kind else {"unit_id": "u"}
            stored[name] = await engine.choose(name, **identity)
    await create_experiment(engine, metrics=[METRICS[0] | {"window_seconds": 1}, METRICS[1]])
    await engine.choose("shop", unit_id="u")
    await asyncio.sleep(1.1)

    for name, decision in stored.items():
        sent = build_rewards([decision]) + build_rewards([decision], occurred_at=before)
        statuses = [result["status"] for result in await engine.reward_batch(name, sent)]
        assert statuses == ["expired", "expired" if name.endswith("-0") else "recorded"], name
    assert await send_reward(engine, unit_id="u", metric="click") == "expired"
    assert await send_reward(engine, unit_id="u", metric="signup") == "recorded"
    assert await get_explore_totals(engine) == (1, 0)


@in_both_phases
async def test_what_happened_before_a_unit_enrolled_does_not_count(engine, plan):
    await create_experiment(engine, plan=plan)
    (decision,) = build_rewards([await engine.choose("shop", unit_id="u")])
    assert await send_reward(engine, unit_id="u", occurred_at=get_time(-60)) == "ignored"
    assert await send_reward(engine, **decision, occurred_at=get_time(-3600)) == "expired"
    assert await count_phase(engine, plan) == (1, 0)


@in_both_phases
@pytest.mark.parametrize("skew", [-30, 30])
async def test_a_callers_clock_may_be_a_little_off(engine, plan, skew):
    await create_experiment(engine, plan=plan)
    (decision,) = build_rewards([await engine.choose("shop", unit_id="u")])
    assert await send_reward(engine, **decision, occurred_at=get_time(skew)) == "recorded"


@pytest.mark.parametrize("is_frozen", [False, True], ids=["explore", "confirm"])
async def test_a_reward_from_five_seconds_before_the_enrolment_counts_for_it(engine, is_frozen):
    await create_experiment(engine)
    if is_frozen:
        await engine.choose_batch("shop", build_requests(2))
        await engine.freeze("shop", PLAN)
    await engine.choose("shop", unit_id="u0")
    assert await send_reward(engine, unit_id="u0", occurred_at=get_time(-4.5)) == "recorded"
    occurred_at = get_time(-5.01)
    await engine.choose("shop", unit_id="new")
    assert await send_reward(engine, unit_id="new", occurred_at=occurred_at) == "ignored"
    assert await count_phase(engine, is_frozen) == (2, 1)


@pytest.mark.parametrize("metric", ["click", "signup", "revenue"])
async def test_an_event_id_counts_once_across_rounds(engine, metric):
    await create_experiment(engine, metrics=METRICS)
    event = {"unit_id": "u", "metric": metric, "value": 1, "event_id": "e"}
    statuses = []
    for challenger in "cde":
        await engine.choose("shop", unit_id="u")
        statuses.append(await send_reward(engine, **event))
        await engine.conclude("shop", "a")
        await engine.next_round("shop", [challenger])
    assert statuses == ["recorded", "duplicate", "duplicate"]
    await engine.choose("shop", unit_id="u")
    assert await send_reward(engine, **event | {"event_id": "another"}) == "recorded"


@pytest.mark.parametrize("field", ["unit_id", "decision_id"])
async def test_a_retried_event_is_a_duplicate_before_its_unit_returns(engine, field):
    await create_experiment(engine, metrics=METRICS)
    ids = {"unit_id": "u", **await engine.choose("shop", unit_id="u")}
    event = {field: ids[field], "metric": "revenue", "value": 1, "event_id": "e"}
    assert await send_reward(engine, **event) == "recorded"
    await engine.conclude("shop", "a")
    await engine.next_round("shop", ["c"])
    assert await send_reward(engine, **event) == "duplicate"


async def test_rejected_rewards_are_logged_with_their_status(open_engine, tmp_path):
    async with open_engine(log_dir=tmp_path) as engine:
        await create_experiment(engine)
        (reward,) = build_rewards([await engine.choose("shop", unit_id="u")])
        await engine.reward_batch(
            "shop", [reward | {"occurred_at": get_time(-3600)}, {"unit_id": 7}]
        )
    rows = read_log(tmp_path).collect().select("event", "status", "decision_id", "unit_id").rows()
    assert rows[1:] == [
        ("rejected_reward", "expired", reward["decision_id"], None),
        ("rejected_reward", "ignored", None, "7"),
    ]


@pytest.mark.parametrize("definition", [{}, {"sticky": False}, {"anonymous": True}])
async def test_a_trials_value_is_its_total_within_zero_and_the_cap(engine, definition):
    revenue = {"name": "revenue", "kind": "sum", "cap": 100}
    await create_experiment(engine, metrics=[revenue], **definition)
    requests = [{}] * 4 if "anonymous" in definition else build_requests(4)
    decisions = await engine.choose_batch("shop", requests)
    values = [[10, 20.5], [80, 80, -70], [5, -5], [-3]]
    events = [
        {"decision_id": decision["decision_id"], "value": value, "event_id": index}
        for decision, each in zip(decisions, values, strict=True)
        for index, value in enumerate(each)
    ]
    await engine.reward_batch("shop", events * 2)

    assert await get_explore_totals(engine) == (4, 3)
    counts = engine._cache("shop").model.counts
    assert counts.sums[counts.is_total, 2:4].sum(0).tolist() == [120.5, 30.5**2 + 90**2]
    assert counts.sum_metric(1, arm_count=2).total.sum() == 117.5
