"""Regret with `warm_start` as a share of a cold start's.

python -m benchmarks.regret.warm_start

Five arms convert at 0.04 * LogNormal(0, 0.15). The history is an even split of 200,000 trials.
"""

import numpy as np

from bandit.policy import ModelSettings
from benchmarks.regret.table_loop import run_unrestricted

HISTORY_TRIALS = 40_000  # for each arm
HORIZON = 200_000
BATCH_COUNT = 25
RUNS = 150


def build_worlds(rng):
    """Return past rates, and the present rates of each world. A sixth arm has no history."""
    past = 0.04 * rng.lognormal(0, 0.15, 5)
    return past, {
        "true history": past,
        "rates fell 30%, and a new arm is 15% better": 0.7 * np.append(past, 1.15 * past.max()),
        "the same, and each arm moved by 5%": 0.7
        * np.append(moved := past * rng.lognormal(0, 0.05, 5), 1.15 * moved.max()),
        "the ranking is unrelated to the history": rng.permutation(past),
    }


def measure_regret(rates, warm_start, rng):
    settings = ModelSettings.from_arm_count(len(rates), warm_start=warm_start)
    _, trials = run_unrestricted(settings, rates, HORIZON, BATCH_COUNT, rng)
    return trials @ (rates.max() - rates)


def measure_worlds(rng):
    """Return one run's cold and warm regret in each world."""
    past, worlds = build_worlds(rng)
    regrets = {}
    for name, rates in worlds.items():
        history = np.zeros((len(rates), 2))
        history[:5] = np.c_[np.full(5, HISTORY_TRIALS), rng.binomial(HISTORY_TRIALS, past)]
        regrets[name] = [measure_regret(rates, start, rng) for start in (None, history)]
    return regrets


if __name__ == "__main__":
    print("| World | Cold | Warm | Ratio |\n|---|--:|--:|--:|")
    generator = np.random.default_rng(0)
    results = [measure_worlds(generator) for _ in range(RUNS)]
    for world in results[0]:
        cold, warm = np.transpose([result[world] for result in results])
        ratio = warm.mean() / cold.mean()
        error = (warm - ratio * cold).std() / cold.mean() / RUNS**0.5
        print(f"| {world} | {cold.mean():.0f} | {warm.mean():.0f} | {ratio:.2f} ± {error:.2f} |")
