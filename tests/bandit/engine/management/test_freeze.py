import asyncio
from hashlib import sha256

import pytest
from scipy.stats import chi2_contingency
from scipy.stats.contingency import crosstab
from statsmodels.stats.proportion import samplesize_proportions_2indep_onetail

from bandit.errors import Conflict, InvalidInput, NotFound
from tests.support.journey import (
    METRICS,
    PLAN,
    build_requests,
    build_rewards,
    create_experiment,
    get_confirm_totals,
    get_explore_totals,
    get_time,
    make_leader,
    send_reward,
)

pytestmark = pytest.mark.anyio


async def test_by_default_the_leader_meets_control_on_an_even_split(engine):
    await create_experiment(engine, arms="abc")
    await make_leader(engine, "c")
    state = await engine.freeze("shop", {"mde": 0.02, "baseline": 0.1})
    plan = state.plan
    assert (state.phase, plan.winner, plan.weights) == ("confirm", "c", {"a": 0.5, "c": 0.5})
    assert (plan.design, plan.significance, plan.power) == ("fixed", 0.05, 0.8)
    assert (plan.min_duration_seconds, plan.burn_in_seconds) == (28 * 86_400, 0)
    assert plan.practical_effect == 0.02
    size = pytest.approx(samplesize_proportions_2indep_onetail(0.02, 0.1, 0.8), rel=0.01)
    assert plan.required_units == {"a": size, "c": size}
    assert [arm.weight for arm in state.arms] == [0.5, 0, 0.5]
    assert [step.step for step in state.history] == ["create", "freeze"]


async def test_a_dry_run_shows_the_plan_and_changes_nothing(engine):
    await create_experiment(engine)
    await make_leader(engine, "b")
    before = await engine.show("shop")
    preview = await engine.freeze("shop", PLAN, dry_run=True)
    assert preview.expected_end > get_time(28 * 86_400)
    assert await engine.show("shop") == before
    frozen = await engine.freeze("shop", PLAN)
    assert dict(frozen.plan) | {"frozen_at": None} == dict(preview.plan) | {"frozen_at": None}


async def test_control_in_the_lead_stops_a_freeze_unless_a_winner_is_named(engine):
    await create_experiment(engine)
    await make_leader(engine, "a")
    with pytest.raises(Conflict) as raised:
        await engine.freeze("shop", {"mde": 0.1, "baseline": 0.2})
    assert raised.value.code == "control_leads"
    assert (await engine.freeze("shop", PLAN)).phase == "confirm"


async def test_a_bad_plan_names_its_field_and_changes_nothing(engine):
    before = await create_experiment(engine, arms="abc")
    for field, change in [
        ("mde", {"mde": 0}),
        ("mde", {"mde": 0.9}),
        ("winner", {"winner": "z"}),
        ("winner", {"winner": "a"}),
        ("baseline", {"baseline": None}),
        ("baseline", {"baseline": 1.5}),
        ("weights", {"weights": {"b": 1, "c": 1}}),
        ("weights", {"weights": {"a": 1, "c": 1}}),
        ("weights.b", {"weights": {"a": 1, "b": 0}}),
        ("power", {"power": 80}),
        ("design", {"design": "bayesian"}),
        ("alpha", {"alpha": 0.05}),
    ]:
        with pytest.raises(InvalidInput) as raised:
            await engine.freeze("shop", PLAN | change)
        assert raised.value.field == field, change
    assert await engine.show("shop") == before


async def test_the_baseline_comes_from_explore_once_its_windows_have_closed(engine):
    await create_experiment(engine, window_seconds=1)
    before = get_time()
    decisions = await engine.choose_batch("shop", build_requests(200))
    await engine.reward_batch("shop", build_rewards(decisions[:80], occurred_at=before))
    await asyncio.sleep(1.1)
    state = await engine.freeze("shop", {"mde": 0.1, "winner": "b"})
    assert state.plan.baseline == state.arms[0].successes / state.arms[0].trials


async def test_a_freeze_may_be_retried_but_not_changed(engine):
    await create_experiment(engine)
    frozen = await engine.freeze("shop", PLAN)
    assert (await engine.freeze("shop", PLAN)).history == frozen.history
    with pytest.raises(Conflict):
        await engine.freeze("shop", PLAN | {"mde": 0.05})
    assert (await engine.show("shop")).plan == frozen.plan


async def test_the_split_is_the_published_hash_of_salt_and_unit(engine):
    await create_experiment(engine, arms="abc")
    salt = (await engine.freeze("shop", PLAN | {"weights": {"b": 1, "a": 3}})).plan.salt
    for unit, decision in zip(
        build_requests(80), await engine.choose_batch("shop", build_requests(80)), strict=True
    ):
        in_first_three_quarters = sha256(f"{salt}:{unit['unit_id']}".encode()).hexdigest() < "c"
        expected = ("a", 0.75) if in_first_three_quarters else ("b", 0.25)
        assert (decision["arm"], decision["propensity"]) == expected
        assert (decision["phase"], decision["reason"]) == ("confirm", "split")


