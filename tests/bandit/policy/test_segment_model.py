from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import statsmodels.api as sm

from bandit.policy import CohortCounts, FrozenPolicy
from tests.support.segment_counts import (
    assert_exact_propensities,
    build_counts,
    build_table,
    compute_shares,
    draw_slates,
)

CROSSED = {(2,): [0.06, 0.04, 0.045], (3,): [0.08, 0.12, 0.09]}
NO_COUNTS = CohortCounts.from_columns([], [], [], segments=np.zeros((0, 1)))


@pytest.mark.filterwarnings("ignore:The design matrix is rank-deficient")
def test_rates_match_a_poisson_regression():
    rng = np.random.default_rng(0)
    cohort, first, second, arm = np.array(list(product(range(4), range(3), range(2), range(3)))).T
    log_rates = rng.normal(0, 0.3, (3, 3))[first, arm] + rng.normal(0, 0.3, (2, 3))[second, arm]
    trials = rng.integers(10**5, 10**7, len(arm))
    successes = rng.poisson(trials * 0.01 * np.exp(log_rates) / (1 + cohort))
    cells = np.stack([first, second], axis=1)
    counts = CohortCounts.from_columns(arm, trials, successes, cohort=cohort, segments=cells)
    posterior = build_table(counts, 3, (3, 2)).posterior

    blocks = [cohort, first * 2 + second, first * 3 + arm, second * 3 + arm]
    design = np.hstack([np.eye(block.max() + 1)[block] for block in blocks])
    reference = sm.GLM(successes, design, sm.families.Poisson(), exposure=trials).fit()
    expected = np.log(reference.mu / trials).reshape(4, 6, 3)[0]
    fitted = posterior.coefficients[posterior.layout.encode_cells(cells[:18:3])].sum(1)
    assert np.diff(fitted) == pytest.approx(np.diff(expected), abs=0.002)


@pytest.mark.parametrize(("goal", "winners"), [("higher", [0, 1]), ("lower", [1, 0])])
def test_each_cell_gets_its_own_best_arm(goal, winners):
    table = build_table(build_counts(CROSSED), 3, (4,), goal=goal)
    for cell, winner in zip(CROSSED, winners, strict=True):
        assert table.get_best_arms(cell) == [winner]
        assert compute_shares(table, cell)[winner] > 0.97
    assert table.mean == pytest.approx([0.07, 0.08, 0.0675], rel=0.01)
    assert table.weights == pytest.approx([0.498, 0.498, 0.003], abs=0.01)


@pytest.mark.parametrize("eligible", [None, [2, 0, 2]])
@pytest.mark.parametrize("cell", [(2,), (0,), (900,)], ids=["known", "missing", "appended"])
def test_propensities_equal_frequencies(cell, eligible):
    table = build_table(build_counts(CROSSED, 300), 3, (4,), uniform_share=0.1)
    assert_exact_propensities(draw_slates(table, cell, 3_000, eligible))


def test_no_counts_give_an_even_split():
    table = build_table(NO_COUNTS, 4, (5,))
    assert table.weights == pytest.approx(0.25, abs=0.08)
    assert np.isfinite([table.alpha, table.beta, table.mean, table.regret_per_trial]).all()
    assert table.summarize_segments().winners == []


@pytest.mark.parametrize("rate", [0, 1])
def test_uniform_outcomes_keep_every_arm(rate):
    table = build_table(build_counts({(2,): [rate] * 2, (3,): [rate] * 2}, 10**7), 2, (4,))
    assert table.mean == pytest.approx(rate, abs=0.001)
    assert table.weights.min() > 0.3
    assert np.min([table.alpha, table.beta]) > 0


def test_a_rare_value_borrows_from_the_others():
    rates = {(index,): [0.04, 0.06] for index in range(2, 8)} | {(8,): [0.1, 0.0]}
    trials = dict.fromkeys(rates, (20_000, 20_000)) | {(8,): (10, 10)}
    assert compute_shares(build_table(build_counts(rates, trials), 2, (9,)), (8,))[1] > 0.95


