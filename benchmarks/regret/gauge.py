"""The regret that the server reports, against the true regret of the same runs.

python -m benchmarks.regret.gauge

"Uniform prior" is the estimate that Beta(1, 1) priors give from the same counts.
"""

import numpy as np

from bandit.policy import ModelSettings, compute_p_best
from benchmarks.regret.table_loop import run_unrestricted

RATE = 0.04
SIZES = [(2, 20_000, 100), (100, 20_000, 30), (100, 200_000, 30), (1_000, 200_000, 5)]


def measure_regrets(arm_count, horizon, sigma, rng):
    """Return one run's true regret, the gauge, and the estimate under uniform priors."""
    rates = RATE * rng.lognormal(0, sigma, arm_count)
    settings = ModelSettings.from_arm_count(arm_count)
    table, trials = run_unrestricted(settings, rates, horizon, 20, rng)
    alpha, beta = 1 + table.posterior.counts.successes, 1 + table.posterior.counts.failures
    uniform_gaps = compute_p_best(alpha, beta).best_rate - (alpha / (alpha + beta))[:, 0]
    return [trials @ gaps for gaps in (rates.max() - rates, table.regret_per_trial, uniform_gaps)]


if __name__ == "__main__":
    print("| Arms | Trials | Sigma | True | Gauge | Uniform prior |\n|--:|--:|--:|--:|--:|--:|")
    generator = np.random.default_rng(0)
    for arms, steps, runs in SIZES:
        for spread in 0, 0.15, 0.4:
            regrets = [measure_regrets(arms, steps, spread, generator) for _ in range(runs)]
            cells = " | ".join(f"{regret:,.0f}" for regret in np.mean(regrets, 0))
            print(f"| {arms:,} | {steps:,} | {spread} | {cells} |", flush=True)
