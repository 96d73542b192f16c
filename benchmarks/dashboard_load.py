"""What the dashboard's polls and the OpenFeature routes cost a server.

python -m benchmarks.dashboard_load
"""

import random
from itertools import count
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

from tests.support.server import Server

EXPERIMENT_COUNT = 1_000
ARM_COUNT = 1_000
FLAGS_PATH = "/ofrep/v1/evaluate/flags"


def create_experiments(server):
    """Fill `server` with two-arm experiments, and one with `ARM_COUNT` arms and traffic."""
    rng = random.Random(0)
    for number in range(EXPERIMENT_COUNT - 1):
        server.create(f"small-{number:03}")
    server.create("wide", [f"arm-{number}" for number in range(ARM_COUNT)])
    for start in range(0, 40_000, 1_000):
        units = [{"unit_id": unit} for unit in range(start, start + 1_000)]
        server.post_batch("wide/choose", units)
        server.post_batch("wide/reward", [unit for unit in units if rng.random() < 0.05])


def main():
    with TemporaryDirectory() as directory, Server(directory, "--deadline-ms", 20_000) as server:
        create_experiments(server)
        get, post, units = server.http.get, server.http.post, count()

        def evaluate_flags(path):
            return post(path, json={"context": {"targetingKey": next(units)}})

        def choose_arm():
            return post("/v1/experiments/small-000/choose", json={"unit_id": next(units)})

        cases = {
            "registry, one page": (7, lambda: get("/overview")),
            "registry, a search that finds nothing": (3, lambda: get("/overview?search=absent")),
            "experiment, 2 arms": (21, lambda: get("/overview/small-000")),
            "experiment, 1,000 arms": (7, lambda: get("/overview/wide")),
            "timeline, 1,000 arms": (7, lambda: get("/v1/experiments/wide/timeline")),
            "choose": (501, choose_arm),
            "OFREP, one flag": (501, lambda: evaluate_flags(f"{FLAGS_PATH}/small-000")),
            "OFREP, every flag": (3, lambda: evaluate_flags(FLAGS_PATH)),
        }
        print(f"Median times, on a server that holds {EXPERIMENT_COUNT:,} experiments")
        for label, (repeat_count, request) in cases.items():
            latencies = []
            for _ in range(repeat_count):
                started_at = perf_counter()
                response = request().raise_for_status()
                latencies.append(perf_counter() - started_at)
            latency_ms = 1000 * median(latencies)
            print(f"{label:40}{latency_ms:8.2f} ms{len(response.content):10,} bytes")


if __name__ == "__main__":
    main()
