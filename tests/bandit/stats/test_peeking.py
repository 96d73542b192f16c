"""Armitage, McPherson and Rowe (1969), JRSS A 132: 235-244, on repeated significance tests."""

import math

import numpy as np
import pytest

from bandit.stats import Summary, z_test

RUNS = 100_000


def find_critical_z():
    """Found from the library's own test, so that the runs can be judged in bulk."""
    low, high = 0.0, 5.0
    for _ in range(30):
        z = (low + high) / 2
        result = z_test(Summary(2, 0, 1), Summary(2, z, 1), variances=(1, 1))
        low, high = (low, z) if result.p_value < 0.05 else (z, high)
    return high


@pytest.mark.parametrize(
    ("looks", "published"), [(2, 0.083), (5, 0.142), (10, 0.193), (100, 0.374)]
)
def test_peeking_at_a_fixed_test_gives_the_published_false_positives(looks, published):
    steps = np.random.default_rng(looks).standard_normal((RUNS, looks), np.float32)
    z = steps.cumsum(axis=1) / np.sqrt(np.arange(1, looks + 1, dtype=np.float32))
    rejection_rate = (np.abs(z) > find_critical_z()).any(axis=1).mean()
    error = math.sqrt(published * (1 - published) / RUNS)
    assert rejection_rate == pytest.approx(published, abs=3 * error + 0.0005)
