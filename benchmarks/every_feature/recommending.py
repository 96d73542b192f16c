"""Personalisation, revenue, slates and the holdout, through each interface."""

import asyncio
import json
import random
from functools import partial

import polars as pl

from bandit.engine import Engine
from benchmarks.every_feature.operations import time_command
from benchmarks.every_feature.shapes import build_segments, generate_name, send_request
from benchmarks.every_feature.timing import time_call
from pullarm_client import Client
from tests.support.redis_server import RedisServer

REVENUE = [{"name": "revenue", "kind": "sum"}]


def build_definitions(scale):
    """Yield the label, the size and the definition of an experiment with each feature."""

    def define(name, arm_count, **fields):
        return {"name": name, "arms": [f"arm-{n}" for n in range(arm_count)], **fields}

    segments = build_segments(4)
    personalised = {"segments": segments, "personalize_by": list(segments)}
    yield "personalised, arms", 10 * scale, define("personalised", 10 * scale, **personalised)
    yield "revenue, arms", 10 * scale, define("revenue", 10 * scale, metrics=REVENUE)
    slate = {"slate_size": 5, "sticky": False}
    yield "slate of 5, arms", 80 * scale, define("slate", 80 * scale, **slate)
    yield "holdout, arms", 10 * scale, define("holdout", 10 * scale, holdout_share=0.1)


class Traffic:
    """Builds the requests and rewards of the experiment with `definition`."""

    def __init__(self, definition):
        self._segments, self._rng = definition.get("segments", {}), random.Random(0)
        self._is_valued = "metrics" in definition

    def build_requests(self, count):
        return [
            {
                "unit_id": generate_name("u"),
                "segments": {name: self._rng.choice(v) for name, v in self._segments.items()},
            }
            for _ in range(count)
        ]

    def build_rewards(self, decisions):
        ids = filter(None, (decision["decision_id"] for decision in decisions))
        fields = {"event_id": "order", "value": 12.5} if self._is_valued else {}
        return [{"decision_id": decision_id, **fields} for decision_id in ids]


def measure_recommending(server, scale):
    """Each experiment has had 5,000 requests, times `scale`."""
    for label, size, definition in build_definitions(scale):
        for measure in (_time_routes, _time_client, _time_engine, _time_commands):
            for feature, timing in measure(server, definition, Traffic(definition), scale):
                yield f"{feature}: {label}", size, timing


def _time_routes(server, definition, traffic, scale):
    name = definition["name"]
    send_request(server, "PUT", name, definition)
    decisions = server.post_batch(f"{name}/choose", traffic.build_requests(5_000 * scale))
    server.post_batch(f"{name}/reward", traffic.build_rewards(decisions[::20]))

    def build_choices(count):
        return [{"requests": traffic.build_requests(count)}]

    def build_rewards(count):
        decisions = server.post_batch(f"{name}/choose", traffic.build_requests(count))
        return [{"requests": traffic.build_rewards(decisions)}]

    for route, build_body in (("choose-batch", build_choices), ("reward-batch", build_rewards)):
        send = partial(send_request, server, "POST", f"{name}/{route}")
        yield f"{route} of 100", time_call(send, server, build_arguments=partial(build_body, 100))
    steps = [("show", "GET", name, None), ("apply, unchanged", "PUT", name, definition)]
    if "holdout_share" in definition:
        steps.append(("report", "GET", f"{name}/holdout", None))
    plan = {"mde": 0.01, "baseline": 0.05} | ({"variance": 9} if "metrics" in definition else {})
    winner = "policy" if definition.keys() & {"personalize_by", "slate_size"} else "arm-1"
    steps.append(
        ("freeze, dry run", "POST", f"{name}/freeze?dry_run=true", plan | {"winner": winner})
    )
    for feature, *request in steps:
        yield feature, time_call(partial(send_request, server, *request), server)


def _time_client(server, definition, traffic, _scale):
    def choose_arm(request):
        assert not client.choose(definition["name"], **request, fallback="arm-0").degraded

    with Client(server.url) as client:
        yield (
            "Client.choose",
            time_call(choose_arm, build_arguments=lambda: traffic.build_requests(1)),
        )


def _time_engine(server, definition, traffic, _scale):
    with RedisServer(server.data_dir / "library") as redis, asyncio.Runner() as runner:
        context = Engine.open(redis.url, deadline_seconds=30)
        engine = runner.run(context.__aenter__())
        runner.run(engine.create(definition))

        def choose_arms(requests):
            runner.run(engine.choose_batch(definition["name"], requests))

        timing = time_call(choose_arms, build_arguments=lambda: [traffic.build_requests(100)])
        runner.run(context.__aexit__(None, None, None))
    yield "Engine.choose_batch of 100", timing


def _time_commands(server, definition, traffic, scale):
    name = definition["name"]
    definition_path, rewards_path = (server.data_dir / f"{name}.{end}" for end in ("json", "csv"))
    definition_path.write_text(json.dumps(definition))
    decisions = server.post_batch(f"{name}/choose", traffic.build_requests(1_000 * scale))
    pl.DataFrame(traffic.build_rewards(decisions)).write_csv(rewards_path)
    yield "pullarm show", time_command(server, "show", name)
    yield "pullarm apply", time_command(server, "apply", definition_path)
    yield "pullarm ingest", time_command(server, "ingest", name, rewards_path)
    log_directory = server.log_dir / name
    yield "pullarm replay", time_command(server, "replay", log_directory)
