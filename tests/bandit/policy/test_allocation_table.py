import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bandit.policy import StackedCohorts, fit_comparable_counts
from tests.support.allocation import build_table


def test_given_priors_decide_without_counts():
    result = build_table([], prior_alpha=np.array([1.0, 2.0]))
    assert result.p_best == pytest.approx([1 / 3, 2 / 3])
    assert result.regret_per_trial == pytest.approx([3 / 4 - 1 / 2, 3 / 4 - 2 / 3], abs=1e-6)


@pytest.mark.parametrize(
    "cells, alpha, beta",
    [
        ([(7, 0, 1000, 40), (7, 1, 300, 21)], [41, 22], [961, 280]),
        ([(1, 0, 900, 0), (1, 1, 10, 0), (2, 1, 500, 0)], [1, 1], [901, 511]),
        ([(1, 0, 900, 900), (1, 1, 10, 10), (2, 1, 500, 500)], [901, 511], [1, 1]),
    ],
    ids=["one cohort", "no successes", "no failures"],
)
def test_falls_back_to_the_textbook_posterior(cells, alpha, beta):
    result = build_table(cells)
    assert result.alpha == pytest.approx(alpha)
    assert result.beta == pytest.approx(beta)


def test_level_drop_does_not_favor_the_arm_with_less_traffic():
    # Arm 1 is a fifth better in both cohorts, yet pools to 2.9% against 4.9%.
    cells = [(1, 0, 10_000, 500), (1, 1, 10_000, 600), (2, 0, 500, 10), (2, 1, 60_000, 1440)]
    assert build_table(cells).p_best[1] > 0.99


def test_single_arm_cohorts_add_no_certainty():
    compared = [(1, 0, 1000, 50), (1, 1, 1000, 55)]
    alone = [(2, 0, 10**6, 90_000), (3, 1, 10**6, 20_000)]
    assert build_table(compared + alone).p_best == pytest.approx(
        build_table(compared).p_best, abs=0.1
    )


def test_the_order_and_ids_of_cells_do_not_matter():
    rng = np.random.default_rng(0)
    cells = [
        (cohort, arm, 400, rng.integers(40), rival)
        for cohort in range(5)
        for arm in range(3)
        for rival in range(-1, 3)
    ]
    shuffled = [(10**12 - 977 * cell[0], *cell[1:]) for cell in rng.permutation(cells)]
    assert build_table(shuffled, 3).alpha == pytest.approx(build_table(cells, 3).alpha)


def test_the_simulator_and_the_server_get_one_posterior():
    rng = np.random.default_rng(1)
    trials = rng.integers(0, 2000, (6, 3, 4))
    successes = rng.binomial(trials, rng.uniform(0.01, 0.1, (6, 1, 4)))
    stacked = StackedCohorts(trials * 1.0, successes.sum(0) * 1.0, successes.sum(1) * 1.0)
    counts = fit_comparable_counts(stacked)
    for run in range(4):
        cells = [(*at, trials[*at, run], successes[*at, run]) for at in np.ndindex(6, 3)]
        result = build_table(cells, 3)
        assert result.alpha == pytest.approx(1 + counts.successes[:, run], rel=1e-4)
        assert result.beta == pytest.approx(1 + counts.failures[:, run], rel=1e-4)


def test_counts_halve_each_half_life_and_then_expire():
    cells = [(1, 0, 800, 40, -1, 200), (1, 1, 800, 80, -1, 200), (0, 0, 1e9, 1e9, -1, 1001)]
    result = build_table(cells, half_life_seconds=100)
    assert result.alpha == pytest.approx([11, 21])
    assert result.beta == pytest.approx([191, 181])


def test_retired_arm_has_no_weight_and_still_links_cohorts():
    cells = [(1, 0, 9000, 900), (1, 2, 9000, 1080), (2, 1, 9000, 540), (2, 2, 9000, 450)]
    result = build_table(cells, 3, active=np.array([True, True, False]))
    assert result.p_best[1] > 0.99
    assert result.weights == pytest.approx([0.005, 0.995, 0], abs=0.01)
    assert result.weights[2] == result.p_best[2] == 0


def test_only_active_arm_has_weight_one():
    result = build_table([(1, 0, 50, 9), (1, 1, 50, 1)], active=np.array([False, True]))
    assert result.weights.tolist() == [0, 1]
    assert result.regret_per_trial[1] == pytest.approx(0, abs=1e-12)


def test_a_clear_leader_has_no_regret_over_a_billion_trials():
    result = build_table([(1, 0, 1e9, 5e7), (1, 1, 1e7, 4e5)])
    assert result.regret_per_trial @ [1e9, 1e7] == pytest.approx(1e5, rel=1e-4)


@settings(deadline=None, derandomize=True, max_examples=150)
@given(
    st.lists(
        st.tuples(
            st.integers(0, 3),
            st.integers(0, 3),
            st.sampled_from([1, 2, 50, 10**4, 10**9]),
            st.sampled_from([0, 1e-4, 0.5, 1]),
            st.integers(-1, 3),
        ),
        unique_by=lambda cell: (cell[0], cell[1], cell[4]),
    ),
    st.lists(st.sampled_from([0.01, 1, 1e9]), min_size=8, max_size=8),
)
def test_weights_sum_to_one_and_respect_the_floor(cells, priors):
    cells = [(t, arm, n, int(n * rate), rival) for t, arm, n, rate, rival in cells]
    alpha, beta = np.reshape(priors, (2, 4))
    with np.errstate(divide="raise", invalid="raise", over="raise"):
        result = build_table(cells, 4, prior_alpha=alpha, prior_beta=beta, uniform_share=0.2)
    assert np.isfinite([result.alpha, result.beta, result.mean, result.regret_per_trial]).all()
    assert result.weights.sum() == pytest.approx(1)
    assert result.weights.min() >= 0.05


def test_pairs_seen_once_still_rank_their_arms():
    # Arm 0 meets 600 rivals, each once. It converts at 30% when served, and they at 10%.
    cells = [(0, 0, 1, rival % 20 < 6, rival) for rival in range(1, 601, 2)]
    cells += [(0, rival, 1, rival % 20 == 0, 0) for rival in range(2, 601, 2)]
    result = build_table(cells, 601, prior_alpha=np.full(601, 0.01), prior_beta=np.full(601, 0.01))
    assert result.alpha[0] > 20
    assert result.alpha[0] / (result.alpha[0] + result.beta[0]) > 0.25


def test_refit_from_a_previous_table_matches_a_fresh_fit():
    rows = [(1, 0, 10_000, 500), (1, 1, 10_000, 520), (2, 0, 500, 10), (2, 1, 60_000, 1440)]
    refitted = build_table(rows, previous=build_table(rows[:2]))
    assert refitted.weights == pytest.approx(build_table(rows).weights, abs=1e-3)


def test_the_regret_of_2000_untried_arms_is_accurate_in_little_memory():
    arm_count = 2_000
    uniform, fitted = (build_table([], arm_count, fit_prior=each) for each in (False, True))
    assert uniform.regret_per_trial == pytest.approx(arm_count / (arm_count + 1) - 0.5, rel=1e-3)
    tracemalloc.start()
    try:
        assert fitted.regret_per_trial.min() > 0
        assert tracemalloc.get_traced_memory()[1] < 50e6
    finally:
        tracemalloc.stop()
