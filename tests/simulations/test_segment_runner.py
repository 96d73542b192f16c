from itertools import permutations

import numpy as np
import pytest

from bandit.errors import InvalidInput
from simulations import Effect, SegmentThompson, SegmentWorld, World, simulate_segments
from simulations.segment_policies import TopTextbook, UniformSlates

DEVICES = {"device": {"mobile": 3, "desktop": 1}}
EFFECTS = [Effect({"device": "desktop"}, {"1": 3})]


def run_policy(world, policy, horizon=20_000, **options):
    options = {"runs": 1, "batch_size": horizon // 10, "workers": 1} | options
    return simulate_segments(world, {"it": policy}, horizon=horizon, **options).policies["it"]


def test_personalising_beats_the_best_single_arm():
    world = SegmentWorld(World([0.1, 0.2], delay=1_000), DEVICES, EFFECTS)
    personalized = run_policy(world, SegmentThompson())
    pooled = run_policy(world, SegmentThompson(personalize=False))
    assert pooled.regret_mean > 20_000 * 0.25 * 0.1 > 3 * personalized.regret_mean
    assert (personalized.best_arm_share, pooled.best_arm_share) == (1, 0.75)


@pytest.mark.parametrize("cascade", [False, True])
def test_an_even_split_loses_the_mean_gap_over_all_slates(cascade):
    rates, bias = np.array([0.1, 0.5, 0.3, 0.2]), np.array([1, 0.5, 0.4])
    clicks = np.array(list(permutations(rates, 3))) * bias
    rewards = 1 - (1 - clicks).prod(1) if cascade else clicks.sum(1)
    world = SegmentWorld(World(rates), position_bias=bias, cascade=cascade)
    outcome = run_policy(world, UniformSlates())
    assert outcome.regret_mean == pytest.approx(20_000 * (rewards.max() - rewards.mean()), rel=0.02)
    assert sum(outcome.trials.values()) == 20_000


@pytest.mark.parametrize("policy", [SegmentThompson(), TopTextbook()])
def test_a_late_item_rises_to_the_first_position(policy):
    world = World([0.6, 0.1, 0.2, 0.3], arrivals={"1": 5_000})
    outcome = run_policy(SegmentWorld(world, position_bias=[1, 0.8]), policy)
    assert outcome.traffic["1"][1] == 0
    assert outcome.traffic["1"][-1] > 0.95


@pytest.mark.parametrize(("goal", "winner"), [("higher", "1"), ("lower", "2")])
def test_values_and_the_goal_decide_the_winner(goal, winner):
    world = SegmentWorld(World([0.1, 0.2], values=[40, 10], goal=goal), DEVICES)
    assert run_policy(world, SegmentThompson()).traffic[winner][-1] > 0.95


def test_a_half_life_follows_a_reversed_ranking():
    world = SegmentWorld(World([0.1, 0.2], swap_at=10_000), DEVICES, EFFECTS)
    options = {"batch_size": 500, "half_life": 1_000}
    assert run_policy(world, SegmentThompson(), **options).best_arm_share == 1


def test_a_policy_that_repeats_an_arm_is_rejected():
    class Repeating:
        def select_arms(self, world, history, cells, rng):
            return np.zeros((len(cells), 2), int)

    with pytest.raises(InvalidInput, match="distinct"):
        run_policy(SegmentWorld(World([0.1, 0.2]), position_bias=[1, 1]), Repeating())
