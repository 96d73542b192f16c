"""Compare `pullarm ingest` with prepared requests to the batch route, on one server.

    python -m benchmarks.ingest_speed [--rows 100000] [--no-event-ids]

The route's rate is measured on a fifth of the rows, over two connections. The file is then
ingested twice, start-up included, and the experiment's total must equal the file's. The command's
peak anonymous memory, which leaves out the mapped file, is read from Linux's /proc.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import polars as pl

from tests.support.server import EXPERIMENTS, PULLARM, Server, build_environment

UNIT_COUNT = 20_000


def create_experiment(server, name):
    server.create(name, metrics=[{"name": "spend", "kind": "sum", "role": "primary"}])
    server.post(f"{name}/freeze", mde=0.001, baseline=5, variance=25, winner="b")
    server.post_batch(f"{name}/choose", [{"unit_id": f"u{index}"} for index in range(UNIT_COUNT)])


def measure_route(server, rewards):
    """Return the rewards per second that the batch route records."""
    create_experiment(server, "route")
    bodies = [json.dumps({"requests": rows.to_dicts()}) for rows in rewards.iter_slices(1000)]

    def post_body(body):
        response = server.http.post(
            f"{EXPERIMENTS}/route/reward-batch",
            content=body,
            headers={"content-type": "application/json"},
        )
        return response.content.count(b"recorded")

    start = time.perf_counter()
    with ThreadPoolExecutor(2) as threads:
        return sum(threads.map(post_body, bodies)) / (time.perf_counter() - start)


def measure_ingest(server, path):
    """Return the seconds, the peak megabytes and the counts by status of one run."""
    command = [PULLARM, "ingest", "file", str(path), "--url", server.url, "--json"]
    start, peak_kilobytes = time.perf_counter(), 0
    process = subprocess.Popen(command, stdout=subprocess.PIPE, env=build_environment())
    while process.poll() is None:
        status = Path(f"/proc/{process.pid}/status").read_text()
        peak_kilobytes = max([peak_kilobytes, *map(int, re.findall(r"RssAnon:\s*(\d+)", status))])
        with suppress(subprocess.TimeoutExpired):
            process.wait(0.1)
    return time.perf_counter() - start, peak_kilobytes / 1024, json.load(process.stdout)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--no-event-ids", action="store_true")
    options = parser.parse_args()
    index = pl.int_range(options.rows)
    rewards = pl.select(
        unit_id=pl.format("u{}", index % UNIT_COUNT),
        value=(index % 997 + 1) / 4,
        event_id=pl.format("order-{}", index),
    )
    with tempfile.TemporaryDirectory() as directory, Server(Path(directory, "data")) as server:
        path = Path(directory, "rewards.csv")
        rewards.drop(["event_id"] if options.no_event_ids else []).write_csv(path)
        route_rate = measure_route(server, rewards.head(options.rows // 5))
        print(f"batch route: {route_rate:,.0f} rewards a second")
        create_experiment(server, "file")
        for label in ("first run", "second run"):
            seconds, megabytes, counts = measure_ingest(server, path)
            rate = options.rows / seconds
            print(f"{label}: {rate:,.0f}/s ({rate / route_rate:.0%}), {megabytes:.0f} MB, {counts}")
        export = server.http.get(f"{EXPERIMENTS}/file/export", params={"format": "csv"})
    total, expected = pl.read_csv(export.content)["spend"].sum(), rewards["value"].sum()
    print(f"total {total:,.2f}, expected {expected:,.2f}")
    sys.exit(total != expected)


if __name__ == "__main__":
    main()
