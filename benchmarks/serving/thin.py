"""A worker's CPU for each request when 500 experiments share the traffic, against one experiment.

    python -m benchmarks.serving.thin [SECONDS]

Both get 250 requests a second under default settings, and 5% of the decisions are rewarded.
"""

import http.client
import json
import random
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.serving.rig import ON_LOAD_CORE, ON_SERVICE_CORE
from tests.support.redis_server import RedisServer
from tests.support.server import Server

REQUEST_RATE, REWARD_SHARE = 250, 0.05


def read_cpu_seconds(pid):
    tasks = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return sum(int(path.read_text().split()[0]) for path in tasks) / 1e9


def send_requests(server, experiment_count, seconds):
    """Return the number of requests sent."""
    connection, rng = (
        http.client.HTTPConnection(server.url.removeprefix("http://")),
        random.Random(0),
    )

    def post_json(path, body):
        headers = {"content-type": "application/json"}
        connection.request("POST", f"/v1/experiments/{path}", json.dumps(body), headers)
        return json.load(connection.getresponse())

    started_at, count = time.monotonic(), int(REQUEST_RATE * seconds)
    for index in range(count):
        time.sleep(max(started_at + index / REQUEST_RATE - time.monotonic(), 0))
        name = f"e{index % experiment_count}"
        decision = post_json(f"{name}/choose", {"unit_id": f"{started_at}-{index}"})
        if decision["recorded"] and rng.random() < REWARD_SHARE:
            post_json(f"{name}/reward", {"decision_id": decision["decision_id"]})
    return count


def measure_cpu(experiment_count, seconds):
    """Return the worker's CPU seconds for each request, and its share of a core when idle."""
    with (
        tempfile.TemporaryDirectory() as root,
        RedisServer(Path(root, "redis"), prefix=ON_LOAD_CORE) as redis,
        Server(Path(root, "data"), "--redis-url", redis.url, prefix=ON_SERVICE_CORE) as server,
    ):
        for index in range(experiment_count):
            server.create(f"e{index}", list("abcde"))
        send_requests(server, experiment_count, 4)
        before = read_cpu_seconds(server.process.pid)
        count = send_requests(server, experiment_count, seconds)
        after = read_cpu_seconds(server.process.pid)
        time.sleep(seconds / 2)
        idle_seconds = read_cpu_seconds(server.process.pid) - after
    return (after - before) / count, idle_seconds / (seconds / 2)


def main(seconds=12):
    (single, _), (many, idle_share) = (measure_cpu(count, seconds) for count in (1, 500))
    print(f"one experiment: {1e6 * single:.0f} us a request")
    print(f"500 experiments: {1e6 * many:.0f} us a request, {many / single:.2f} times as much")
    print(f"500 experiments, idle with events waiting: {idle_share:.2%} of a core")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
