from collections import Counter
from random import Random

import numpy as np
import pytest

from bandit.policy import (
    NO_RIVAL,
    CohortCounts,
    ModelSettings,
    build_allocation_table,
    frequent_sets,
)
from tests.support.allocation import build_table

ROWS = [(1, arm, 200, 10 + 2 * arm) for arm in range(5)]


@pytest.fixture
def no_frequent_sets(monkeypatch):
    monkeypatch.setattr(frequent_sets, "_MIN_SET_FREQUENCY", 10**9)


def draw_eligible(table, eligible, count, seed=0):
    return [draw for (draw,) in table.draw_arms([((), eligible)] * count, Random(seed).random)]


@pytest.mark.parametrize("arm_count", [5, 256, 300])
def test_arm_and_rival_are_independent_draws_at_the_stated_propensity(arm_count, no_frequent_sets):
    rows = [(1, arm, 200, 10 + arm % 5) for arm in range(arm_count)]
    eligible = [arm_count - 1, 0, 2]
    draws = draw_eligible(build_table(rows, arm_count, uniform_share=0.1), eligible, 20_000)
    propensities = {arm: propensity for arm, _, propensity, _ in draws}
    assert sorted(propensities) == sorted(eligible)
    assert sum(propensities.values()) == pytest.approx(1)
    for (arm, rival), count in Counter(draw[:2] for draw in draws).items():
        assert count / 20_000 == pytest.approx(propensities[arm] * propensities[rival], abs=0.012)


def test_repeated_arms_count_once(no_frequent_sets):
    draws = draw_eligible(build_table(ROWS, 5, uniform_share=1), [2, 0, 2, 2], 2_000)
    assert {propensity for _, _, propensity, _ in draws} == {0.5}
    assert 900 < sum(arm == 0 for arm, *_ in draws) < 1_100


def test_mixed_batch_keeps_its_order():
    requests = [((), eligible) for eligible in ([3], [], None, [0, 1], [4])]
    only, empty, unrestricted, pair, last = build_table(ROWS, 5).draw_arms(
        requests, Random(0).random
    )
    assert (only[0][:3], last[0][:3]) == ((3, 3, pytest.approx(1)), (4, 4, pytest.approx(1)))
    assert not empty
    assert unrestricted[0][1] == NO_RIVAL
    assert set(pair[0][:2]) <= {0, 1}


def test_list_of_all_active_arms_equals_no_list():
    table = build_table(ROWS, 5, active=np.array([True, False, True, True, True]))
    assert draw_eligible(table, [4, 0, 2, 3, 0], 200) == draw_eligible(table, None, 200)


def test_frequent_list_gets_a_set_id_and_the_weights_of_its_own_arms():
    first = build_table(ROWS, 5)
    assert [draw[3] > 0 for draw in draw_eligible(first, [3, 0, 1], 10)] == [False] * 8 + [True] * 2
    draws = draw_eligible(build_table(ROWS, 5, previous=first), [0, 1, 3], 5_000)
    ((rival, set_id),) = {(rival, set_id) for _, rival, _, set_id in draws}
    assert rival == NO_RIVAL
    assert 0 < set_id < 2**32
    weights = build_table(ROWS, 5, active=np.isin(range(5), [0, 1, 3])).weights
    for (arm, _, propensity, _), count in Counter(draws).items():
        assert propensity == pytest.approx(weights[arm])
        assert count / 5_000 == pytest.approx(propensity, abs=0.02)


def test_list_stops_being_frequent_when_others_replace_it():
    table = build_table(ROWS, 5)
    draw_eligible(table, [0, 1], 100)
    assert draw_eligible(table, [2, 3], 100)[-1][3]
    table = build_table(ROWS, 5, previous=table)
    assert draw_eligible(table, [0, 1], 1)[0][3] == 0 != draw_eligible(table, [2, 3], 1)[0][3]


def test_eligible_draws_follow_a_lower_goal():
    rows = [(1, 0, 2_000, 200), (1, 1, 2_000, 100), (1, 2, 2_000, 400), (1, 3, 2_000, 10)]
    table = build_table(rows, 4, goal="lower")
    arms = [draw[0] for draw in draw_eligible(table, [0, 1, 2], 500)]
    assert arms[:8].count(1) >= 7  # while the list is infrequent
    assert arms.count(1) > 485


def test_draws_are_fair_between_arms_with_tiny_priors():
    priors = dict.fromkeys(("prior_alpha", "prior_beta"), np.full(3, 0.01))
    tables = (build_table([], 3, **priors, uniform_share=0, seed=seed) for seed in range(50))
    draws = [draw_eligible(table, [0, 1], 1)[0] for table in tables]
    shares = [propensity if arm == 0 else 1 - propensity for arm, _, propensity, _ in draws]
    assert np.mean(shares) == pytest.approx(0.5, abs=0.02)


@pytest.mark.parametrize("tracks_sets", [False, True], ids=["pair cohorts", "set cohorts"])
def test_arm_does_not_win_through_its_audience(tracks_sets, request):
    if not tracks_sets:
        request.getfixturevalue("no_frequent_sets")
    # Arm 2 is the worst, but is eligible only for an audience that converts threefold.
    rates, rng = np.array([0.05, 0.065, 0.04, 0.01]), np.random.default_rng(0)
    levels = np.resize([3, 1, 1, 1], 2_000)
    requests = [((), [0, 1, 2] if level == 3 else [0, 1]) for level in levels]
    counts, table = CohortCounts.from_columns([], [], []), None
    for cohort in range(21):
        table = build_allocation_table(counts, ModelSettings.from_arm_count(4), rng, table)
        draws = np.array(table.draw_arms(requests, Random(cohort).random), np.int64)
        arm, rival, _, set_id = draws[:, 0].T
        successes = rng.random(len(arm)) < rates[arm] * levels
        batch = CohortCounts.from_columns(
            arm, 1, successes, cohort=cohort, rival=rival, eligible_set=set_id
        )
        counts = counts.concatenate_rows(batch)
    assert set_id.all() == tracks_sets
    assert table.p_best[1] > 0.9 * table.p_best[:3].sum()


def test_one_list_for_everyone_is_fitted_exactly_like_no_list():
    rng = np.random.default_rng(0)
    cohort, arm = np.divmod(np.arange(120), 3)
    trials = rng.integers(1, 40, 120)
    columns = {"arm": arm, "trials": trials, "successes": rng.binomial(trials, 0.04)}
    listed, unlisted = (
        build_allocation_table(
            CohortCounts.from_columns(**columns, cohort=cohort, eligible_set=set_id),
            ModelSettings.from_arm_count(3),
            rng,
        )
        for set_id in (2**32 - 1, 0)
    )
    assert listed.weights == pytest.approx(unlisted.weights, rel=1e-9)
