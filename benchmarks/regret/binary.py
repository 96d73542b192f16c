"""Regret on a binary metric against textbook Thompson Sampling, without a uniform share.

    python -m benchmarks.regret.binary [upworthy.csv]

The file has the columns test_id, impressions and clicks. Without it only synthetic arms run.
"""

import argparse

import numpy as np

from benchmarks.regret.comparison import (
    HEADER,
    HORIZON,
    compare_policies,
    format_ratio,
    print_comparison,
)
from simulations import Thompson, World, seasonal_decline, simulate
from simulations.arm_sets import read_world

WORLDS = {
    "still": {},
    "delay": {"delay": 25_000},
    "drift": {"drift": seasonal_decline},
    "delay and drift": {"delay": 25_000, "drift": seasonal_decline},
    "level rises from 0.5 to 1.5": {"drift": lambda progress: 0.5 + progress},
    "ranks reverse halfway": {"swap_at": HORIZON // 2},
    "best arm arrives halfway": {"arrivals": {"1": HORIZON // 2}},
}


def compare_arm_sets(label, sets, runs_per_set, world_names):
    print(f"\n{len(sets):,} {label}\n\n{HEADER}")
    runs = len(sets) * runs_per_set
    for name in world_names:
        print_comparison(name, World(sets, **WORLDS[name]), runs, uniform_share=0)


def compare_random_arrival(sets, runs_per_set):
    """A world sorts many sets by rate, so each rank arrives in turn and the regrets are summed."""
    totals = np.zeros(2)
    for size in sorted(set(map(len, sets))):
        sets_of_size = [rates for rates in sets if len(rates) == size]
        for rank in range(1, size + 1):
            world = World(sets_of_size, arrivals={str(rank): HORIZON // 2})
            outcomes = compare_policies(
                world, len(sets_of_size) * runs_per_set, uniform_share=0, seed=rank
            )
            totals += [outcome.regret_mean * len(sets_of_size) / size for outcome in outcomes]
    thompson, textbook = totals / len(sets)
    regrets = f"{thompson:.5g} | {textbook:.5g} | {thompson / textbook:.2f}"
    print(f"| any arm arrives halfway | {regrets} | |")


def compare_synthetic_sets(rng):
    for label, sets in {
        "sets of 3 arms from U(0.1, 0.14)": rng.uniform(0.1, 0.14, (2_000, 3)),
        "sets of 10 arms from U(0, 1)": rng.random((500, 10)),
        "sets of 20 arms at 0.005 * LogNormal(0, 0.8)": 0.005 * rng.lognormal(0, 0.8, (250, 20)),
    }.items():
        compare_arm_sets(label, sets, 1, ["still", "delay and drift"])
    print(f"\n1,000 arms at 0.02 * LogNormal(0, 0.4), 500,000 steps\n\n{HEADER}")
    world = World(0.02 * rng.lognormal(0, 0.4, (24, 1_000)))
    print_comparison("still", world, 24, uniform_share=0, horizon=500_000)


def compare_half_life(runs):
    print("\n| Arms at 4% and 6% | No half-life | Half-life 20,000 | Ratio |\n|---|--:|--:|--:|")
    for name, swap_at in (("swap halfway", HORIZON // 2), ("still", None)):
        world, policies = World([0.04, 0.06], swap_at=swap_at), {"thompson": Thompson()}
        undecayed, decayed = (
            simulate(
                world, policies, horizon=HORIZON, runs=runs, half_life=half_life, workers=1
            ).policies["thompson"]
            for half_life in (None, HORIZON / 10)
        )
        regrets = f"{undecayed.regret_mean:.0f} | {decayed.regret_mean:.0f}"
        print(f"| {name} | {regrets} | {format_ratio(decayed, undecayed)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("arms_file", nargs="?")
    parser.add_argument("--runs-per-set", type=int, default=3)
    options = parser.parse_args()
    if options.arms_file:
        all_sets = read_world(options.arms_file).sets
        usual_sets = [rates for rates in all_sets if len(rates) in (4, 6)]
        compare_arm_sets("sets of 4 and 6 arms", usual_sets, options.runs_per_set, WORLDS)
        compare_random_arrival(usual_sets, 1)
        other_sets = [rates for rates in all_sets if len(rates) not in (4, 6)]
        compare_arm_sets(
            "other sets", other_sets, options.runs_per_set, ["still", "delay and drift"]
        )
        compare_random_arrival([rates for rates in other_sets if len(rates) <= 8], 1)
    compare_synthetic_sets(np.random.default_rng(0))
    compare_half_life(500)