async def test_arms_are_independent_across_phases_and_experiments(engine):
    async def choose_arms(name):
        return [
            decision["arm"] for decision in await engine.choose_batch(name, build_requests(1000))
        ]

    await create_experiment(engine)
    await create_experiment(engine, "other", plan=PLAN)
    explored = await choose_arms("shop")
    await engine.freeze("shop", PLAN)
    tested = await choose_arms("shop")
    for other in (explored, await choose_arms("other")):
        assert chi2_contingency(crosstab(tested, other).count).pvalue > 1e-6


async def test_a_worker_that_missed_the_freeze_records_no_explore_decision(engine, open_engine):
    await create_experiment(engine)
    async with open_engine() as stale:
        await stale.choose("shop", unit_id="early")
        await engine.freeze("shop", PLAN)
        assert (await stale.choose("shop", unit_id="late"))["phase"] == "confirm"
    assert await get_explore_totals(engine) == (1, 0)


async def test_the_test_starts_empty_and_a_unit_keeps_its_arm_in_it(engine):
    await create_experiment(engine)
    await engine.choose("shop", unit_id="u")
    await engine.reward("shop", unit_id="u")
    await engine.freeze("shop", PLAN)
    assert await get_confirm_totals(engine) == (0, 0)
    with pytest.raises(NotFound):
        await engine.assignment("shop", "u")
    first, *repeats = await engine.choose_batch("shop", [{"unit_id": "u"}] * 50)
    assert [*repeats, await engine.assignment("shop", "u")] == [first | {"reason": "sticky"}] * 50
    assert await get_confirm_totals(engine) == (1, 0)


async def test_a_reward_goes_to_the_phase_that_it_belongs_to(engine):
    await create_experiment(engine)
    explored = await engine.choose_batch("shop", build_requests(4))
    in_explore = get_time(-4.5)  # within the allowed clock error of explore's enrolment only
    await asyncio.sleep(0.6)
    await engine.freeze("shop", PLAN)
    await engine.choose_batch("shop", build_requests(3))
    assert await send_reward(engine, decision_id=explored[0]["decision_id"]) == "recorded"
    assert await send_reward(engine, unit_id="u1", occurred_at=in_explore) == "recorded"
    assert await send_reward(engine, unit_id="u3") == "recorded"
    assert (await get_explore_totals(engine), await get_confirm_totals(engine)) == ((4, 3), (3, 0))
    assert await send_reward(engine, unit_id="u2") == "recorded"
    assert (await get_explore_totals(engine), await get_confirm_totals(engine)) == ((4, 3), (3, 1))


@pytest.mark.parametrize("metric", ["click", "signup", "revenue"])
async def test_explore_events_that_are_delivered_again_stay_out_of_the_test(engine, metric):
    await create_experiment(engine, metrics=METRICS)
    events = [{"unit_id": "u", "metric": metric, "value": 1, "event_id": e} for e in ("e1", "e2")]
    await engine.choose("shop", unit_id="u")
    await engine.reward_batch("shop", events)
    await engine.freeze("shop", PLAN)
    await engine.choose("shop", unit_id="u")
    assert await engine.reward_batch("shop", events) == [{"status": "duplicate"}] * 2
    assert await get_confirm_totals(engine, metric) == (1, 0)


async def test_a_request_retried_across_the_freeze_gets_its_explore_decision(engine):
    await create_experiment(engine)
    first = await engine.choose("shop", unit_id="u", request_id="r")
    await engine.freeze("shop", PLAN)
    assert await engine.choose("shop", unit_id="u", request_id="r") == first
    assert await get_confirm_totals(engine) == (0, 0)


async def test_without_sticky_a_unit_keeps_its_arm_and_counts_per_decision(engine):
    await create_experiment(engine, sticky=False)
    explored = await engine.choose("shop", unit_id="u")
    await engine.freeze("shop", PLAN | {"variance": 0.2})
    decisions = await engine.choose_batch("shop", [{"unit_id": "u"}] * 20)
    (arm,) = {decision["arm"] for decision in decisions}
    await engine.reward_batch("shop", build_rewards([explored, *decisions[:5] * 2]))
    means = (await engine.report("shop")).means
    assert [(m.n, m.mean) for m in means if m.arm == arm] == [(1, pytest.approx(5 / 20))]
    assert await get_explore_totals(engine) == (1, 1)


async def test_anonymous_decisions_are_the_tests_units(engine):
    await create_experiment(engine, anonymous=True, plan=PLAN)
    decisions = await engine.choose_batch("shop", [{}] * 40)
    await engine.reward_batch("shop", build_rewards(decisions[:7] * 2))
    assert {decision["arm"] for decision in decisions} == {"a", "b"}
    assert await get_confirm_totals(engine) == (40, 7)


async def test_a_plan_at_creation_tests_every_arm(engine):
    state = await create_experiment(engine, arms="abcd", plan={"mde": 0.1, "baseline": 0.2})
    assert (state.phase, state.plan.weights) == ("confirm", dict.fromkeys("abcd", 0.25))
    size = samplesize_proportions_2indep_onetail(0.1, 0.2, 0.8, alpha=0.05 / 3)
    assert state.plan.required_units["d"] == pytest.approx(size, rel=0.01)


async def test_rewards_during_the_burn_in_do_not_count(engine):
    await create_experiment(engine, plan=PLAN | {"burn_in_seconds": 3600})
    await engine.choose("shop", unit_id="u")
    assert await send_reward(engine, unit_id="u") == "expired"
    assert await get_confirm_totals(engine) == (1, 0)
