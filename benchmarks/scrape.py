"""How long /metrics takes with many experiments, beside prometheus-client on the same series.

Run it as `python -m benchmarks.scrape [EXPERIMENTS]`.
"""

import sys
import time
from statistics import median
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.server import Server

ARMS = [f"arm-{number}" for number in range(10)]
PLAN = {"mde": 0.01, "baseline": 0.05}


def measure_seconds(action):
    started_at = time.perf_counter()
    action()
    return time.perf_counter() - started_at


def send_traffic(server, names, units):
    for name in names:
        server.post_batch(f"{name}/choose", [{"unit_id": unit} for unit in units])
        server.post_batch(f"{name}/reward", [{"unit_id": units[0]}])


def main(experiments):
    names = [f"experiment-{number}" for number in range(experiments)]
    with TemporaryDirectory() as data_dir, Server(data_dir, "--deadline-ms", 20_000) as server:

        def read_metrics():
            return server.http.get("/metrics").text

        for number, name in enumerate(names):
            server.create(name, ARMS, **({"plan": PLAN} if number % 4 == 0 else {}))
        send_traffic(server, names, range(30))
        print(f"{experiments:,} experiments of 10 arms, a quarter of them in confirm")
        started_at, longest = time.perf_counter(), measure_seconds(read_metrics)
        while (text := read_metrics()).count("pullarm_experiment_phase{") < experiments:
            pass
        print(
            f"first scrape {longest:.2f} s; all read after {time.perf_counter() - started_at:.1f} s"
        )
        print(f"nothing changed: {median(measure_seconds(read_metrics) for _ in range(5)):.3f} s")
        send_traffic(server, names, range(30, 32))
        print(f"all had traffic: {median(measure_seconds(read_metrics) for _ in range(5)):.3f} s")

        families = list(text_string_to_metric_families(text))
        registry = SimpleNamespace(collect=lambda: families)
        library = median(measure_seconds(lambda: generate_latest(registry)) for _ in range(3))
        print(f"prometheus-client, with every series already read: {library:.3f} s")
        print(f"{len(text.splitlines()):,} lines, {len(text) / 1e6:.1f} MB")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000)
