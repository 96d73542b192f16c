"""A short form of `benchmarks.personalization.frozen_policy`."""

import numpy as np
import pytest

from simulations import Effect, SegmentWorld, World
from tests.support.policy_trial import run_policy_trial


@pytest.mark.parametrize(("factor", "ship_counts"), [(1, range(3)), (3, range(18, 21))])
def test_only_a_true_gain_ships_even_if_one_segment_has_all_of_it(factor, ship_counts):
    effects = [Effect({"device": "desktop"}, {"2": factor})]
    world = SegmentWorld(World([0.1, 0.1]), {"device": {"mobile": 2, "desktop": 1}}, effects)
    rng = np.random.default_rng(0)
    trials = [run_policy_trial(world, 1_000, 0.03, rng) for _ in range(20)]
    assert sum(trial.is_shipped for trial in trials) in ship_counts
    assert sum(trial.is_covered for trial in trials) >= 17
