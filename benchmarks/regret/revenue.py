"""Regret on a sum metric against Thompson Sampling on a normal posterior of each arm's mean.

python -m benchmarks.regret.revenue
"""

import numpy as np

from benchmarks.regret.comparison import HEADER, print_comparison
from simulations import World, seasonal_decline

RUNS = 600
UNIFORM_SHARE = 0.01


def compare_order_worlds(label, rng, **features):
    """Five arms whose mean order is independent of their rate, or falls with it like a price."""
    rate_scores, value_scores = rng.standard_normal((2, RUNS, 5))
    rates = 0.04 * np.exp(0.15 * rate_scores)
    log_values = {
        "independent": 0.15 * value_scores,
        "discount": -0.25 * rate_scores + 0.05 * value_scores,
    }
    ratios = [
        print_comparison(
            f"{label}, {name}, sigma {sigma}",
            World(rates, values=30 * np.exp(log_value), value_sigma=sigma, **features),
            RUNS,
            uniform_share=UNIFORM_SHARE,
        )
        for name, log_value in log_values.items()
        for sigma in (0.8, 1.5)
    ]
    print(f"| {label}, mean ratio | | | {np.mean(ratios):.2f} | |")


def compare_other_worlds(rng):
    """Worlds that played no part in choosing the model."""
    minutes = 12 * np.exp(0.03 * rng.standard_normal((100, 5)))
    rates = [0.04, 0.045, 0.05]
    worlds = {
        "watch time, sigma 1": World(np.ones_like(minutes), values=minutes),
        "watch time, sigma 0.2": World(np.ones_like(minutes), values=minutes, value_sigma=0.2),
        "amounts of 0.001": World(rates, values=[0.0013, 0.001, 0.0009]),
        "amounts of a million": World(rates, values=[1.3e6, 1e6, 0.9e6]),
        "a rare arm with large orders": World([0.04, 0.04, 0.002], values=[30, 28, 900]),
        "an arm with a heavy tail": World(
            [0.04] * 3, values=[30, 28, 42], value_sigma=[0.5, 0.5, 2]
        ),
        "a cost, lower is better": World(rates, values=[30, 24, 26], goal="lower"),
    }
    for name, world in worlds.items():
        runs = 100 if name.startswith("watch") else RUNS
        print_comparison(name, world, runs, uniform_share=UNIFORM_SHARE)


if __name__ == "__main__":
    print(HEADER)
    generator = np.random.default_rng(1)
    compare_order_worlds("still", generator)
    compare_order_worlds("delay and drift", generator, delay=25_000, drift=seasonal_decline)
    compare_other_worlds(generator)
