"""The same worlds through a real server and through the simulator.

python -m benchmarks.personalization.against_server [RUNS]
"""

import sys
import tempfile

import numpy as np

from simulations import Effect, SegmentThompson, SegmentWorld, World, simulate_segments
from tests.support.live_segment_world import MODES, compute_propensity_z_scores, run_segments_live
from tests.support.server import Server

HORIZON, BATCH_SIZE = 5_000, 500
WORLDS = {
    "segments": SegmentWorld(
        World([0.15, 0.18, 0.2]),
        {"device": {"mobile": 2, "desktop": 1}, "plan": {"free": 3, "paid": 1}},
        [Effect({"device": "desktop"}, {"1": 1.8})],
    ),
    "slate": SegmentWorld(World(np.linspace(0.08, 0.22, 8)), position_bias=[1, 0.6, 0.35]),
}


def measure_mode(server, name, mode, run_count, rng):
    """Return the regret and the propensity columns of the world `name` in `mode`."""
    prefix = f"{name}-{mode}".replace(" ", "-")
    runs = [
        run_segments_live(server, f"{prefix}-{run}", WORLDS[name], HORIZON, BATCH_SIZE, rng, mode)
        for run in range(run_count)
    ]
    regrets = np.array([run.regret for run in runs])
    z_scores = compute_propensity_z_scores(runs, BATCH_SIZE)
    return (
        f"{regrets.mean():.1f} ± {regrets.std(ddof=1) / run_count**0.5:.1f} | {len(z_scores)} "
        f"| {np.sqrt(np.mean(z_scores**2)):.2f} | {np.abs(z_scores).max():.1f}"
    )


def main(run_count=64):
    print("| World | Requests | Regret | Propensities: z scores | Their sd | Largest |")
    print("|---|---|--:|--:|--:|--:|")
    rng = np.random.default_rng(0)
    options = {"horizon": HORIZON, "runs": 6 * run_count, "batch_size": BATCH_SIZE, "workers": 1}
    with (
        tempfile.TemporaryDirectory() as directory,
        Server(directory, "--deadline-ms", 20_000) as server,
    ):
        for name, world in WORLDS.items():
            result = simulate_segments(world, {"": SegmentThompson()}, **options).policies[""]
            print(
                f"| {name} | simulated | {result.regret_mean:.1f} ± {result.regret_se:.1f} | | | |"
            )
            for mode in (each for each in MODES if each != "sticky" or world.slate_size == 1):
                columns = measure_mode(server, name, mode, run_count, rng)
                print(f"| {name} | {mode} | {columns} |", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
