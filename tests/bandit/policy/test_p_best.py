import numpy as np
import pytest
from scipy import integrate, special, stats

from bandit.policy import compute_p_best


def compute_single_run(alpha, beta, **options):
    result = compute_p_best(
        np.array(alpha, float)[:, None], np.array(beta, float)[:, None], **options
    )
    return result.p_best[:, 0], result.best_rate[0]


def draw_log_odds(alpha, beta, rng, draws):
    def draw_log_gamma(shape):  # exact where a gamma draw would underflow
        uniform = rng.random((draws, len(shape)))
        return np.log(rng.standard_gamma(shape + 1, uniform.shape)) + np.log(uniform) / shape

    return draw_log_gamma(alpha) - draw_log_gamma(beta)


@pytest.mark.parametrize(
    "first, second", [((1, 1), (2, 1)), ((41, 961), (56, 946)), ((3, 9), (900, 2000))]
)
def test_two_arms_match_the_closed_form(first, second):
    (a, b), (c, d) = first, second
    i = np.arange(c)
    terms = special.betaln(a + i, b + d) - np.log(d + i) - special.betaln(1 + i, d)
    exact = np.exp(terms - special.betaln(a, b)).sum()
    assert compute_single_run([a, c], [b, d])[0][1] == pytest.approx(exact, abs=1e-6)


def test_many_arms_match_adaptive_quadrature():
    alpha, beta = np.array([5, 52, 480, 1, 30.5]), np.array([95, 950, 9500, 30, 700])
    arms = stats.beta(alpha, beta)

    def compute_win_density(x):
        below = np.maximum(arms.cdf(x), 1e-300)
        return np.append(arms.pdf(x) * below.prod() / below, 1 - below.prod())

    exact = integrate.quad_vec(compute_win_density, 0, 1, points=[0.04, 0.05, 0.06], epsabs=1e-9)[0]
    p_best, best_rate = compute_single_run(alpha, beta)
    assert p_best == pytest.approx(exact[:-1], abs=1e-6)
    assert best_rate == pytest.approx(exact[-1], abs=1e-7)
    assert compute_single_run(alpha, beta, tolerance=1e-3)[0] == pytest.approx(exact[:-1], abs=2e-3)


@pytest.mark.parametrize("alpha", [1, 0.01, 40])
def test_one_arm_among_thousands(alpha):
    # With beta = 1, F is x^alpha: an arm wins in proportion to its alpha.
    alphas = np.r_[5 * alpha, np.full(3999, alpha)]
    p_best, best_rate = compute_single_run(alphas, np.ones(4000))
    assert p_best == pytest.approx(alphas / alphas.sum(), rel=1e-3)
    assert best_rate == pytest.approx(alphas.sum() / (alphas.sum() + 1), abs=1e-5)


def test_a_billion_trials_match_the_normal_limit():
    successes = np.array([5e7, 5e7 + 1e4])
    z = 1e4 / np.sqrt(2 * 1e9 * 0.05 * 0.95)
    assert compute_single_run(successes, 1e9 - successes)[0][1] == pytest.approx(
        special.ndtr(z), abs=1e-4
    )


@pytest.mark.parametrize("seed", range(40))
def test_extreme_posteriors_match_sampling(seed):
    rng = np.random.default_rng(seed)
    alpha, beta = rng.choice([0.01, 0.05, 0.5, 1, 30, 1e4, 1e9], (2, rng.integers(2, 7)))
    log_odds = draw_log_odds(alpha, beta, rng, 40_000)
    p_best, best_rate = compute_single_run(alpha, beta)
    compute_win_density = np.bincount(log_odds.argmax(1), minlength=len(alpha)) / len(log_odds)
    assert p_best == pytest.approx(compute_win_density, abs=0.01)
    assert best_rate == pytest.approx(special.expit(log_odds.max(1)).mean(), abs=0.01)


def test_runs_side_by_side_match_runs_alone():
    alpha, beta = 10 ** np.random.default_rng(0).uniform(0, 4, (2, 4, 30))
    together = compute_p_best(alpha, beta).p_best
    for run in range(30):
        assert together[:, run] == pytest.approx(
            compute_single_run(alpha[:, run], beta[:, run])[0], abs=1e-9
        )
