import numpy as np
import pytest
import statsmodels.api as sm

from bandit.stats import cluster_test, compare, cuped_saving, cuped_test, ratio_test


def compute_standard_error(result):
    return result.effect / result.statistic


@pytest.mark.parametrize("seed", range(5))
def test_clusters_agree_with_cluster_robust_regression(seed):
    rng = np.random.default_rng(seed)
    cluster = np.repeat(np.arange(2_000), rng.integers(1, 20, 2_000))
    treated = cluster % 2 == 1
    values = rng.normal(size=2_000)[cluster] + rng.normal(size=len(cluster))
    fit = sm.OLS(values, sm.add_constant(treated * 1.0)).fit("pinv", "cluster", {"groups": cluster})
    result = cluster_test(*((values[arm], cluster[arm].astype(str)) for arm in (~treated, treated)))
    assert result.effect == pytest.approx(fit.params[1])
    assert compute_standard_error(result) == pytest.approx(fit.bse[1], rel=1e-3)


def test_a_ratio_with_at_most_one_event_a_unit_is_a_mean_of_the_events():
    rng = np.random.default_rng(0)
    values, events = rng.normal(1e9, 1, (2, 300)), rng.random((2, 300)) < 0.5
    result = ratio_test(*zip(values * events, events, strict=True))
    known = compare(values[0, events[0]], values[1, events[1]])
    assert (result.p_value, result.df) == pytest.approx((known.p_value, known.df), rel=1e-4)


@pytest.mark.parametrize("missing", [0, 0.3])
def test_cuped_agrees_with_regression_on_the_covariate(missing):
    rng = np.random.default_rng(1)
    before = rng.normal(1e6, 1, (2, 20_000))
    values = 0.8 * (before - 1e6) + rng.normal([[0], [0.05]], 0.6, before.shape)
    before[rng.random(before.shape) < missing] = np.nan
    result = cuped_test(*zip(values, before, strict=True))
    present = np.isfinite(before).ravel()
    columns = [np.repeat([0, 1], 20_000), np.nan_to_num(before.ravel() - 1e6)]
    design = sm.add_constant(np.column_stack(columns + [present] * (missing > 0)))
    fit = sm.OLS(values.ravel(), design).fit()
    assert (result.effect, result.theta) == pytest.approx(tuple(fit.params[1:3]))
    assert compute_standard_error(result) == pytest.approx(fit.bse[1], rel=1e-3)
    assert result.variance_reduction == pytest.approx(fit.rsquared, abs=0.001)
    assert cuped_saving(values[0], before[0]) == pytest.approx(0.64 * (1 - missing), abs=0.02)


@pytest.mark.parametrize("covariate", [0.1, None])
def test_a_constant_or_absent_covariate_changes_nothing(covariate):
    control, treatment = np.random.default_rng(2).normal(size=(2, 101))
    result = cuped_test((control, [covariate] * 101), (treatment, [covariate] * 101))
    assert (result.theta, result.variance_reduction) == (0, 0)
    assert result.ci == pytest.approx(compare(control, treatment).ci)


@pytest.mark.parametrize("test", [ratio_test, cluster_test, cuped_test])
@pytest.mark.parametrize("arm", [([], []), ([2.0], [1]), ([0.3, 0.3, 0.3], [3, 3, 3])])
def test_thin_or_constant_data_gives_a_reason(test, arm):
    result = test(arm, arm)
    assert result.p_value is None
    assert result.reason


def test_cupeds_relative_interval_covers_a_large_lift():
    rng, covered = np.random.default_rng(0), []
    for _ in range(500):
        before = rng.normal(10, 4, (2, 300))
        values = (before + rng.normal(0, 1, (2, 300))) * [[1], [2]]
        low, high = cuped_test(*zip(values, before, strict=True)).relative_ci
        covered.append(low < 1 < high)
    assert np.mean(covered) == pytest.approx(0.95, abs=0.025)
