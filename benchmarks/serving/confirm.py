"""What a report and an export cost, with five metrics and two segments.

    python -m benchmarks.serving.confirm [--data-dir DIR] [--units 1000000] [MEASURE ...]

With `--data-dir` the two tests are filled once and kept for later runs. Needs Linux and wrk.
"""

import argparse
import os
import random
import re
import tempfile
import threading
import time
from pathlib import Path
from statistics import median
from typing import NamedTuple

import numpy as np

from benchmarks.serving.rig import LOAD_CORE, run_wrk, start_pullarm, wait_for_drain
from tests.support.processes import read_cpu_seconds
from tests.support.server import EXPERIMENTS

SMALL_UNITS = 10_000
METRICS = [
    {"name": "revenue", "kind": "sum", "role": "primary", "covariate": "past"},
    {"name": "click"},
    {"name": "orders", "kind": "sum"},
    {"name": "crash", "role": "guardrail", "goal": "lower", "margin": 0.01},
    {"name": "ms", "kind": "mean", "role": "guardrail", "goal": "lower", "margin": 5},
]
SEGMENTS = {"device": ["mobile", "desktop"], "region": ["north", "south", "east", "west"]}
_SAMPLE_SECONDS, _ROUNDS = 2, 21


def populate_test(server, name, units, cluster_size=None):
    """Enrol `units` in the test `name`: just under its planned size, so it has every period."""
    plan = {"mde": 1, "variance": units / 31, "min_duration_seconds": 0}
    server.create(name, metrics=METRICS, segments=SEGMENTS, plan=plan)
    rng = random.Random(0)
    for start in range(sum(server.get(f"{name}/report")["units"].values()), units, 1_000):
        ids = [f"{unit:032x}" for unit in range(start, min(start + 1_000, units))]
        requests = [
            {"unit_id": unit, "covariates": {"past": rng.random()}}
            | {"segments": {segment: rng.choice(values) for segment, values in SEGMENTS.items()}}
            | ({"cluster_id": int(unit, 16) // cluster_size} if cluster_size else {})
            for unit in ids
        ]
        server.post_batch(f"{name}/choose", requests)
        rewards = [
            {"unit_id": unit, "metric": metric["name"], "event_id": "first"}
            | ({"value": 50 * rng.random()} if "kind" in metric else {})
            for metric in METRICS
            for unit in rng.sample(ids, len(ids) // 10)
        ]
        server.post_batch(f"{name}/reward", rewards)
    wait_for_drain(server)


def read_megabytes(server, field):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s+(\d+)", status)[1]) / 1024


def measure_clusters(server):
    """A report's and a scrape's time and memory, with 1,000 and with 100,000 clusters."""
    for cluster_count in (1_000, 100_000):
        populate_test(server, name := f"clusters-{cluster_count}", cluster_count, cluster_size=1)
        Path(f"/proc/{server.process.pid}/clear_refs").write_text("5")  # resets the peak
        before = read_megabytes(server, "VmRSS")
        server.http.get("/metrics").raise_for_status()
        measure_report_time(server, [name], repeats=10)
        print(f"With a scrape, memory +{read_megabytes(server, 'VmHWM') - before:.0f} MB")


def measure_report_time(server, names=("small", "large"), repeats=100):
    time.sleep(1)  # until the worker counts as idle
    times = {name: [] for name in names}
    for _ in range(repeats):
        for name, durations in times.items():
            started = time.perf_counter()
            server.http.get(f"{EXPERIMENTS}/{name}/report").raise_for_status()
            durations.append(1e3 * (time.perf_counter() - started))
    for name, durations in times.items():
        units = sum(server.get(f"{name}/report")["units"].values())
        print(
            f"A report of {units:,} units: median {median(durations):.1f} ms, "
            f"maximum {max(durations):.1f} ms"
        )


def measure_export_memory(server):
    """The worker's peak resident memory, above what it held when the export started."""
    process = Path(f"/proc/{server.process.pid}")

    for name in ("small", "large"):
        for file_format in ("csv", "parquet"):
            (process / "clear_refs").write_text("5")  # resets the peak
            before, started = read_megabytes(server, "VmRSS"), time.perf_counter()
            with server.http.stream(
                "GET", f"{EXPERIMENTS}/{name}/export?format={file_format}"
            ) as response:
                size = sum(map(len, response.raise_for_status().iter_raw()))
            print(
                f"Export of {name} as {file_format}: {size / 2**20:.1f} MB in "
                f"{time.perf_counter() - started:.1f} s, "
                f"memory +{read_megabytes(server, 'VmHWM') - before:.0f} MB"
            )


class Sample(NamedTuple):
    choices: float  # a second
    choices_by_cpu: float  # for each second of the worker's processor time
    p99_ms: float
    responses: float  # a second


def _measure_sample(server, path=None, clients=0):
    """Serve at full speed while `clients` threads poll `path`."""
    stop, received = threading.Event(), []

    def poll_path():
        os.sched_setaffinity(0, {LOAD_CORE})
        while not stop.is_set():
            with server.http.stream("GET", f"{EXPERIMENTS}/{path}") as response:
                for _ in response.raise_for_status().iter_raw():
                    if stop.is_set():
                        return
            received.append(path)

    def read_totals():
        choices = sum(arm["trials"] for arm in server.get("load")["arms"])
        return np.array([choices, read_cpu_seconds(server.process.pid)])

    # They start a moment late: until the first choice, the worker has all its time for them.
    threads = [threading.Timer(0.1, poll_path) for _ in range(clients)]
    before = read_totals()
    for thread in threads:
        thread.start()
    load = run_wrk(server.url, "choose", "load", connections=64, seconds=_SAMPLE_SECONDS)
    responses = len(received)
    stop.set()
    choices, cpu = read_totals() - before
    for thread in threads:
        thread.join()
    wait_for_drain(server)
    return Sample(
        choices / load.seconds, choices / cpu, load.p99_us / 1e3, responses / load.seconds
    )


def _measure_under_load(server, label, path, clients=1):
    """Print the throughput lost to `clients` polling `path`, against adjacent samples."""
    server.create("load", sticky=False, window_seconds=1, lateness_seconds=0)
    unloaded, loaded = [_measure_sample(server)], []
    for _ in range(_ROUNDS):
        loaded.append(_measure_sample(server, path, clients))
        unloaded.append(_measure_sample(server))
    unloaded, loaded = np.array(unloaded), np.array(loaded)
    lost, lost_by_cpu = (1 - 2 * loaded[:, :2] / (unloaded[1:, :2] + unloaded[:-1, :2])).T
    baseline, polled = (Sample(*np.median(samples, axis=0)) for samples in (unloaded, loaded))
    print(
        f"{label} takes {median(lost):.1%} ({min(lost):.1%} to {max(lost):.1%}) of "
        f"{baseline.choices:,.0f} choices a second, or {median(lost_by_cpu):.1%} by CPU time; "
        f"p99 {baseline.p99_ms:.1f} to {polled.p99_ms:.1f} ms; {polled.responses:.1f} responses/s"
    )


MEASURES = {
    "report": measure_report_time,
    "clusters": measure_clusters,
    "memory": measure_export_memory,
    "polling": lambda server: _measure_under_load(server, "Polling the report", "large/report"),
    "crowd": lambda server: _measure_under_load(server, "Polling by 8 clients", "large/report", 8),
    "export": lambda server: _measure_under_load(server, "An export", "large/export"),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measures", nargs="*", help=", ".join(MEASURES))
    parser.add_argument("--data-dir", type=Path)
    parser.add_argument("--units", type=int, default=1_000_000)
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        start_pullarm(options.data_dir or temporary_directory) as server,
    ):
        populate_test(server, "small", SMALL_UNITS)
        populate_test(server, "large", options.units)
        for measure in options.measures or MEASURES:
            MEASURES[measure](server)


if __name__ == "__main__":
    main()
