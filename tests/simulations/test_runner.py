import tracemalloc

import numpy as np
import pytest

from bandit.errors import InvalidInput
from simulations import (
    UCB1,
    EpsilonGreedy,
    History,
    Textbook,
    Thompson,
    Uniform,
    World,
    deal,
    seasonal_decline,
    simulate,
)
from simulations.runner import build_blocks

POLICIES = [Thompson(), Textbook(), Uniform(), UCB1(), EpsilonGreedy()]


def simulate_policy(world, policy, horizon=10_000, runs=100, **options):
    options = {"batch_size": horizon // 40, "workers": 1} | options
    return simulate(world, {"it": policy}, horizon=horizon, runs=runs, **options).policies["it"]


class FirstArm:
    def serve(self, history, steps, rng):
        weights = np.zeros_like(history.trials)
        weights[0] = 1
        return deal(weights, steps, rng)


@pytest.mark.parametrize("policy", POLICIES, ids=lambda policy: type(policy).__name__)
@pytest.mark.parametrize("batch_size", [1, 3, 70])
def test_every_policy_serves_every_step_in_a_world_with_everything(policy, batch_size):
    world = World([0.6, 0, 1], delay=5, drift=seasonal_decline, swap_at=99, arrivals={"1": 50})
    result = simulate_policy(world, policy, 200, 5, batch_size=batch_size, half_life=8)
    assert sum(result.trials.values()) == pytest.approx(200)
    assert (np.diff(result.regret_curve["mean"]) >= 0).all()
    assert sum(result.traffic.values()) == pytest.approx(1)


@pytest.mark.parametrize("policy", [Thompson(), Textbook(), UCB1(), EpsilonGreedy()])
def test_learning_policies_find_the_best_arm(policy):
    result = simulate_policy(World([0.2, 0.6, 0.3]), policy)
    assert result.share_of_even_split < 0.2
    assert result.best_arm_share > 0.9


@pytest.mark.parametrize(
    "world, regret",
    [
        (World([0.1, 0.3]), 2000),
        (World([0.1, 0.3, 0.2], swap_at=1234), 0.2 * 1234),
        (World([0.1, 0.3], arrivals={"2": 1234}), 0.2 * (10_000 - 1234)),
        (World([0.1, 0.3], drift=lambda progress: 3 * progress**2), 2000),
        (World([0.1, 0.3], drift=seasonal_decline), 2000 * (1 + 0.3 / (6 * np.pi))),
    ],
)
def test_regret_of_a_fixed_choice_is_exact(world, regret):
    assert simulate_policy(world, FirstArm(), runs=2).regret_mean == pytest.approx(regret)


def test_a_late_arm_gets_no_traffic_until_it_arrives():
    world = World([0.3, 0.1, 0.2], ["new", "a", "b"], arrivals={"new": 5000})
    traffic = simulate_policy(world, Thompson()).traffic["new"]
    assert not traffic[:20].any()
    assert traffic[-1] > 0.9


def test_an_even_split_has_the_binomial_mean_and_spread():
    result = simulate_policy(World([0.1, 0.3]), Uniform(), runs=2000)
    assert result.regret_mean == pytest.approx(1000, abs=1)
    assert result.regret_se == pytest.approx(0.2 * 50 / 2000**0.5, rel=0.06)
    assert result.regret_percentiles["p95"] == pytest.approx(1000 + 1.645 * 10, abs=1.5)
    assert result.successes_mean == pytest.approx(2000, abs=1)
    assert result.best_arm_share == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize("batch_size, share", [(1, 0), (1, 0.3), (10, 0.3)])
def test_textbook_matches_a_plain_loop(batch_size, share):
    rng, rates, runs = np.random.default_rng(1), np.array([0.2, 0.4, 0.6]), 3000
    observed, regret = np.ones((2, runs, 3)), np.zeros(runs)
    for step in range(100):
        if step % batch_size == 0:
            posterior = observed.copy()
        arm = np.where(
            rng.random(runs) < share, rng.integers(3, size=runs), rng.beta(*posterior).argmax(1)
        )
        observed[(rng.random(runs) >= rates[arm]) * 1, np.arange(runs), arm] += 1
        regret += 0.6 - rates[arm]
    result = simulate_policy(World(rates), Textbook(share), 100, runs, batch_size=batch_size)
    assert result.regret_mean == pytest.approx(regret.mean(), abs=5 * result.regret_se)


def test_ucb1_and_uniform_match_bandit_bench():
    world = World(np.random.default_rng(0).random((1500, 10)))
    for policy, published in (UCB1(), 86.8), (Uniform(), 204.0):
        result = simulate_policy(world, policy, 500, 1500, batch_size=1)
        assert result.regret_mean == pytest.approx(published, rel=0.03)


@pytest.mark.parametrize("steps", [1, 20])
def test_rewards_arrive_after_a_geometric_delay(steps):
    history, rng = History(2000, delay=30), np.random.default_rng(0)
    history.add_arms(1)
    for _ in range(100 // steps):
        history.record(steps, *np.full((2, 1, 2000), float(steps)), rng)
    arrived = 1 - (30 / 31) ** np.arange(100, 0, -1)
    assert history.successes.mean() == pytest.approx(arrived.sum(), rel=0.005)
    trials, successes = history.get_cohort_statistics()[:, 0, 0]
    assert successes.mean() == pytest.approx(arrived[: int(trials[0])].sum(), rel=0.005)


@pytest.mark.parametrize("features", [{"delay": 25_000}, {"drift": seasonal_decline}])
def test_cohorts_beat_the_textbook_under_delay_and_drift(features):
    world = World(np.random.default_rng(0).uniform(0.01, 0.02, (500, 4)), **features)
    thompson, textbook = (
        simulate_policy(world, p, 200_000, 500).regret_mean for p in (Thompson(), Textbook())
    )
    assert thompson < 0.9 * textbook


def test_a_half_life_follows_a_swap():
    world = World([0.04, 0.06], swap_at=100_000)
    undecayed, decayed = (
        simulate_policy(
            world, Thompson(), 200_000, batch_size=1000, half_life=half_life
        ).regret_mean
        for half_life in (None, 20_000)
    )
    assert decayed < 0.3 * undecayed


def test_seed_determines_the_result():
    world = World([[0.1, 0.2], [0.3, 0.1, 0.2], [0.2, 0.1, 0.1, 0.3]])
    first, repeated, other = (
        simulate_policy(world, Thompson(), runs=9, seed=seed).trials for seed in (5, 5, 6)
    )
    assert first == repeated != other


def test_a_processors_rounding_of_tied_arms_does_not_change_a_seeds_result():
    tied = np.full((2, 50), 0.5)
    rounded = tied + np.array([[1e-15], [-1e-15]])
    counts = [deal(weights, 500, np.random.default_rng(0)) for weights in (tied, rounded)]
    assert counts[0].tolist() == counts[1].tolist()


def test_memory_does_not_grow_with_the_horizon():
    def measure_peak_memory(horizon):
        tracemalloc.start()
        simulate_policy(World([0.1, 0.2]), Uniform(), horizon, batch_size=100, half_life=400)
        try:
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert measure_peak_memory(200_000) < 1.1 * measure_peak_memory(20_000)


def test_progress_reaches_the_end():
    observed = []
    simulate_policy(World([0.1, 0.2]), Uniform(), progress=observed.append)
    assert observed == pytest.approx(np.arange(1, 41) / 40)


def test_lai_robbins_applies_only_to_a_still_world_and_a_long_run():
    divergence = 0.4 * np.log(0.4 / 0.5) + 0.6 * np.log(0.6 / 0.5)
    assert World([0.4, 0.5, 0.5]).compute_lai_robbins(10**6) == pytest.approx(
        0.1 / divergence * np.log(1e6)
    )
    assert World([0.4, 0.5]).compute_lai_robbins(100) is None
    assert World([0.5, 0.5]).compute_lai_robbins(10**6) is None
    assert World([0.4, 0.5], swap_at=5).compute_lai_robbins(10**6) is None


def test_a_policy_that_miscounts_is_rejected():
    class Shares:
        def serve(self, history, steps, rng):
            return np.full_like(history.trials, 0.5)

    with pytest.raises(InvalidInput, match="add up to 250"):
        simulate_policy(World([0.1, 0.2]), Shares())


@pytest.mark.parametrize("policy", [Thompson(), Textbook(), UCB1(), EpsilonGreedy()])
@pytest.mark.parametrize(
    "features, best_arm",
    [
        ({"goal": "lower"}, "1"),
        ({"values": [1, 1, 9], "value_sigma": 0.5}, "3"),
        ({"values": [9, 0.2, 9], "goal": "lower", "delay": 300}, "2"),
    ],
)
def test_policies_follow_the_goal_and_the_values(policy, features, best_arm):
    result = simulate_policy(World([0.1, 0.6, 0.3], **features), policy, runs=20)
    assert result.trials[best_arm] > 7_000
    assert result.best_arm_share > 0.9


def test_regret_and_reward_are_in_units_of_value():
    world = World([0.1, 0.3], values=[50, 10], goal="lower")
    result = simulate_policy(world, FirstArm(), runs=2)
    assert (result.regret_mean, result.successes_mean) == pytest.approx((20_000, 50_000))


def test_values_have_the_stated_mean_and_variance():
    (arms,) = build_blocks(World([1, 1], values=[30, 5], value_sigma=[0.5, 0]), runs=1, seed=0)
    counts = np.array([[1_200_000.0], [3]])  # more than one draw holds
    totals, squares = arms.draw_values(counts, np.random.default_rng(0)) / counts
    assert totals[:, 0] == pytest.approx([30, 5], rel=0.002)
    assert squares - totals**2 == pytest.approx(arms.variances, rel=0.01)


def test_fitted_prior_more_than_halves_regret_among_many_arms():
    world = World(0.02 * np.random.default_rng(0).lognormal(0, 0.4, (4, 1_000)))
    thompson, textbook = (
        simulate_policy(world, policy, 500_000, 4, batch_size=25_000).regret_mean
        for policy in (Thompson(0), Textbook(0))
    )
    assert thompson < 0.5 * textbook


def test_cohorts_close_by_the_servers_rule():
    history, rng = History(1), np.random.default_rng(0)
    history.add_arms(1)
    for step in range(2_000):
        if step == 1_520:
            history.add_arms(0)
        history.record(1, np.ones((1, 1)), np.zeros((1, 1)), rng)
    sizes = history.get_cohort_statistics()[0, :, 0, 0]
    assert sizes[:21].tolist() == [50] * 20 + [53]  # 53 is 5% of 1,053
    assert 1_520 in sizes.cumsum()
    assert sizes[-2] == 50
