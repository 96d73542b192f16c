"""The CPU time of building an allocation table, and of drawing among eligible arms.

python benchmarks/policy_speed.py
"""

import random
import time
import timeit
from functools import partial

import numpy as np

from bandit.policy import NO_RIVAL, CohortCounts, ModelSettings, build_allocation_table

rng = np.random.default_rng(0)


def generate_counts(arm_count, cohort_count, pair_count=0):
    """Growing cohorts at a drifting level: a row for every arm, or two for each random pair."""
    cohort = np.arange(cohort_count).repeat(2 * pair_count or arm_count)
    arm, rival = np.tile(np.arange(arm_count), cohort_count), NO_RIVAL
    if pair_count:
        pairs = rng.integers(arm_count, size=(cohort_count * pair_count, 2))
        arm, rival = pairs.ravel(), pairs[:, ::-1].ravel()
    trials = 1 + rng.poisson(10 * 1.03**cohort * rng.exponential(size=len(cohort)))
    rates = rng.uniform(0.03, 0.05, arm_count)[arm] * rng.uniform(0.5, 1.5, cohort_count)[cohort]
    successes = rng.binomial(trials, rates)
    return CohortCounts.from_columns(arm, trials, successes, cohort=cohort, rival=rival)


def measure_milliseconds(function):
    return 1e3 * min(timeit.repeat(function, timer=time.thread_time, number=1, repeat=15))


def measure_builds():
    print("| Arms | Rows of counts | Build, ms |\n|--:|---|--:|")
    sizes = (3, 1, 0), (3, 30, 0), (10, 200, 0), (100, 200, 0), (1_000, 200, 0), (4_000, 200, 0)
    for arm_count, cohort_count, pair_count in *sizes, (100, 1, 5_000), (1_000, 1, 250_000):
        counts = generate_counts(arm_count, cohort_count, pair_count)
        build = partial(
            build_allocation_table, counts, ModelSettings.from_arm_count(arm_count), rng
        )
        rows = f"{len(counts.arm):,} in {'pair' if pair_count else 'time'} cohorts"
        print(f"| {arm_count:,} | {rows} | {measure_milliseconds(partial(build, build())):.2f} |")


def measure_draws():
    print("\n| Requests at once, 20 of 100 arms | Microseconds each |\n|--:|--:|")
    counts, settings = generate_counts(100, 200), ModelSettings.from_arm_count(100)
    table = build_allocation_table(counts, settings, rng)
    for request_count in 1, 32, 100:
        requests = [((), random.sample(range(100), 20)) for _ in range(request_count)]
        milliseconds = measure_milliseconds(partial(table.draw_arms, requests, random.random))
        print(f"| {request_count} | {1e3 * milliseconds / request_count:.1f} |")


if __name__ == "__main__":
    measure_builds()
    measure_draws()
