"""The cost of `retire-arm` with 2,000 arms of 2 KB, in the first round and in the tenth.

    python -m benchmarks.large_record

A probe calls `choose` on another experiment meanwhile. CPU time is read from Linux's /proc.
"""

import time
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from statistics import median
from tempfile import TemporaryDirectory
from threading import Event

import httpx

from tests.support.processes import read_cpu_seconds
from tests.support.server import EXPERIMENTS, Server, wait_until

ARM_COUNT, ROUND_COUNT, STEP_COUNT = 2_000, 10, 8


def build_arms(round_number):
    return [{"name": f"{round_number}-{n}", "payload": "p" * 2_000} for n in range(ARM_COUNT)]


def probe_home(url, stop):
    """Return the latency and the reason of each `choose` until `stop` is set."""
    samples, unit_ids = [], count()
    with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
        while True:
            started = time.perf_counter()
            decision = client.post(
                f"{EXPERIMENTS}/home/choose", json={"unit_id": next(unit_ids)}
            ).json()
            samples.append((time.perf_counter() - started, decision["reason"]))
            if stop.wait(0.05):
                return samples


def measure_steps(server, round_number):
    stop, durations = Event(), []
    with ThreadPoolExecutor(1) as executor:
        probe = executor.submit(probe_home, server.url, stop)
        cpu_before = read_cpu_seconds(server.process.pid)
        try:
            for n in range(1, STEP_COUNT + 1):
                started = time.perf_counter()
                url = f"{EXPERIMENTS}/large/arms/{round_number}-{n}"
                server.http.patch(url, json={"active": False}).raise_for_status()
                durations.append(time.perf_counter() - started)
        finally:
            stop.set()
        cpu_seconds = (read_cpu_seconds(server.process.pid) - cpu_before) / STEP_COUNT
    latencies, reasons = zip(*probe.result(), strict=True)
    cells = [
        f"{1000 * seconds:.0f}" for seconds in (median(durations), cpu_seconds, max(latencies))
    ]
    print(
        f"| {round_number} | {' | '.join(cells)} | {reasons.count('degraded')} of {len(reasons)} |"
    )


def post_step(server, step, **body):
    """Take an unmeasured `step`, again after a 503."""

    def try_step():
        response = server.http.post(f"{EXPERIMENTS}/large/{step}", json=body)
        return response.status_code != 503 and response.raise_for_status()

    wait_until(try_step, 120)


def main():
    print("| Round | Step, median ms | Worker CPU, ms | Home, slowest ms | Home, degraded |")
    print("|--:|--:|--:|--:|--:|")
    with TemporaryDirectory() as directory, Server(directory) as server:
        server.create("home")
        server.create("large", ["control", *build_arms(1)])
        measure_steps(server, 1)
        for round_number in range(2, ROUND_COUNT + 1):
            post_step(server, "conclude", arm="control")
            post_step(server, "next-round", arms=build_arms(round_number))
        measure_steps(server, ROUND_COUNT)


if __name__ == "__main__":
    main()
