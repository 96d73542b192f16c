"""Throughput and memory over a long run on one growing experiment.

    python -m benchmarks.faults.soak [--seconds 600] [--units 10000000]

One worker on the private Redis. Every request is a new sticky unit. Ten equal intervals of single
requests are timed, and batches between them make up any shortfall from `--units`. Needs Linux
and wrk. Exits with 1 if throughput falls by a fifth or the worker grows by a tenth.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from benchmarks.serving.rig import run_wrk, start_pullarm
from benchmarks.serving.speed import build_arm_names
from tests.support.processes import connect_private_redis, read_resident_mb

INTERVAL_COUNT = 10


class Interval(NamedTuple):
    units: int  # at its end
    rate: float
    p99_us: int
    degraded: int
    worker_mb: float
    redis_mb: float


def count_decisions(server, reason):
    return int(sum(server.get_samples("pullarm_decisions_total", reason=reason)))


def run_soak(server, seconds, units):
    server.create("soak", build_arm_names(10))
    for number in range(1, INTERVAL_COUNT + 1):
        before = count_decisions(server, "sampled"), count_decisions(server, "degraded")
        load = run_wrk(
            server.url, "choose", "soak", connections=64, seconds=seconds // INTERVAL_COUNT
        )
        after = count_decisions(server, "sampled"), count_decisions(server, "degraded")
        with connect_private_redis(server) as client:
            redis_mb = client.info("memory")["used_memory"] / 1e6
        rate, degraded = (after[0] - before[0]) / load.seconds, after[1] - before[1]
        yield Interval(
            after[0], rate, load.p99_us, degraded, read_resident_mb(server.process.pid), redis_mb
        )
        # So that the last interval starts with all the units there.
        while number < INTERVAL_COUNT and count_decisions(server, "sampled") < units * number / (
            INTERVAL_COUNT - 1
        ):
            run_wrk(server.url, "batch", "soak", connections=4, seconds=1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=int, default=600, help="at least 10")
    parser.add_argument("--units", type=int, default=10_000_000)
    arguments = parser.parse_args()

    print("       units  a second   p99 us  degraded  worker MB  Redis MB")
    intervals = []
    with tempfile.TemporaryDirectory() as root, start_pullarm(Path(root)) as server:
        for interval in run_soak(server, arguments.seconds, arguments.units):
            print("{:12,}{:10,.0f}{:9,}{:10,}{:11,.0f}{:10,.0f}".format(*interval), flush=True)
            intervals.append(interval)
    speed = intervals[-1].rate / intervals[0].rate
    # From the second on, because the first batches and the first large log file size its pools.
    growth = mean(s.worker_mb for s in intervals[-3:]) / mean(s.worker_mb for s in intervals[1:4])
    print(f"The last interval ran at {speed:.0%} of the first.")
    print(f"The worker's memory in the last three was {growth:.0%} of that in intervals 2 to 4.")
    sys.exit(speed < 0.8 or growth > 1.1)


if __name__ == "__main__":
    main()
