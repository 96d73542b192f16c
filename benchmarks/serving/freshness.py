"""How long a reward takes to reach the allocation of every worker.

    python -m benchmarks.serving.freshness

Two servers of one worker each share a Redis, so that each worker can be queried alone. One
receives rewards for a single arm, and the timing ends when both serve it with the new propensity.
"""

import tempfile
import time
from itertools import count
from pathlib import Path
from statistics import median

from benchmarks.serving.speed import build_arm_names
from tests.support.redis_server import RedisServer
from tests.support.server import Server

REPEAT_COUNT = 10
units = count()


def measure_propagation_seconds(workers, name, arm_count, delay_seconds):
    workers[0].create(name, build_arm_names(arm_count))
    requests = [{"unit_id": next(units)} for _ in range(20 * arm_count)]
    decisions = workers[0].post_batch(f"{name}/choose", requests)
    rewarded_arm = decisions[0]["arm"]
    rewards = [{"decision_id": d["decision_id"]} for d in decisions if d["arm"] == rewarded_arm]

    def has_new_allocation(worker):
        decision = worker.post(f"{name}/choose", unit_id=next(units))
        return decision["arm"] == rewarded_arm and decision["propensity"] > 0.5

    deadline = (
        time.monotonic() + delay_seconds
    )  # so that the rewards land anywhere between two refreshes
    while time.monotonic() < deadline:
        assert not any(map(has_new_allocation, workers))
    started_at = time.monotonic()
    workers[0].post_batch(f"{name}/reward", rewards)
    waiting = workers
    while waiting := [worker for worker in waiting if not has_new_allocation(worker)]:
        assert time.monotonic() < started_at + 10
    return time.monotonic() - started_at


def main():
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        RedisServer(Path(temporary_directory, "redis")) as redis,
    ):
        flags = ("--redis-url", redis.url)
        with (
            Server(temporary_directory, *flags) as one,
            Server(temporary_directory, *flags) as other,
        ):
            for arm_count in (10, 1_000):
                times = [
                    measure_propagation_seconds(
                        [one, other], f"e{arm_count}-{n}", arm_count, 0.1 + 0.07 * n
                    )
                    for n in range(REPEAT_COUNT)
                ]
                print(f"{arm_count:,} arms: median {median(times):.2f} s, most {max(times):.2f} s")


if __name__ == "__main__":
    main()
