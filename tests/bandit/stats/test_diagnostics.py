import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats

from bandit.stats import (
    Summary,
    compare,
    effect_over_time,
    interaction_test,
    sample_ratio_test,
    segment_effects,
)

counts = Summary.of_counts


def test_charigs_kidney_stones_are_a_simpson_reversal():
    actual = segment_effects(
        {"small": (counts(234, 270), counts(81, 87)), "large": (counts(55, 80), counts(192, 263))}
    )
    assert actual.simpson_reversal
    assert actual.overall.effect == pytest.approx(273 / 350 - 289 / 350)
    assert actual.stratified_effect == pytest.approx(0.0537, abs=1e-4)


def test_segments_that_merely_disagree_are_no_reversal():
    actual = segment_effects(
        {"a": (counts(100, 1000), counts(200, 1000)), "b": (counts(100, 1000), counts(60, 1000))}
    )
    assert not actual.simpson_reversal
    assert actual.heterogeneity_p_value < 1e-6
    assert actual.p_adjusted["a"] == pytest.approx(2 * actual.effects["a"].p_value)


def test_an_interaction_agrees_with_robust_regression():
    rng = np.random.default_rng(0)
    actual, expected = rng.integers(0, 2, (2, 4_000))
    values = rng.normal(0.2 * actual * expected, 1 + actual)
    pairs = [[values[(expected == t) & (actual == o)] for o in (0, 1)] for t in (0, 1)]
    design = sm.add_constant(np.column_stack([actual, expected, actual * expected]))
    fit = sm.OLS(values, design).fit(cov_type="HC2")
    result = interaction_test(*pairs)
    assert (result.effect, result.statistic) == pytest.approx((fit.params[3], fit.tvalues[3]))


def test_a_fading_effect_has_a_lower_steady_state():
    rng = np.random.default_rng(0)
    days = [(rng.normal(0, 1, 500), rng.normal(0.6**day, 1, 500)) for day in range(10)]
    actual = effect_over_time(days)
    late = compare(*(np.concatenate(arm) for arm in zip(*days[5:], strict=True)))
    assert (actual.steady_from, actual.steady_state.ci) == (5, pytest.approx(late.ci))
    assert actual.change.ci[1] < 0


def test_the_sample_ratio_alarms_on_an_empty_arm_but_not_on_a_planned_95_to_5():
    assert sample_ratio_test([0, 1000, 1000]).alarm
    planned = sample_ratio_test([95_050, 4_950], [95, 5])
    assert not planned.alarm
    assert planned.p_value == pytest.approx(stats.chisquare([95_050, 4_950], [95e3, 5e3]).pvalue)


@pytest.mark.parametrize("small", range(4))
def test_a_thin_sample_ratio_is_exact(small):
    tails = [stats.binomtest(small, 3, 0.1, side).pvalue for side in ("less", "greater")]
    actual = sample_ratio_test([3 - small, small], [9, 1])
    assert actual.p_value == pytest.approx(min(2 * min(tails), 1))


def test_no_units_have_no_sample_ratio():
    actual = sample_ratio_test([0, 0])
    assert (actual.p_value, actual.alarm) == (None, False)
