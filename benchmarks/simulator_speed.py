"""Simulated steps a second for the whole `pullarm simulate` command, against loops in Python.

    python benchmarks/simulator_speed.py

river and MABWiser are timed too where they are installed.
"""

import os
import subprocess
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np

RATES = [0.04, 0.045, 0.05, 0.055, 0.06]
ARMS = list(range(len(RATES)))
RUNS = 1_000
BATCH = 2_500
rng = np.random.default_rng(0)


def run_numpy_loop(steps):
    alpha, beta = np.ones((2, len(RATES)))
    for _ in range(steps):
        arm = rng.beta(alpha, beta).argmax()
        if rng.random() < RATES[arm]:
            alpha[arm] += 1
        else:
            beta[arm] += 1


def run_river_loop(steps):
    from river import bandit, proba

    policy = bandit.ThompsonSampling(reward_obj=proba.Beta(), seed=0)
    for _ in range(steps):
        arm = policy.pull(ARMS)
        policy.update(arm, rng.random() < RATES[arm])


def run_mabwiser_loop(steps, batch=1):
    from mabwiser.mab import MAB, LearningPolicy

    policy = MAB(ARMS, LearningPolicy.ThompsonSampling())
    policy.fit(ARMS, [0] * len(ARMS))
    for _ in range(steps // batch):
        # One row of context for each choice; the policy ignores their contents.
        arms = np.array(policy.predict(np.zeros((batch, 1))), ndmin=1)
        policy.partial_fit(arms, (rng.random(batch) < np.take(RATES, arms)).astype(int))


def measure_loop_speed(loop, steps, *options):
    """Return the best steps a second of three runs of `loop`, which excludes warm-up."""
    seconds = []
    for _ in range(3):
        start = time.perf_counter()
        loop(steps, *options)
        seconds.append(time.perf_counter() - start)
    return steps / min(seconds)


def measure_command(policy, horizon, batch):
    """Return the steps a second of `policy`, and the peak memory of any one process in MB."""
    arguments = ["--rates", ",".join(map(str, RATES)), "--policy", policy, "--runs", RUNS]
    arguments += ["--horizon", horizon, "--batch-size", batch, "--json"]
    start = time.perf_counter()
    process = subprocess.Popen(
        [Path(sys.executable).with_name("pullarm"), "simulate", *map(str, arguments)],
        stdout=subprocess.DEVNULL,
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return horizon * RUNS / (time.perf_counter() - start), usage.ru_maxrss / 1024


def main():
    # The commands go first: a child's peak memory starts from its parent's.
    commands = {
        f"`{policy}`, batches of {batch:,}, horizon {horizon:,}": measure_command(
            policy, horizon, batch
        )
        for policy, horizon, batch in [
            ("textbook", 10_000, 1),
            ("textbook", 100_000, 1),
            ("thompson", 200_000, BATCH),
            ("thompson", 1_000_000, BATCH),
            ("thompson", 10_000_000, BATCH),
        ]
    }
    baseline = measure_loop_speed(run_numpy_loop, 100_000)
    loops = {"Plain numpy loop": baseline}
    if find_spec("river"):
        loops["river"] = measure_loop_speed(run_river_loop, 50_000)
    if find_spec("mabwiser"):
        loops["MABWiser"] = measure_loop_speed(run_mabwiser_loop, 3_000)
        loops[f"MABWiser, batches of {BATCH:,}"] = measure_loop_speed(
            run_mabwiser_loop, 200_000, BATCH
        )

    print("| Run | Steps a second | Times the loop | Peak MB |\n|---|--:|--:|--:|")
    for name, speed in loops.items():
        print(f"| {name} | {speed:,.0f} | {speed / baseline:.2f} | |")
    for name, (speed, memory) in commands.items():
        print(f"| {name} | {speed:,.0f} | {speed / baseline:,.0f} | {memory:.0f} |")


if __name__ == "__main__":
    main()
