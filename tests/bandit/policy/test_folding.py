from functools import reduce

import numpy as np
import pytest

from bandit.policy import ANY_SEGMENT_INDEX, CohortCounts, ModelSettings, fold_cohorts
from tests.support.segment_counts import build_counts, build_table

RATES = {(2,): np.array([0.05, 0.04]), (3,): np.array([0.02, 0.03])}
SETTINGS = ModelSettings.from_arm_count(2, segment_sizes=(4,))


def build_history(levels):
    """Return one cohort for each of `levels`. Traffic moves from arm 1 to arm 0 as they pass."""
    cohorts = [
        build_counts(
            {cell: rates * level for cell, rates in RATES.items()},
            dict.fromkeys(RATES, (10_000 * cohort**2, 10_000 * (len(levels) + 1 - cohort) ** 2)),
            cohort=cohort,
            ages=100 * (len(levels) - cohort),
        )
        for cohort, level in enumerate(levels, 1)
    ]
    return reduce(CohortCounts.concatenate_rows, cohorts)


def test_repeated_folding_keeps_the_arms_ratios_under_drift():
    counts = original = build_history([4, 3, 2, 1, 0.5, 0.25])
    for last_cohort in (2, 4, 6):
        folded = fold_cohorts(counts, SETTINGS, last_cohort, settled_seconds=0)
        counts = folded.concatenate_rows(counts.select_rows(counts.cohort > last_cohort))
    assert counts.cohort.tolist() == [0] * 4
    assert counts.successes.sum() == pytest.approx(original.successes.sum())
    assert counts.trials.sum() == pytest.approx(original.trials.sum())
    rates = (counts.successes / counts.trials).reshape(2, 2)
    assert rates[:, 0] / rates[:, 1] == pytest.approx([1.25, 2 / 3], rel=0.01)


def test_a_cohort_that_awaits_rewards_keeps_its_trials():
    counts = build_history([1, 1, 0])
    folded = fold_cohorts(counts, SETTINGS, 3, settled_seconds=50)
    assert folded.trials == pytest.approx(counts.trials.reshape(3, 4).sum(0), rel=0.01)


def test_a_half_life_decays_the_sums_to_the_youngest_folded_cohort():
    counts = build_history([1, 1, 1])
    settings = ModelSettings.from_arm_count(2, segment_sizes=(4,), half_life_seconds=100)
    folded = fold_cohorts(counts, settings, 2, settled_seconds=0)
    assert folded.ages.tolist() == [100] * 4
    assert folded.successes == pytest.approx(counts.successes[:4] / 2 + counts.successes[4:8])
    assert len(fold_cohorts(counts, settings, 0, settled_seconds=0).arm) == 0


def test_too_many_cells_lose_their_least_important_segments():
    rng = np.random.default_rng(0)
    cells, arm = rng.integers(2, 8, (5_000, 6)), rng.integers(2, size=5_000)
    successes = rng.binomial(100, np.where(arm == cells[:, 2] % 2, 0.06, 0.04))
    counts = CohortCounts.from_columns(arm, 100, successes, segments=cells)
    settings = ModelSettings.from_arm_count(2, segment_sizes=(8,) * 6)
    folded = fold_cohorts(counts, settings, 0, 0, row_limit=400)
    assert len(folded.arm) <= 400
    assert folded.successes.sum() == successes.sum()
    assert ANY_SEGMENT_INDEX not in folded.segments[:, 2]
    table = build_table(folded, 2, (8,) * 6)
    assert [table.get_best_arms((index,) * 6) for index in range(2, 8)] == [[0], [1]] * 3