def test_an_effect_only_in_a_pair_of_segments_is_found():
    cells = product((2, 3), repeat=3)
    rates = {cell: [0.06, 0.04] if cell[0] == cell[2] else [0.04, 0.06] for cell in cells}
    table = build_table(build_counts(rates, 5_000), 2, (4, 4, 4))
    assert [table.get_best_arms(cell) for cell in rates] == [[np.argmax(r)] for r in rates.values()]
    assert table.freeze_policy().terms == [[], [0, 2]]


def test_an_arm_served_in_a_richer_cohort_does_not_win():
    def build_cohort(cohort, level, trials):
        rates = dict.fromkeys(CROSSED, (0.05 * level, 0.04 * level))
        return build_counts(rates, dict.fromkeys(rates, trials), cohort=cohort)

    counts = build_cohort(1, 3, (5_000, 10**6)).concatenate_rows(build_cohort(2, 1, (10**6, 5_000)))
    mean = build_table(counts, 2, (4,)).mean
    assert mean[0] / mean[1] == pytest.approx(1.25, rel=0.02)


@pytest.mark.parametrize("is_paired", [True, False])
def test_an_arm_eligible_only_for_a_richer_audience_does_not_win(is_paired):
    columns = {"rival": [1, 0, 2, 0]} if is_paired else {"eligible_set": [7, 7, 9, 9]}
    successes = [1_000, 1_200, 3_000, 2_400]
    counts = CohortCounts.from_columns(
        [0, 1, 0, 2], 20_000, successes, segments=[[2]] * 4, **columns
    )
    mean = build_table(counts, 3, (4,)).mean
    assert mean / mean[0] == pytest.approx([1, 1.2, 0.8], rel=0.02)


def test_a_frequent_eligible_list_gets_an_id_instead_of_a_rival():
    counts = build_counts(CROSSED, 300)
    first = build_table(counts, 3, (4,))
    rivals = draw_slates(first, (2,), 200, [0, 2])[:, 0, 1]
    assert set(rivals[:8]) <= {0, 2}
    assert set(rivals[8:]) == {-1}  # without a refit
    slates = draw_slates(build_table(counts, 3, (4,), first), (2,), 2_000, [2, 0])
    assert_exact_propensities(slates)
    assert (slates[:, 0, 1] == -1).all()
    assert slates[:, 0, 3].all()
    assert first.draw_arms([((2,), [])], lambda: 0.5) == [()]


def test_a_half_life_follows_a_change_of_winner():
    old = build_counts({(2,): [0.06, 0.04]}, 100_000, cohort=1, ages=800)
    counts = old.concatenate_rows(build_counts({(2,): [0.04, 0.06]}, 10_000, cohort=2))
    assert build_table(counts, 2, (3,)).get_best_arms((2,)) == [0]
    assert build_table(counts, 2, (3,), half_life_seconds=100).get_best_arms((2,)) == [1]


def test_a_retired_arm_is_never_served_and_a_new_arm_is_explored():
    counts = build_counts(CROSSED)
    previous = build_table(counts, 3, (4,))
    table = build_table(counts, 4, (4,), previous, active=np.array([False, True, True, True]))
    shares = compute_shares(table, (2,))
    assert shares[0] == table.weights[0] == 0
    assert 0.1 < shares[3] < 0.9
    assert table.freeze_policy().arms == [1, 2, 3]


def test_given_priors_and_a_warm_start_rank_the_arms_before_any_traffic():
    priors = {"prior_alpha": np.array([400.0, 600]), "prior_beta": np.array([9_600.0, 9_400])}
    history = {"warm_start": np.array([[10_000.0, 400], [10_000, 600]])}
    for overrides in (priors, history):
        table = build_table(NO_COUNTS, 2, (4,), **overrides)
        assert table.mean[1] / table.mean[0] == pytest.approx(1.5, rel=0.1)
        assert compute_shares(table, (3,))[1] > 0.9


