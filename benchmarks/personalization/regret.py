"""Mean regret of the personalised model and of its peers, over random worlds.

    python -m benchmarks.personalization.regret [GROUP ...] [--policy NAME ...] [--worlds N]
    python -m benchmarks.personalization.regret --tune linucb

The policy `vw` needs `pip install vowpalwabbit`, and is run only when it is named. Tuning uses
other worlds than the tables do.
"""

import argparse

import numpy as np

from benchmarks.personalization.peers import LinUcb, PerCellThompson, VowpalWabbit
from benchmarks.personalization.worlds import GROUPS
from simulations.segment_policies import SegmentThompson, TopTextbook
from simulations.segment_runner import simulate_segments

POLICIES = {
    "pullarm": SegmentThompson(),
    "pooled": TopTextbook(),
    "per-cell": PerCellThompson(),
    "linucb": LinUcb(0.15),
    "vw": VowpalWabbit("--bag 8 -l 0.02"),
}
CANDIDATES = {
    "linucb": [LinUcb(alpha) for alpha in (0.05, 0.1, 0.15, 0.25, 0.4)],
    "vw": [
        VowpalWabbit(options)
        for options in (
            "--bag 8 -l 0.02",
            "--bag 8 -l 0.005",
            "--squarecb --gamma_scale 10 -l 0.02",
            "--epsilon 0.05 -l 0.02",
        )
    ],
}
BATCH_COUNT = 50
_FIRST_TUNING_SEED = 100


def measure_regret(build_world, policy, seeds, horizon=200_000):
    """Return the regret of one run of `policy` in the world of each of `seeds`."""
    options = {"horizon": horizon, "runs": 1, "batch_size": horizon // BATCH_COUNT, "workers": 1}
    results = (simulate_segments(build_world(s), {"": policy}, seed=s, **options) for s in seeds)
    return np.array([result.policies[""].regret_mean for result in results])


def print_table(title, worlds, policies, seeds):
    print(f"\n| {title} |", *(f"{name} |" for name in policies), f"\n|---|{'--:|' * len(policies)}")
    sums = np.zeros(len(policies))
    for name, build_world in worlds.items():
        regrets = np.array([measure_regret(build_world, each, seeds) for each in policies.values()])
        means, errors = regrets.mean(1), regrets.std(1) / np.sqrt(max(len(seeds) - 1, 1))
        sums += means
        figures = (
            f"{mean:,.0f} ± {error:.0f} |" for mean, error in zip(means, errors, strict=True)
        )
        print(f"| {name} |", *figures, flush=True)
    print("| Sum |", *(f"{total:,.0f} |" for total in sums), flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", choices=GROUPS)
    parser.add_argument("--policy", action="append", choices=POLICIES)
    parser.add_argument("--worlds", type=int, default=24)
    parser.add_argument("--tune", choices=CANDIDATES)
    arguments = parser.parse_args()
    policies = {name: POLICIES[name] for name in arguments.policy or POLICIES.keys() - {"vw"}}
    policies, first_seed = dict(sorted(policies.items())), 0
    if arguments.tune:
        policies = {str(policy): policy for policy in CANDIDATES[arguments.tune]}
        first_seed = _FIRST_TUNING_SEED
    for group in arguments.groups or GROUPS:
        print_table(
            group, GROUPS[group], policies, range(first_seed, first_seed + arguments.worlds)
        )


if __name__ == "__main__":
    main()
