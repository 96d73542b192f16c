"""One world through the simulator and through a real server, then replay of that server's log.

python -m benchmarks.simulator_against_server
"""

import tempfile

import numpy as np

from simulations import Textbook, Thompson, World, seasonal_decline, simulate
from simulations.logged import read_server_log
from simulations.replay import replay
from tests.support.live_world import run_live_world
from tests.support.server import Server, wait_until

RATES = [0.10, 0.13, 0.16]
HORIZON, BATCH, RUNS = 10_000, 500, 100
WORLDS = {
    "still": World(RATES),
    "delay-and-drift": World(RATES, delay=2_000, drift=seasonal_decline),
}


def compare_regret(server):
    print("| World | Server | Simulated `thompson` | Simulated `textbook` |\n|---|--:|--:|--:|")
    rng = np.random.default_rng(0)
    for name, world in WORLDS.items():
        live = [
            run_live_world(server, f"{name}-{run}", world, HORIZON, BATCH, rng)
            for run in range(RUNS)
        ]
        policies = {"thompson": Thompson(), "textbook": Textbook()}
        result = simulate(world, policies, horizon=HORIZON, runs=10_000, batch_size=BATCH)
        figures = [(np.mean(live), np.std(live, ddof=1) / RUNS**0.5)]
        figures += [(each.regret_mean, each.regret_se) for each in result.policies.values()]
        print(f"| {name} |", *(f"{mean:.1f} ± {error:.1f} |" for mean, error in figures))


def check_replay(server):
    print("\n| Policy | Truth | Mean estimate | Intervals holding the truth | Answered |")
    print("|---|--:|--:|--:|--:|")
    wait_until(lambda: not any(server.get_samples("pullarm_log_backlog_events")))
    results = [replay(read_server_log(server.log_dir / f"still-{run}")) for run in range(RUNS)]
    truths = {f"always {arm + 1}": rate for arm, rate in enumerate(RATES)}
    for name, truth in ({"uniform": np.mean(RATES)} | truths).items():
        evaluations = [result.policies[name] for result in results]
        estimates = [(each.ips, each.snips, each.rejection) for each in evaluations]
        means = np.mean([[estimate.value for estimate in row] for row in estimates], 0)
        coverages = np.mean(
            [[estimate.ci[0] <= truth <= estimate.ci[1] for estimate in row] for row in estimates],
            0,
        )
        print(
            f"| `{name}` | {truth:.3f} | {', '.join(f'{mean:.3f}' for mean in means)} "
            f"| {', '.join(f'{share:.0%}' for share in coverages)} "
            f"| {np.mean([each.supported for each in evaluations]):.0%} |"
        )


if __name__ == "__main__":
    flags = ("--deadline-ms", 20_000, "--log-flush-seconds", 1)
    with tempfile.TemporaryDirectory() as directory, Server(directory, *flags) as server:
        compare_regret(server)
        check_replay(server)
