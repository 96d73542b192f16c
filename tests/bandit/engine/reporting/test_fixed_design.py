import asyncio
from collections import Counter

import pytest
from scipy.stats import chi2_contingency

from bandit.engine import Engine
from bandit.errors import Conflict
from tests.support.confirm import build_interleaved_units
from tests.support.journey import (
    PLAN,
    build_requests,
    build_rewards,
    create_experiment,
    get_time,
    wait_until_async,
)
from tests.support.redis_server import RedisServer

pytestmark = pytest.mark.anyio
SHORT_WINDOW = {"window_seconds": 1, "lateness_seconds": 2}
SMALL = PLAN | {"min_duration_seconds": 0}


def build_split_requests(state, **sizes):
    """Return requests whose units hash to the arms in exactly these numbers."""
    return [
        {"unit_id": unit_id} for unit_id, _, _ in build_interleaved_units(dict(state.plan), sizes)
    ]


async def run_test(engine, name, rates, plan=SMALL):
    """Return each arm's units and successes. `rates` are met exactly, not on average."""
    requests = build_split_requests(
        await create_experiment(engine, name, plan=plan, **SHORT_WINDOW), a=500, b=500
    )
    before, enrolled, succeeded = get_time(), Counter(), Counter()
    clicked = []
    for decision in await engine.choose_batch(name, requests):
        if decision["recorded"]:
            enrolled[arm := decision["arm"]] += 1
            if succeeded[arm] + 1 <= rates[arm] * enrolled[arm]:
                succeeded[arm] += 1
                clicked.append(decision)
    await engine.reward_batch(name, build_rewards(clicked, occurred_at=before))
    return enrolled, succeeded


@pytest.fixture(scope="module")
async def finished_tests(tmp_path_factory):
    """An engine whose tests have all reached their verdicts, and what was sent to each."""
    worlds = {"better": 0.4, "worse": 0.08, "unclear": 0.25, "overruled": 0.4}
    with RedisServer(tmp_path_factory.mktemp("redis")) as redis:
        async with Engine.open(redis.url, deadline_seconds=20) as engine:
            sent = {
                name: await run_test(engine, name, {"a": 0.2, "b": rate})
                for name, rate in worlds.items()
            }
            await run_test(engine, "too-soon", {"a": 0.2, "b": 0.4}, PLAN)

            # A caller that hashes for itself, and loses most of one arm's units.
            state = await create_experiment(engine, "lopsided", plan=SMALL, **SHORT_WINDOW)
            await engine.choose_batch("lopsided", build_split_requests(state, a=750, b=250))
            await engine.choose_batch("lopsided", build_split_requests(state, a=600, b=400))

            async def has_all_verdicts():
                states = await asyncio.gather(*map(engine.show, [*worlds, "lopsided"]))
                return all(state.verdict for state in states)

            await wait_until_async(has_all_verdicts)  # without anyone asking for a report
            yield engine, sent


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("better", "ship"),
        ("worse", "keep_control"),
        ("unclear", "inconclusive"),
        ("lopsided", "invalid"),
    ],
)
async def test_a_finished_test_gives_the_verdict_that_its_data_deserves(
    finished_tests, name, verdict
):
    report = await finished_tests[0].report(name)
    assert (report.status, report.verdict) == ("final", verdict)
    assert report.srm.alarm == (verdict == "invalid")
    assert report.reasons


async def test_the_report_agrees_with_scipy_on_what_was_sent(finished_tests):
    engine, sent = finished_tests
    (n, successes), report = sent["unclear"], await engine.report("unclear")
    (comparison,) = report.comparisons
    assert report.units == n
    assert (comparison.n_control, comparison.n) == (n["a"], n["b"])
    assert comparison.mean_control == pytest.approx(successes["a"] / n["a"])
    assert comparison.effect == pytest.approx(successes["b"] / n["b"] - successes["a"] / n["a"])
    assert comparison.ci[0] < comparison.effect < comparison.ci[1]
    table = [[successes[arm], n[arm] - successes[arm]] for arm in "ab"]
    expected = chi2_contingency(table, correction=False).pvalue
    assert comparison.p_value == pytest.approx(expected, rel=0.02)


async def test_enrolment_closes_as_soon_as_every_arm_has_its_units(finished_tests):
    engine, sent = finished_tests
    required = (await engine.show("better")).plan.required_units
    assert min(n - required[arm] for arm, n in sent["better"][0].items()) == 0
    newcomer = await engine.choose("better", unit_id="newcomer")
    assert (newcomer["arm"], newcomer["reason"], newcomer["recorded"]) == ("a", "closed", False)
    assert (await engine.choose("better", unit_id="u0"))["reason"] == "sticky"


async def test_a_large_effect_does_not_cut_the_minimum_duration_short(finished_tests):
    engine, _ = finished_tests
    report = await engine.report("too-soon")
    assert (report.status, report.verdict) == ("collecting", None)
    assert sum(report.units.values()) == 1000
    assert report.remaining.days == pytest.approx(28, abs=0.01)


async def test_the_final_report_never_changes(finished_tests):
    engine, _ = finished_tests
    report = await engine.report("overruled")
    await engine.reward_batch("overruled", build_requests(500))
    state = await engine.conclude("overruled", "a")
    assert state.history[-1].detail["override"]
    assert await engine.report("overruled") == report


async def test_an_unfinished_test_says_how_many_units_and_days_remain(engine):
    required = (await create_experiment(engine, plan=PLAN)).plan.required_units
    await engine.choose_batch("shop", build_requests(50))
    report = await engine.report("shop")
    assert (report.status, report.verdict) == ("collecting", None)
    assert report.remaining.units == {arm: required[arm] - n for arm, n in report.units.items()}
    assert report.remaining.days == pytest.approx(28 + 7 + 2, abs=0.01)


async def test_the_sample_ratio_check_is_quiet_on_a_planned_95_to_5(engine):
    state = await create_experiment(engine, plan=PLAN | {"weights": {"a": 95, "b": 5}})
    await engine.choose_batch("shop", build_split_requests(state, a=945, b=55))
    srm = (await engine.report("shop")).srm
    assert srm.expected == pytest.approx({"a": 950, "b": 50})
    assert not srm.alarm


async def test_there_is_no_report_before_the_freeze(engine):
    await create_experiment(engine)
    with pytest.raises(Conflict, match="freeze"):
        await engine.report("shop")


async def test_a_test_that_is_concluded_early_ships_nothing(engine):
    await create_experiment(engine, plan=PLAN)
    decisions = await engine.choose_batch("shop", build_requests(60))
    await engine.reward_batch("shop", build_rewards(d for d in decisions if d["arm"] == "b"))
    await engine.conclude("shop", "b")
    report = await engine.report("shop")
    assert (report.status, report.winner) == ("final", None)
    assert report.notes[-1].startswith("As the test was cut short")
