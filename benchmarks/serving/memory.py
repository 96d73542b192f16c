"""Bytes of Redis memory for each unit or decision, at a million, with the log drained.

python -m benchmarks.serving.memory [--count 1000000]
"""

import argparse
import asyncio
import tempfile
import uuid
from pathlib import Path

from bandit.engine import Engine
from benchmarks.serving.speed import LARGE_PLAN, build_arm_names
from tests.support.redis_server import RedisServer

KINDS = {
    "sticky unit": {},
    "per-request decision": {"sticky": False},
    "per-request, request_id": {"sticky": False, "request_ids": True},
    "sticky unit, 1,000 arms": {"arms": build_arm_names(1_000)},
    "confirm unit": {"plan": LARGE_PLAN},
    "sticky unit, request_id": {"request_ids": True},
    "sticky unit, event_id": {"event_ids": True},
}


def add_random_ids(requests, field):
    return [request | {field: uuid.uuid4().hex} for request in requests]


async def measure_bytes_per_unit(count, request_ids=False, event_ids=False, **definition):
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        RedisServer(Path(temporary_directory, "redis")) as redis,
    ):
        async with Engine.open(
            redis.url, log_dir=Path(temporary_directory), deadline_seconds=60
        ) as engine:
            await engine.create({"name": "home-ranker", "arms": build_arm_names(10), **definition})
            before = redis.client.info("memory")["used_memory"]
            for _ in range(count // 1_000):
                requests = [{"unit_id": str(uuid.uuid4())} for _ in range(1_000)]
                choose_requests = (
                    add_random_ids(requests, "request_id") if request_ids else requests
                )
                assert all(
                    d["recorded"] for d in await engine.choose_batch("home-ranker", choose_requests)
                )
                if event_ids:
                    receipts = await engine.reward_batch(
                        "home-ranker", add_random_ids(requests, "event_id")
                    )
                    assert all(receipt["status"] == "recorded" for receipt in receipts)
        return (redis.client.info("memory")["used_memory"] - before) / count


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--count", type=int, default=1_000_000)
    count = parser.parse_args().count
    for kind, definition in KINDS.items():
        print(
            f"{kind:26}{asyncio.run(measure_bytes_per_unit(count, **definition)):6.1f} B",
            flush=True,
        )


if __name__ == "__main__":
    main()
