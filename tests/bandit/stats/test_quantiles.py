import numpy as np
import pytest

from bandit.stats.quantiles import Histogram, estimate_quantiles, get_buckets


def estimate_quantile(unit, values, share):
    histogram = Histogram.from_units(unit, 0, 0, get_buckets(values), 1)
    quantile, variance = estimate_quantiles(histogram, share, np.array([1]), 1)
    return quantile[0, 0], variance[0, 0]


@pytest.mark.parametrize("share", [0.01, 0.3, 0.99])
@pytest.mark.parametrize("mean", [-40, 0, 1e9])
def test_a_quantile_is_within_a_percent_of_numpys(share, mean):
    values = np.random.default_rng(0).normal(mean, 10, 20_000)
    quantile, _ = estimate_quantile(np.arange(len(values)), values, share)
    assert quantile == pytest.approx(np.quantile(values, share), rel=0.01)


def test_the_variance_is_that_over_runs_when_a_units_events_are_alike():
    rng, unit = np.random.default_rng(0), np.repeat(np.arange(600), 6)
    quantiles, variances = np.transpose(
        [
            estimate_quantile(unit, rng.lognormal(rng.normal(4, 0.5, 600)[unit], 0.2), 0.9)
            for _ in range(400)
        ]
    )
    assert variances.mean() == pytest.approx(quantiles.var(), rel=0.2)


def test_a_tail_with_few_events_has_no_variance():
    values = np.random.default_rng(0).lognormal(size=200)
    assert np.isnan(estimate_quantile(np.arange(200), values, 0.99)[1])
