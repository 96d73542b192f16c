"""How often a frozen policy ships, and how often its interval covers the true gain.

python -m benchmarks.personalization.frozen_policy [RUNS]
"""

import sys

import numpy as np

from simulations import Effect, SegmentWorld, World
from tests.support.policy_trial import run_policy_trial

HORIZON, MDE = 8_000, 0.015
SEGMENTS = {"device": {"mobile": 2, "desktop": 1}, "plan": {"free": 3, "paid": 1}}
PAID_LEVEL = Effect({"plan": "paid"}, dict.fromkeys("123", 2))
WORLDS = {
    "equal arms": SegmentWorld(World([0.1, 0.1, 0.1]), SEGMENTS, [PAID_LEVEL]),
    "a winner for each device": SegmentWorld(
        World([0.1, 0.12, 0.1]), SEGMENTS, [PAID_LEVEL, Effect({"device": "desktop"}, {"3": 1.5})]
    ),
    "a gain on desktop only": SegmentWorld(
        World([0.1, 0.08, 0.08]), SEGMENTS, [PAID_LEVEL, Effect({"device": "desktop"}, {"3": 2})]
    ),
}


def format_share(flags):
    share = np.mean(flags)
    return f"{share:.1%} ± {100 * np.sqrt(share * (1 - share) / len(flags)):.1f}"


def main(run_count=300):
    print("| World | Mean true gain | Ships | Interval covers the gain |\n|---|--:|--:|--:|")
    rng = np.random.default_rng(0)
    for name, world in WORLDS.items():
        trials = [run_policy_trial(world, HORIZON, MDE, rng) for _ in range(run_count)]
        print(
            f"| {name} | {np.mean([trial.true_gain for trial in trials]):.4f} "
            f"| {format_share([trial.is_shipped for trial in trials])} "
            f"| {format_share([trial.is_covered for trial in trials])} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