def test_values_decide_the_winner_in_any_unit():
    counts = build_counts({(2,): [0.05, 0.04], (3,): [0.05, 0.04]})
    tables = []
    for unit in (0.001, 1e6):
        values = unit * np.array([10, 20, 10, 10])
        sums = {"totals": counts.successes * values, "squares": counts.successes * values**2}
        tables.append(table := build_table(replace(counts, **sums), 2, (4,), is_valued=True))
        assert [table.get_best_arms(cell) for cell in CROSSED] == [[1], [0]]
        assert table.mean == pytest.approx([0.5 * unit, 0.6 * unit], rel=0.01)
    assert tables[0].weights == pytest.approx(tables[1].weights)


def test_regret_is_against_the_best_arm_of_each_trials_cell():
    trials = {(2,): (900_000, 50_000, 50_000), (3,): (50_000, 900_000, 50_000)}
    table = build_table(build_counts(CROSSED, trials), 3, (4,))
    regret = np.sum(list(trials.values()), 0) * table.regret_per_trial
    assert regret == pytest.approx([2_000, 1_000, 2_250], rel=0.05)


def test_the_summary_names_the_segment_that_matters():
    rates = {(cell[0], other): rates for cell, rates in CROSSED.items() for other in (2, 3, 4)}
    summary = build_table(build_counts(rates), 3, (4, 5)).summarize_segments()
    assert [(term.segments, term.is_used) for term in summary.terms] == [
        ((0,), True),
        ((1,), False),
    ]
    assert [(winner.cell, winner.arms, winner.p_best) for winner in summary.winners] == [
        ({0: 2}, [0], 1),
        ({0: 3}, [1], 1),
    ]
    assert summary.unpersonalized_arms == [1]
    assert summary.gain == pytest.approx(0.01, rel=0.02)
    assert 0.009 < summary.gain_interval[0] < 0.01 < summary.gain_interval[1] < 0.011


def test_a_frozen_policy_of_ten_segments_is_small_and_survives_json():
    rng = np.random.default_rng(3)
    cells, arm = rng.integers(2, 7, (10_000, 10)), rng.integers(3, size=10_000)
    successes = rng.binomial(40, np.where(arm == cells[:, 4] % 3, 0.07, 0.05))
    table = build_table(CohortCounts.from_columns(arm, 40, successes, segments=cells), 3, (7,) * 10)
    text = table.freeze_policy().model_dump_json()
    policy = FrozenPolicy.model_validate_json(text)
    assert len(text) < 400
    for cell in map(tuple, cells[:50].tolist()):
        best = cell[4] % 3
        assert policy.get_best_arms(cell) == [best]
        assert policy.get_best_arms(cell, [(best + 1) % 3]) == [(best + 1) % 3]
    assert policy.get_best_arms((0,) * 10, []) == []
    assert len(policy.get_best_arms((99,) * 10)) == 1


@pytest.mark.parametrize("trials", [1e-6, 1, 1e15])
@pytest.mark.parametrize("prior", [(np.nan, np.nan), (1e15, 1e15), (1e-9, 1e9), (1e9, 1e-9)])
def test_extreme_counts_and_priors_give_finite_results(trials, prior):
    rates = {(2, 2): [0.0, 0.3, 1.0], (3, 2): [0.5, 0.0, 0.9], (3, 3): [1e-9, 0.2, 0.0]}
    alpha, beta = np.array([prior, (np.nan,) * 2, (np.nan,) * 2]).T
    table = build_table(build_counts(rates, trials), 3, (4, 4), prior_alpha=alpha, prior_beta=beta)
    assert np.isfinite([table.alpha, table.beta, table.mean, table.regret_per_trial]).all()
    assert table.weights.sum() == pytest.approx(1)
    assert np.isfinite(table.summarize_segments().gain)
