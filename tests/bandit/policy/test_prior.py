import numpy as np
import pytest
from scipy import stats

from bandit.policy.prior import fit_prior, fit_shapes
from tests.support.allocation import build_table


def test_prior_is_uniform_in_the_mean_without_counts():
    table = build_table([], 3, fit_prior=True)
    assert table.mean == pytest.approx([0.5] * 3)
    assert table.weights == pytest.approx([1 / 3] * 3)


@pytest.mark.parametrize("rate", [0.0004, 0.04, 0.96])
def test_untried_arm_starts_at_the_mean_of_the_others(rate):
    rows = [(1, arm, 500_000, 500_000 * rate) for arm in range(2)]
    table = build_table(rows, 3, fit_prior=True)
    assert table.mean[2] == pytest.approx(rate, rel=0.01)
    assert 0.3 < table.weights[2] < 0.6


def test_given_prior_is_used_beside_fitted_ones():
    priors = {
        "prior_alpha": np.array([np.nan, np.nan, 3]),
        "prior_beta": np.array([np.nan, np.nan, 7]),
    }
    table = build_table([(1, 0, 5_000, 200), (1, 1, 5_000, 200)], 3, **priors)
    assert (table.alpha[2], table.beta[2]) == (3, 7)
    assert table.mean[:2] == pytest.approx([0.04, 0.04], rel=0.01)


@pytest.mark.parametrize("shape", [1, 4, 16])
def test_fit_recovers_the_distribution_of_many_arms(shape):
    rng = np.random.default_rng(0)
    successes = rng.binomial(2_000, rng.beta(shape, shape * 49, (1_000, 1))).astype(float)
    alpha, beta = fit_prior(successes, 2_000 - successes)
    assert alpha == pytest.approx(shape, rel=0.05)
    assert alpha / (alpha + beta) == pytest.approx(0.02, rel=0.08)


def test_shape_weights_match_the_negative_binomial_likelihood():
    successes, shapes = np.array([[10.0], [25], [19], [5]]), np.array([1.0, 4, 16])
    rate = (successes.sum() + 1) / 4_002
    likelihoods = stats.nbinom.pmf(successes, shapes, shapes / (shapes + 1_000 * rate)).prod(0)
    weights = fit_shapes(successes, 1_000 - successes, shapes).weights
    assert weights[:, 0] == pytest.approx(likelihoods / likelihoods.sum())


def test_adding_or_retiring_an_arm_leaves_the_other_posteriors_unchanged():
    rows = [(1, 0, 3_000, 90), (1, 1, 2_000, 100), (1, 2, 500, 5)]
    before = build_table(rows, 3, fit_prior=True)
    after = build_table(rows, 4, fit_prior=True, active=np.array([True, False, True, True]))
    assert after.alpha[:3] == pytest.approx(before.alpha, rel=1e-4)
    assert after.beta[:3] == pytest.approx(before.beta, rel=1e-4)
