"""Redis's CPU time for each confirm item, from INFO commandstats.

    python -m benchmarks.serving.confirm_scripts [DEFINITION ...]

An engine's script calls are recorded, and then replayed in one pipeline. The fastest replay counts.
This file also runs in a checkout of release 0.1.0.
"""

import asyncio
import sys
import tempfile
from itertools import batched
from random import Random

from bandit.engine import Engine
from tests.support.redis_server import RedisServer

CALL_COUNT, REPLAY_COUNT = 20, 20
PLAN = {"mde": 0.001, "baseline": 0.2, "variance": 100}
LATENCY = {"name": "ms", "kind": "mean", "role": "guardrail", "goal": "lower", "margin": 5}
DEFINITIONS = {
    "plain": {"metrics": [{"name": "order"}]},
    "typical": {
        "metrics": [{"name": "order", "kind": "sum", "covariate": "past"}, {"name": "b"}, LATENCY],
        "segments": {"device": ["mobile", "desktop"], "region": ["north", "south", "east"]},
    },
}


async def measure_calls(engine, redis, name, batch_size):
    """Return the microseconds for each enrolment, repeated choice and reward."""
    definition, random, results = DEFINITIONS[name], Random(0), []
    await engine.create({"name": "shop", "arms": ["a", "b"], "plan": PLAN, **definition})
    covariates = {"covariates": {"past": 1.5}} if name == "typical" else {}
    choices = [
        {"unit_id": n, **covariates}
        | {"segments": {k: random.choice(v) for k, v in definition.get("segments", {}).items()}}
        for n in range(CALL_COUNT * batch_size)
    ]
    rewards = [
        {"unit_id": n, "metric": "order", "value": 1, "event_id": 0} for n in range(len(choices))
    ]
    initial_keys, evaluate, stages = set(redis.keys()), engine._connection.evaluate, []

    async def record_call(script, keys, *arguments):
        if len(arguments) == 3:  # a batch
            stages[-1].append((script.sha, len(keys), *keys, *arguments))
        return await evaluate(script, keys, *arguments)

    engine._connection.evaluate = record_call
    for kind, requests in (("choose", choices), ("choose", choices), ("reward", rewards)):
        stages.append([])
        for batch in batched(requests, batch_size, strict=False):
            await engine.submit(kind, "shop", batch)
    for _ in range(REPLAY_COUNT):
        redis.delete(*set(redis.keys()) - initial_keys)
        results.append([replay_calls(redis, calls) / len(choices) for calls in stages])
    return map(min, zip(*results, strict=True))


def replay_calls(redis, calls):
    pipeline = redis.pipeline(transaction=False).config_resetstat()
    for call in calls:
        pipeline.evalsha(*call)
    return pipeline.info("commandstats").execute()[-1]["cmdstat_evalsha"]["usec"]


async def main():
    with tempfile.TemporaryDirectory() as directory, RedisServer(directory) as server:
        for name in sys.argv[1:] or DEFINITIONS:
            for batch_size in (1, 10):
                server.client.flushall()
                async with Engine.open(server.url, deadline_seconds=600) as engine:
                    times = await measure_calls(engine, server.client, name, batch_size)
                enrol, repeat, reward = times
                print(
                    f"{name}, {batch_size} per call: enrolment {enrol:.1f} us, "
                    f"repeat {repeat:.1f} us, reward {reward:.1f} us"
                )


if __name__ == "__main__":
    asyncio.run(main())
