import numpy as np
import pytest
from scipy import stats

from simulations.draws import draw_odds


@pytest.mark.parametrize("runs", [333, 100_001])
@pytest.mark.parametrize(
    "successes, failures", [(0, 0), (0, 500), (0.3, 2.5), (7, 0), (40, 900), (2e6, 3e7)]
)
def test_draws_follow_the_beta_distribution(successes, failures, runs):
    counts = (np.full((1, runs), count) for count in (1 + successes, 1 + failures))
    odds = draw_odds(*counts, np.random.default_rng(0))[0].astype(float)
    quantiles = stats.beta.cdf(odds / (1 + odds), 1 + successes, 1 + failures)
    assert stats.kstest(quantiles, "uniform").pvalue > 0.001
    for tail in quantiles, 1 - quantiles:
        assert stats.binomtest(int((tail < 0.002).sum()), runs, 0.002).pvalue > 0.001


def test_each_arm_wins_with_its_exact_probability():
    # Beta(k, 1) is the highest of k uniforms, so it wins with a chance in proportion to k.
    successes = np.repeat([[0.0], [1], [2], [3]], 100_000, 1)
    winners = draw_odds(1 + successes, np.ones_like(successes), np.random.default_rng(0)).argmax(0)
    assert stats.chisquare(np.bincount(winners), 10_000 * np.arange(1, 5)).pvalue > 0.001
