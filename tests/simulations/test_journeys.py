import numpy as np
import pytest

from bandit.errors import InvalidInput
from bandit.experiment import Plan
from simulations import World
from simulations.fixed_split import build_rules, run_test
from simulations.journeys import simulate_journeys
from simulations.runner import build_blocks

SMALL = {"horizon": 4_000, "batch_size": 200, "workers": 1}


def run_journeys(rates, runs, plan=None, **options):
    plan = Plan(**{"mde": 0.02} | (plan or {}))
    return simulate_journeys(World(rates), plan, runs=runs, **SMALL | options).approaches


def test_confirming_removes_the_winners_curse():
    actual = run_journeys([0.2] * 4, 400, {"practical_effect": 0})
    confirmed, own = actual["explore-confirm"], actual["bandit-tested"]
    assert confirmed.reported == own.reported == pytest.approx(300, abs=30)
    assert confirmed.wrong_ships == confirmed.ships < 0.04
    assert abs(confirmed.bias) < 0.0015 < 0.015 < own.bias
    assert confirmed.coverage == pytest.approx(0.95, abs=0.04)
    assert actual["bandit"].wrong_ships == own.reported / 400
    assert actual["bandit-peeked"].wrong_ships > 0.1
    assert (confirmed.regret_mean, confirmed.missed_winners) == (0, None)


def test_units_and_regret_follow_from_the_plan():
    """A rate of 0.2 against 0.25 needs 1,094 units an arm."""
    actual = run_journeys([0.2, 0.3], 40, {"mde": 0.05})
    plain, confirmed, bandit = actual["abn"], actual["explore-confirm"], actual["bandit"]
    assert plain.units_mean == pytest.approx(2 * 1_094, rel=0.04)
    assert plain.regret_mean == pytest.approx(0.1 * 1_094, rel=0.04)
    assert bandit.units_mean == 4_000
    assert confirmed.units_mean - 4_000 == pytest.approx(plain.units_mean, rel=0.1)
    assert confirmed.regret_mean - bandit.regret_mean == pytest.approx(plain.regret_mean, rel=0.1)
    assert confirmed.missed_winners == pytest.approx(1 - confirmed.ships)
    assert confirmed.missed_winners < 0.15
    assert confirmed.regret_per_unit_after == pytest.approx(0.1 * confirmed.missed_winners)


def test_no_test_is_run_where_control_leads():
    record = run_journeys([0.5, 0.1], 5)["explore-confirm"]
    assert (record.units_mean, record.reported, record.ships, record.bias) == (4_000, 0, 0, None)


@pytest.mark.parametrize("design", ["fixed", "sequential"])
@pytest.mark.parametrize("seed", range(6))
def test_reading_the_report_after_every_period_changes_nothing(design, seed):
    (arms,) = build_blocks(World([0.2, 0.17 + 0.012 * seed]), runs=1, seed=0)
    rules = build_rules(Plan(mde=0.02, design=design), {"0": 0.5, "1": 0.5}, arms, 0.2, 0.16)
    once, often = (
        run_test(rules, arms, np.random.default_rng(seed), peek=peek) for peek in (False, True)
    )
    assert (often.verdict, often.units) == (once.verdict, once.units)
    assert often.comparisons[0].ci == pytest.approx(once.comparisons[0].ci)


def test_neither_the_cores_nor_the_other_approaches_change_a_result():
    sets = [[0.2, 0.3], [0.1, 0.2, 0.3]]
    alone = run_journeys(sets, 20, approaches=["explore-confirm"])["explore-confirm"]
    assert run_journeys(sets, 20, workers=2)["explore-confirm"] == alone
    assert 0 < alone.reported < 20  # control is not always the best arm of a set


def test_a_world_that_changes_is_refused():
    with pytest.raises(InvalidInput, match="no delay"):
        simulate_journeys(World([0.1, 0.2], delay=5), Plan(mde=0.1), horizon=10, runs=1)


def test_journeys_with_values_ship_the_arm_that_earns_most():
    # The second arm converts most and earns least: 2.0, 1.5 and 2.7 a trial.
    world = World([0.2, 0.3, 0.15], values=[10, 5, 18], value_sigma=0.5)
    results = simulate_journeys(world, Plan(mde=0.4), runs=60, **SMALL).approaches
    for result in results["explore-confirm"], results["abn"]:
        assert result.ships > 0.8  # 94% in theory
        assert result.wrong_ships == 0
        assert abs(result.bias) < 0.06
        assert result.coverage > 0.85
    # Control's variance is 0.2 * 100 * exp(0.25) - 4 = 21.7, so an arm needs 2,127 units.
    assert results["explore-confirm"].units_mean - 4_000 == pytest.approx(2 * 2_127, rel=0.15)


def test_journeys_follow_a_lower_goal():
    world = World([0.2, 0.1, 0.3], goal="lower")
    results = simulate_journeys(world, Plan(mde=0.05), runs=30, **SMALL).approaches
    for result in results.values():
        assert result.ships > 0.9
        assert result.regret_per_unit_after < 0.02
    assert abs(results["explore-confirm"].bias) < 0.01
