import numpy as np
import pytest

from bandit.analysis import ship_chances
from bandit.analysis.evidence import Evidence
from bandit.analysis.metric_analysis import AnalysisContext
from bandit.errors import InvalidInput
from bandit.experiment import Plan
from simulations import World
from simulations.fixed_split import build_rules, run_test
from simulations.journeys import simulate_journeys
from simulations.returning import Population, ReturningTest
from simulations.true_arms import TrueArms

ARMS = TrueArms(np.array([[[0.1], [0.14]], [[1], [1]], [[0], [0]]]), is_valued=False, goal="higher")


def build_test_rules(mde=0.02, design="fixed"):
    return build_rules(Plan(mde=mde, design=design), {"0": 0.5, "1": 0.5}, ARMS, 0.1, 0)


def draw_weekly_rates(population):
    """Return the rates as [period, arm, week] of a very large test, and its units."""
    rules, rng = build_test_rules(0.0002), np.random.default_rng(0)
    test = ReturningTest.draw_units(population, rules, ARMS.rates[:, 0], rng)
    data, _ = test.build_inputs(len(test.counts))
    return data.follow_up.mean[:, :4].reshape(-1, 2, 4), data.cells.units.reshape(-1, 2, 1)


def test_heavy_users_enrol_first_and_the_first_week_has_each_arms_rate():
    rates, units = draw_weekly_rates(Population())
    assert (rates * units).sum(axis=0)[:, 0] / units.sum(axis=0)[:, 0] == pytest.approx(
        [0.1, 0.14], abs=3e-4
    )
    assert rates[0, 0, 1] > 2 * rates[-1, 0, 1]
    assert units[0].sum() > 2 * units[10].sum()


def test_converting_sooner_adds_no_conversions():
    rates, units = draw_weekly_rates(Population(gain="sooner", converts_once=True))
    control, challenger = (rates * units).sum(axis=0) / units.sum(axis=0)
    assert challenger[0] - control[0] == pytest.approx(0.04, abs=5e-4)
    assert challenger.sum() == pytest.approx(control.sum(), abs=5e-4)


@pytest.mark.parametrize("design", ["fixed", "sequential"])
@pytest.mark.parametrize(
    ("population", "ships"),
    [
        (Population(), True),
        (Population(converts_once=True, visits_per_week=7), True),
        (Population(gain="novelty"), False),
        (Population(gain="sooner", converts_once=True), False),
    ],
)
def test_only_a_lasting_gain_ships(design, population, ships):
    rules, rng = build_test_rules(design=design), np.random.default_rng(0)
    verdicts = [run_test(rules, ARMS, rng, population=population).verdict for _ in range(12)]
    assert verdicts.count("ship") == pytest.approx(12 * ships, abs=2)


def test_reading_the_report_every_period_changes_no_verdict():
    rules = build_test_rules(design="sequential")
    once, often = (
        run_test(rules, ARMS, np.random.default_rng(0), peek=peek, population=Population())
        for peek in (False, True)
    )
    assert (once.verdict, once.units) == (often.verdict, often.units)


def test_shipping_a_novelty_is_wrong():
    arguments = {
        "horizon": 4_000,
        "runs": 10,
        "workers": 1,
        "population": Population(gain="novelty"),
    }
    results = simulate_journeys(World([0.1, 0.14]), Plan(mde=0.02), **arguments).approaches
    assert results["bandit"].wrong_ships == 1
    assert results["explore-confirm"].wrong_ships <= 0.2
    with pytest.raises(InvalidInput, match="takes rates"):
        simulate_journeys(World([0.1, 0.14], values=[3, 3]), Plan(mde=0.02), **arguments)


def test_the_forecast_gives_the_share_of_returning_tests_that_ship():
    rules, rng, ship_count = build_test_rules(), np.random.default_rng(0), 0
    for _ in range(1_500):
        test = ReturningTest.draw_units(Population(), rules, np.array([0.1, 0.12]), rng)
        aggregates, progress = test.build_inputs(len(test.counts))
        context = AnalysisContext(aggregates, rules, always_valid=False, progress=progress)
        with np.errstate(all="ignore"):
            ship_count += Evidence(context, np.array([context.period_count])).ships.item()
    assert ship_chances(mde=0.02)[1] == pytest.approx(ship_count / 1_500, abs=0.06)
