"""What one decision or reward costs a worker, Redis, the network and the disks.

    python -m benchmarks.faults.sizing [--seconds 4]

Processor time is each process's own, with the draining of the log included. Redis keeps an
append-only file, which it syncs once a second. Needs Linux and wrk.
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.serving.rig import ON_LOAD_CORE, start_pullarm, wait_for_drain
from benchmarks.serving.speed import Bench
from tests.support.processes import read_cpu_seconds
from tests.support.redis_server import RedisServer

MEASURES = ["choose", "choose_alone", "batch", "per_request", "confirm", "reward"]
COLUMNS = ["worker us", "Redis us", "network B", "AOF B", "log B"]


class Meter(Bench):
    """Takes a reading whenever `Bench` counts what has been recorded: before and after a load."""

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.readings = []

    def _count_recorded(self):
        wait_for_drain(self.server)
        recorded, info = super()._count_recorded(), self.store.info()
        totals = [
            1e6 * read_cpu_seconds(self.server.process.pid),
            1e6 * (info["used_cpu_sys"] + info["used_cpu_user"]),
            info["total_net_input_bytes"] + info["total_net_output_bytes"],
            info["aof_current_size"],
            sum(file.stat().st_size for file in self.server.log_dir.rglob("events-*")),
        ]
        self.readings.append((recorded, totals))
        return recorded


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=4)
    seconds = parser.parse_args().seconds
    flags = ("--appendonly", "yes", "--auto-aof-rewrite-percentage", 0)

    print(f"{'':14}{'a second':>10}", *(f"{column:>10}" for column in COLUMNS))
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        RedisServer(Path(temporary_directory, "redis"), *flags, prefix=ON_LOAD_CORE) as redis,
        start_pullarm(Path(temporary_directory, "data"), redis.url) as server,
    ):
        meter = Meter(server, None, redis.client, Path(temporary_directory), seconds)
        for measure in MEASURES:
            rate, _ = meter.run_measure(measure, measure)
            (first, before), (last, after) = meter.readings[-2:]
            costs = (
                (end - start) / (last - first) for start, end in zip(before, after, strict=True)
            )
            print(f"{measure:14}{rate:10,.0f}", *(f"{cost:10.1f}" for cost in costs), flush=True)


if __name__ == "__main__":
    main()
