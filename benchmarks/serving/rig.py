"""The set-up of every serving benchmark: a service on one core, wrk and Redis on the other."""

import itertools
import os
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import httpx

from tests.support.processes import get_private_redis_pid
from tests.support.redis_server import find_free_port
from tests.support.server import Server, build_environment, wait_until

SERVICE_CORE, LOAD_CORE = sorted(os.sched_getaffinity(0))[:2]
ON_SERVICE_CORE = ("taskset", "-c", str(SERVICE_CORE))
ON_LOAD_CORE = ("taskset", "-c", str(LOAD_CORE))

_runs = itertools.count(1)


class Load(NamedTuple):
    seconds: float
    median_us: int
    p99_us: int


def run_wrk(url, kind, experiment, *, connections, seconds, detail=""):
    """Send the load `kind` of load.lua to `experiment` at `url`."""
    script = Path(__file__).with_name("load.lua")
    command = [*ON_LOAD_CORE, "wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", script, url]
    arguments = ["--", kind, experiment, next(_runs), detail]
    output = subprocess.check_output(list(map(str, command + arguments)), text=True)
    microseconds, median, p99 = map(int, output.partition("RESULT")[2].split())
    return Load(microseconds / 1e6, median, p99)


@contextmanager
def start_baseline(redis_url):
    """Yield the URL of the baseline service on `redis_url`."""
    port = find_free_port()
    command = [sys.executable, "-m", "uvicorn", "benchmarks.serving.textbook:app"]
    flags = ["--port", str(port), "--no-access-log", "--log-level", "error"]
    process = subprocess.Popen(
        [*ON_SERVICE_CORE, *command, *flags], env=build_environment(REDIS_URL=redis_url)
    )

    def is_listening():
        try:
            return httpx.get(f"http://127.0.0.1:{port}/docs", trust_env=False)
        except httpx.TransportError:
            return None

    try:
        wait_until(is_listening)
        yield f"http://127.0.0.1:{port}"
    finally:
        process.terminate()
        process.wait()


@contextmanager
def start_pullarm(directory, redis_url=None, flush_seconds=1, **options):
    """Yield a server of one worker. It drains every `flush_seconds`, so short runs include that."""
    flags = [
        "--log-flush-seconds",
        flush_seconds,
        *(["--redis-url", redis_url] if redis_url else []),
    ]
    with Server(directory, *flags, prefix=ON_SERVICE_CORE, **options) as server:
        if redis_url is None:
            for thread in Path(f"/proc/{get_private_redis_pid(server)}/task").iterdir():
                os.sched_setaffinity(int(thread.name), {LOAD_CORE})
        yield server


def wait_for_drain(server):
    wait_until(lambda: not any(server.get_samples("pullarm_log_backlog_events")), 120)
