"""Choices and rewards: over HTTP, through the clients, and in the engine."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from bandit.engine import Engine
from benchmarks.every_feature import shapes
from benchmarks.every_feature.shapes import (
    LARGE_PLAN,
    build_requests,
    generate_name,
    send_request,
)
from benchmarks.every_feature.timing import time_call
from pullarm_client import AsyncClient, Client
from tests.support.redis_server import RedisServer

BATCH = 100


def _time_single(server, path, build_request):
    return time_call(
        partial(send_request, server, "POST", path),
        server,
        build_arguments=lambda: [build_request()],
    )


def _time_batch(server, path, build_batch):
    return _time_single(server, f"{path}-batch", lambda: {"requests": build_batch()})


def _build_rewards(server, name, requests, **fields):
    server.post_batch(f"{name}/choose", requests)
    return [{"unit_id": each["unit_id"], **fields} for each in requests]


def measure_explore(server, scale):
    server.create("two")
    server.create("per-request", sticky=False)
    server.create("wide", wide := shapes.build_arms(100 * scale, 200))
    size, length, allowed = BATCH * scale, 50 * scale, [arm["name"] for arm in wide[::2]]
    context = {f"feature-{n}": n / 7 for n in range(10 * scale)}

    def time_choose(name, **fields):
        return _time_single(server, f"{name}/choose", lambda: build_requests(1, **fields)[0])

    def build_long_id_request():
        return {"unit_id": generate_name("u").ljust(length, "語")}

    def build_requests_with_ids():
        return [unit | {"request_id": generate_name("r")} for unit in build_requests(size)]

    def build_decision_rewards():
        chosen = server.post_batch("per-request/choose", build_requests(size))
        return [{"decision_id": each["decision_id"]} for each in chosen]

    yield "choose, arms", len(wide), time_choose("wide")
    yield "choose, eligible arms", len(allowed), time_choose("wide", eligible=allowed)
    yield (
        "choose, characters of a non-ASCII id",
        length,
        _time_single(server, "two/choose", build_long_id_request),
    )
    yield "choose, fields of context", len(context), time_choose("two", context=context)
    reward = _time_single(
        server, "wide/reward", lambda: _build_rewards(server, "wide", build_requests(1))[0]
    )
    yield "reward, arms", len(wide), reward
    yield (
        "choose-batch, new units",
        size,
        _time_batch(server, "two/choose", lambda: build_requests(size)),
    )
    shapes.enrol_units(server, "two", known := build_requests(size))
    yield "choose-batch, returning units", size, _time_batch(server, "two/choose", lambda: known)
    yield (
        "choose-batch, request ids",
        size,
        _time_batch(server, "per-request/choose", build_requests_with_ids),
    )
    by_unit = _time_batch(
        server, "two/reward", lambda: _build_rewards(server, "two", build_requests(size))
    )
    yield "reward-batch, by unit", size, by_unit
    yield (
        "reward-batch, by decision",
        size,
        _time_batch(server, "per-request/reward", build_decision_rewards),
    )
    get_assignment = partial(
        send_request, server, "GET", f"two/assignment?unit_id={known[0]['unit_id']}"
    )
    yield "assignment, units", size, time_call(get_assignment, server)
    flag = "/ofrep/v1/evaluate/flags/wide"
    evaluate = _time_single(server, flag, lambda: {"context": {"targetingKey": generate_name("u")}})
    yield "OFREP flag, arms", len(wide), evaluate


def measure_confirm(server, scale):
    yield from _measure_confirm_shape(server, "metrics", 5 * scale, 5 * scale, 1)
    yield from _measure_confirm_shape(server, "segments", scale, 5, scale)


def _measure_confirm_shape(server, name, size, metrics, segments):
    declared = shapes.build_segments(segments)
    server.create(name, metrics=shapes.build_metrics(metrics), segments=declared, plan=LARGE_PLAN)
    build_new_requests = partial(shapes.build_segmented_requests, declared=declared)

    def build_rewards(count):
        return _build_rewards(
            server, name, build_new_requests(count), metric="m1", value=9.5, event_id="order"
        )

    yield (
        f"choose, {name}",
        size,
        _time_single(server, f"{name}/choose", lambda: build_new_requests(1)[0]),
    )
    yield (
        f"reward, {name}",
        size,
        _time_single(server, f"{name}/reward", lambda: build_rewards(1)[0]),
    )
    choices = _time_batch(server, f"{name}/choose", lambda: build_new_requests(1_000))
    yield f"choose-batch of 1,000, {name}", size, choices
    outcomes = _time_batch(server, f"{name}/reward", lambda: build_rewards(1_000))
    yield f"reward-batch of 1,000, {name}", size, outcomes
    yield (
        f"report, {name}",
        size,
        time_call(partial(send_request, server, "GET", f"{name}/report"), server),
    )


def measure_clients(server, scale):
    """Each call is a choice and its reward."""
    server.create("two")
    calls, threads = 100 * scale, 3 * scale

    def choose_and_reward(unit):
        decision = client.choose("two", **unit, fallback="a", deadline_seconds=30)
        assert decision.recorded
        client.reward("two", **unit)

    async def gather_calls(caller, **options):
        async def call_async(unit):
            await caller.choose("two", **unit, **options)
            await caller.reward("two", **unit)

        await asyncio.gather(*map(call_async, build_requests(calls)))

    with Client(server.url) as client, ThreadPoolExecutor(threads) as pool:
        yield (
            "Client, calls in a row",
            calls // 10,
            time_call(lambda: [*map(choose_and_reward, build_requests(calls // 10))]),
        )
        yield (
            "Client, 300 calls, threads",
            threads,
            time_call(lambda: [*pool.map(choose_and_reward, build_requests(300))]),
        )
    with asyncio.Runner() as runner, RedisServer(server.data_dir / "other") as redis:
        run, client = runner.run, AsyncClient(server.url)
        concurrent_timing = time_call(
            lambda: run(gather_calls(client, fallback="a", deadline_seconds=30))
        )
        yield "AsyncClient, calls at once", calls, concurrent_timing
        run(client.close())
        opened = Engine.open(redis.url, deadline_seconds=30)
        engine = run(opened.__aenter__())
        run(engine.create({"name": "two", "arms": ["a", "b"]}))
        yield "Engine, calls at once", calls, time_call(lambda: run(gather_calls(engine)))
        run(opened.__aexit__(None, None, None))
