"""The CPU that a worker with many experiments spends on background work.

    python -m benchmarks.background_cpu [--experiments 500] [--seconds 15]

A fifth of the experiments are sequential tests, and every experiment has events waiting.
The figures are process time. Exits with 1 if the idle worker uses 1% of a core or more.
"""

import argparse
import asyncio
import sys
import tempfile
import time
from contextlib import asynccontextmanager
from pathlib import Path

from bandit.engine import Engine
from bandit.engine.background.job import TICK_SECONDS
from bandit.engine.engine import Options
from bandit.store.redis.connection import Connection
from tests.support.redis_server import RedisServer

PLAN = {"mde": 0.01, "baseline": 0.05, "design": "sequential"}
REQUEST_INTERVAL_SECONDS = 2  # for each experiment


async def measure_cpu_share(work):
    """Return the share of a core that this process uses while it awaits `work`."""
    cpu_start, wall_start = time.process_time(), time.monotonic()
    await work
    return (time.process_time() - cpu_start) / (time.monotonic() - wall_start)


async def simulate_requests(engine, names, seconds):
    """Mark `names` as written at the request rate, as a request does for the flusher."""
    step_count = round(REQUEST_INTERVAL_SECONDS / TICK_SECONDS)
    for step in range(round(seconds / TICK_SECONDS)):
        engine._worker.written.update(names[step % step_count :: step_count])
        await asyncio.sleep(TICK_SECONDS)


@asynccontextmanager
async def open_without_background(url):
    connection = Connection.from_url(url)
    try:
        yield Engine(connection, Options(deadline_seconds=20), has_log=True)
    finally:
        await connection.close()


async def run_benchmark(url, log_dir, experiment_count, seconds):
    names = [f"e{index}" for index in range(experiment_count)]
    async with open_without_background(url) as engine:
        for index, name in enumerate(names):
            plan = {"plan": PLAN} if index % 5 == 0 else {}
            await engine.create({"name": name, "arms": ["a", "b"], **plan})
            await engine.choose(name, unit_id="first")
    async with Engine.open(url, log_dir=log_dir, deadline_seconds=20) as engine:
        for _ in range(60):  # the first run of every job
            if await measure_cpu_share(asyncio.sleep(1)) < 0.02:
                break
        idle_share = await measure_cpu_share(asyncio.sleep(seconds))
        busy_share = await measure_cpu_share(simulate_requests(engine, names, seconds / 3))
        waiting_count = sum([(await engine.backlog(name)).events > 0 for name in names])
        cpu_start = time.process_time()
        await engine.flush()
        flush_ms = 1000 * (time.process_time() - cpu_start) / max(waiting_count, 1)
    print(f"{experiment_count} experiments, {waiting_count} with events waiting throughout")
    print(f"idle: {idle_share:.2%} of a core")
    request_us = 1e6 * busy_share * REQUEST_INTERVAL_SECONDS / experiment_count
    print(f"polling: {request_us:.0f} us per request, at one every 2 s to each experiment")
    print(f"per log file: {flush_ms:.1f} ms")
    return idle_share


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--experiments", type=int, default=500)
    parser.add_argument("--seconds", type=float, default=15)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as root, RedisServer(Path(root, "redis")) as redis:
        size = (arguments.experiments, arguments.seconds)
        idle_share = asyncio.run(run_benchmark(redis.url, Path(root, "log"), *size))
    sys.exit(idle_share >= 0.01)


if __name__ == "__main__":
    main()
