import numpy as np
import pytest

from bandit.policy import CohortCounts, frequent_sets
from tests.support.segment_counts import assert_exact_propensities, build_table, draw_slates

RATES = np.array([0.03, 0.05, 0.06, 0.02, 0.04])
BIAS = np.array([1, 0.5, 0.2])


def build_slate_counts(trials, rates=RATES, **columns):
    arm, position = np.indices((5, 3)).reshape(2, -1)
    trials = np.broadcast_to(trials, (5, 3)).ravel()
    successes = trials * rates[arm] * BIAS[position]
    return CohortCounts.from_columns(arm, trials, successes, position=position, **columns)


def test_position_bias_is_learned_and_does_not_favour_the_arm_shown_first():
    trials = np.full((5, 3), 20_000)
    trials[0, 0] = trials[2, 2] = 2_000_000
    table = build_table(build_slate_counts(trials), 5, slate_size=3)
    assert table.position_levels == pytest.approx(BIAS, rel=0.01)
    assert table.mean == pytest.approx(RATES, rel=0.02)
    assert table.get_best_arms(()) == [2, 1, 4]
    assert table.freeze_policy().get_best_arms((), [3, 0]) == [0, 3]


@pytest.mark.parametrize(("eligible", "size"), [(None, 3), ([0, 1, 2, 4], 3), ([3, 1, 3], 2)])
def test_slates_are_distinct_with_exact_propensities(eligible, size):
    table = build_table(build_slate_counts(200), 5, slate_size=3, uniform_share=0.2)
    slates = draw_slates(table, (), 3_000, eligible)
    assert slates.shape[1] == size
    assert (np.diff(np.sort(slates[:, :, 0])) > 0).all()
    assert set(slates[:, :, 0].flat) == set(eligible or range(5))
    assert_exact_propensities(slates)


def test_an_infrequent_list_has_exact_propensities_and_a_rival_at_each_position(monkeypatch):
    monkeypatch.setattr(frequent_sets, "_MIN_SET_FREQUENCY", 10**9)
    table = build_table(build_slate_counts(200), 5, slate_size=3, uniform_share=0.2)
    slates = draw_slates(table, (), 3_000, [0, 1, 2, 4])
    assert set(slates[:, :, 1].flat) == {0, 1, 2, 4}
    assert_exact_propensities(slates)


def test_each_cell_gets_its_own_slate():
    counts = build_slate_counts(100_000, segments=[[2]] * 15).concatenate_rows(
        build_slate_counts(100_000, 0.08 - RATES, segments=[[3]] * 15)
    )
    table = build_table(counts, 5, (4,), slate_size=3, uniform_share=0)
    for cell, expected in {(2,): [2, 1, 4], (3,): [3, 0, 4]}.items():
        assert table.get_best_arms(cell) == expected
        assert (draw_slates(table, cell, 20)[:, :, 0] == expected).all()


def test_fewer_active_arms_than_positions_give_a_shorter_slate():
    active = np.array([True, False, True, False, False])
    table = build_table(build_slate_counts(10_000), 5, slate_size=3, active=active)
    assert draw_slates(table, (), 5).shape[1] == 2
    assert table.summarize_segments().unpersonalized_arms == [2, 0]
    assert np.isfinite(table.regret_per_trial).all()


def test_regret_sums_to_the_gap_to_the_best_slate():
    trials = np.full((5, 3), 1_000_000)
    table = build_table(build_slate_counts(trials), 5, slate_size=3)
    expected = 5_000_000 * (np.sort(RATES)[:-4:-1] - RATES.mean()) @ BIAS
    assert trials.sum(1) @ table.regret_per_trial == pytest.approx(expected, rel=0.01)


def test_new_items_are_tried_without_taking_over_the_first_position():
    arm, position = np.indices((80, 3)).reshape(2, -1)
    rates = np.random.default_rng(0).lognormal(np.log(0.05), 0.4, 80)
    successes = 2_000 * rates[arm] * BIAS[position]
    counts = CohortCounts.from_columns(arm, 2_000, successes, position=position)
    is_new = draw_slates(build_table(counts, 85, slate_size=3), (), 2_000)[:, :, 0] >= 80
    assert is_new.any(1).mean() > 0.05
    assert is_new[:, 0].mean() < 0.5
