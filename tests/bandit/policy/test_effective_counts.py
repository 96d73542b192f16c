import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from bandit.policy import CohortCounts, ModelSettings, build_allocation_table
from simulations import History, Thompson
from tests.support.allocation import build_table


def build_valued_table(samples, cohorts=0, ages=0, arms=None, **overrides):
    """`samples` holds one array of trial totals for each row."""
    arms = range(len(samples)) if arms is None else arms
    trials, successes, totals, squares = np.transpose(
        [(len(row), np.count_nonzero(row), np.sum(row), np.sum(np.square(row))) for row in samples]
    )
    counts = CohortCounts.from_columns(
        arms, trials, successes, totals=totals, squares=squares, cohort=cohorts, ages=ages
    )
    model = ModelSettings.from_arm_count(max(arms) + 1, is_valued=True, **overrides)
    return build_allocation_table(counts, model, np.random.default_rng(0))


def draw_orders(rate, mean_order, trial_count, seed, sigma=0.8):
    rng = np.random.default_rng(seed)
    orders = mean_order * rng.lognormal(-(sigma**2) / 2, sigma, trial_count)
    return orders * (rng.random(trial_count) < rate)


PRICES = [
    draw_orders(*arm, 30_000, seed) for seed, arm in enumerate([(0.06, 10), (0.04, 25), (0.02, 40)])
]


@pytest.mark.parametrize("goal, best_arm", [("higher", 1), ("lower", 0)])
def test_weights_follow_revenue_and_not_conversion(goal, best_arm):
    table = build_valued_table(PRICES, goal=goal)
    means = np.mean(PRICES, axis=1)
    assert table.weights[best_arm] > 0.98
    assert table.mean == pytest.approx(means, rel=0.02)
    assert table.regret_per_trial == pytest.approx(abs(means - means[best_arm]), abs=0.02)


@pytest.mark.parametrize("factor", [1e-9, 0.001, 1e6, 1e12])
def test_unit_of_value_changes_no_weight(factor):
    samples = [sample[:600] for sample in PRICES]
    table, scaled = (build_valued_table([row * f for row in samples]) for f in (1, factor))
    assert scaled.weights == pytest.approx(table.weights, rel=1e-6)
    assert scaled.mean == pytest.approx(table.mean * factor, rel=1e-6)
    assert scaled.regret_per_trial == pytest.approx(table.regret_per_trial * factor, rel=1e-6)


@pytest.mark.parametrize("rate, sigmas", [(0.05, (0.8, 0.8)), (1, (0.2, 0.2)), (1, (0.3, 1.2))])
def test_p_best_matches_the_normal_approximation(rate, sigmas):
    samples = [draw_orders(rate, 12, 40_000, seed, sigma) for seed, sigma in enumerate(sigmas)]
    error = np.hypot(*stats.sem(samples, axis=1))
    samples[1] *= (samples[0].mean() + error) / samples[1].mean()
    assert build_valued_table(samples).p_best[1] == pytest.approx(stats.norm.cdf(1), abs=0.015)


def test_values_are_compared_within_cohorts():
    # Arm 1 earns a fifth more in both cohorts, but had most of its traffic in the poor one.
    rows = [(0.05, 30, 60_000), (0.05, 36, 60_000), (0.02, 30, 1_000), (0.02, 36, 200_000)]
    samples = [draw_orders(*row, seed) for seed, row in enumerate(rows)]
    assert build_valued_table(samples, [1, 1, 2, 2], arms=[0, 1, 0, 1]).p_best[1] > 0.95


def test_half_life_decays_values():
    samples = [PRICES[1], PRICES[0], PRICES[0][:5_000], PRICES[1][:5_000]]
    rows = {"cohorts": [1, 1, 2, 2], "arms": [0, 1, 0, 1], "ages": [800, 800, 0, 0]}
    assert build_valued_table(samples, **rows).p_best[0] > 0.99
    assert build_valued_table(samples, **rows, half_life_seconds=100).p_best[1] > 0.99


def test_given_prior_of_a_valued_arm_describes_its_conversion():
    priors = {"prior_alpha": np.array([np.nan, 8]), "prior_beta": np.array([np.nan, 92])}
    table = build_valued_table([PRICES[1], []], **priors)
    assert table.mean[1] == pytest.approx(2 * table.mean[0], rel=0.1)  # 8% against 4%


@settings(deadline=None, derandomize=True, max_examples=80)
@given(
    st.lists(
        st.lists(st.sampled_from([0, 1e-200, 1e-9, 1, 7, 1e15]), max_size=4), min_size=4, max_size=4
    )
)
def test_any_values_give_finite_weights(samples):
    with np.errstate(divide="raise", invalid="raise", over="raise"):
        table = build_valued_table(samples, [1, 1, 2, 2], arms=[0, 1, 0, 1])
        assert np.isfinite([table.mean, table.regret_per_trial]).all()
    assert table.weights.sum() == pytest.approx(1)


def test_simulator_and_server_fit_the_same_valued_posterior():
    history = History(1, is_valued=True)
    history.add_arms(3)
    samples = np.array(PRICES)[..., None]
    sums = np.stack([samples.sum(1), (samples**2).sum(1)])[:, None]
    served, successes = np.full((3, 1), 30_000.0), (samples > 0).sum(1)
    history.record(90_000, served, successes, np.random.default_rng(0), lambda _: sums)
    alpha, beta = Thompson().fit_posterior(history)
    table = build_valued_table(PRICES)
    assert (alpha[:, 0], beta[:, 0]) == (pytest.approx(table.alpha), pytest.approx(table.beta))


HISTORY = np.array([[50_000, 2_000], [50_000, 3_000], [0, 0]], float)


def test_warm_start_ranks_the_arms_before_any_traffic():
    table = build_table([], 3, fit_prior=True, warm_start=HISTORY)
    assert table.mean[:2] == pytest.approx([0.04, 0.06], rel=0.03)
    assert table.p_best[0] < 0.01 < 0.1 < table.p_best[2] < table.p_best[1]


def test_only_the_ratios_of_a_warm_start_carry_over():
    # Every rate has since halved. The new arm is the best, although below both past rates.
    rows = [(1, 0, 20_000, 400), (1, 1, 20_000, 600), (1, 2, 20_000, 720)]
    table = build_table(rows, 3, fit_prior=True, warm_start=HISTORY)
    assert table.mean == pytest.approx([0.02, 0.03, 0.036], rel=0.04)
    assert table.p_best[2] > 0.99


def test_new_traffic_overrules_a_large_warm_start():
    rows = [(1, 0, 20_000, 1_200), (1, 1, 20_000, 800)]
    assert build_table(rows, 2, fit_prior=True, warm_start=1e4 * HISTORY[:2]).p_best[0] > 0.99
