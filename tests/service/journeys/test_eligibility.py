"""Short runs of the benchmark's stories. The server draws unseeded, so the margins are wide."""

import numpy as np
import pytest

from benchmarks import whole_life


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_a_retired_arm_is_never_served_again(server, name, rng):
    figures = whole_life.measure_retirement(server, name, rng, batches=3)
    assert figures == {"decisions afterwards": 6000, "of the retired arm": 0}


def test_an_arm_is_not_crowned_for_its_audience(server, name, rng):
    figures = whole_life.measure_eligibility(server, name, rng, trials=40_000)
    assert figures["p_best of premium"] < 0.99  # pooled counts make it certain


def test_propensities_match_frequencies_within_each_eligible_set(server, name, rng):
    assert (
        whole_life.measure_propensities(server, name, rng, trials=30_000)["root mean square z"]
        < 2.5
    )
