"""What `eligible` costs in regret.

python -m benchmarks.regret.eligible

With random lists, regret is a share of an even split's, and rates are drawn between 3% and 5%. In
the skewed audience every fourth visitor converts threefold,
and the worse half of the arms is eligible for those visitors alone.
"""

from random import Random

import numpy as np

from bandit.policy import NO_RIVAL, CohortCounts, ModelSettings
from benchmarks.regret.table_loop import run_experiment

# Each batch is a cohort, and they grow like the server's. They add up to about 40,000 steps.
BATCH_SIZES = [max(50, round(10 * 1.12**index)) for index in range(55)]


def measure_regret(rates, build_requests, seed, *, pooled=False):
    """Return a run's regret and an even split's. With `pooled` the counts ignore eligibility.

    `build_requests(size, rng)` returns a matrix of eligible arms, or None, and the levels.
    """
    rng, random, regrets = np.random.default_rng(seed), Random(seed).random, np.zeros(2)

    def serve_batch(table, cohort):
        size = BATCH_SIZES[cohort]
        eligible, levels = build_requests(size, rng)
        lists = [None] * size if eligible is None else eligible.tolist()
        draws = table.draw_arms([((), arms) for arms in lists], random)
        arm, rival, _, eligible_set = np.array([draw for (draw,) in draws], np.int64).T
        eligible_rates = rates[None] if eligible is None else rates[eligible]
        best = eligible_rates.max(1)
        regrets[:] += [
            np.sum(levels * (best - served)) for served in (rates[arm], eligible_rates.mean(1))
        ]
        if pooled:
            rival, eligible_set = np.full_like(arm, NO_RIVAL), np.zeros_like(arm)
        keys = (eligible_set * 4096 + rival + 1) * 4096 + arm
        _, first, row, trials = np.unique(keys, True, True, True)
        successes = np.bincount(row, rng.random(size) < levels * rates[arm])
        columns = {"rival": rival[first], "eligible_set": eligible_set[first]}
        return CohortCounts.from_columns(arm[first], trials, successes, cohort=cohort, **columns)

    run_experiment(ModelSettings.from_arm_count(len(rates)), serve_batch, len(BATCH_SIZES), rng)
    return regrets


def compare_shared_list(arm_count, runs):
    """One arm is out of stock for everyone, against an experiment that never had that arm."""
    in_stock = np.tile(np.arange(arm_count - 1), (max(BATCH_SIZES), 1))
    regrets = []
    for seed in range(runs):
        rates = 0.04 * np.random.default_rng([seed, 1]).lognormal(0, 0.3, arm_count)
        listed = measure_regret(rates, lambda size, rng: (in_stock[:size], 1), seed)
        unlisted = measure_regret(rates[:-1], lambda size, rng: (None, 1), seed)
        regrets.append([listed[0], unlisted[0]])
    listed, unlisted = np.transpose(regrets)
    ratio = listed.mean() / unlisted.mean()
    error = (listed - ratio * unlisted).std() / unlisted.mean() / runs**0.5
    print(f"| {arm_count - 1} of {arm_count} | {ratio:.2f} ± {error:.2f} |", flush=True)


def compare_varying_lists(arm_count, list_size, is_skewed, runs):
    def build_requests(size, rng):
        is_high_rate = is_skewed & (np.arange(size) % 4 == 0)
        keys = rng.random((size, arm_count))
        if is_skewed:
            keys[~is_high_rate, arm_count // 2 :] = 2
        return keys.argpartition(list_size - 1)[:, :list_size], np.where(is_high_rate, 3, 1)

    shares = []
    for pooled in False, True:
        totals = np.zeros(2)
        for seed in range(runs):
            rates = -np.sort(-np.random.default_rng([seed, 1]).uniform(0.03, 0.05, arm_count))
            totals += measure_regret(rates, build_requests, seed, pooled=pooled)
        shares.append(f"{totals[0] / totals[1]:.2f}")
    audience = "skewed" if is_skewed else "even"
    print(f"| {list_size} of {arm_count} | {audience} | {' | '.join(shares)} |", flush=True)


if __name__ == "__main__":
    print("| One list for everyone | Regret against no list |\n|---|--:|")
    compare_shared_list(6, 60)
    compare_shared_list(80, 12)
    print("\n| Random lists | Audience | Pullarm | Pooled counts |\n|---|---|--:|--:|")
    for arms, size in (8, 4), (100, 20):
        for skewed in False, True:
            compare_varying_lists(arms, size, skewed, 6)
