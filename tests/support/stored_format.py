"""Writes a sample of stored data, and the values that any version of Pullarm must read from it.

    python -m tests.support.stored_format tests/bandit/store/formats/N

Run it once, when `FORMAT` becomes N. Earlier samples are never made again.
"""

import asyncio
import json
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from bandit.engine import Engine
from bandit.log import read_log
from tests.support.journey import wait_until_async
from tests.support.redis_server import RedisServer
from tests.support.server import wait_until

DECADE_SECONDS = 10**8 * 3  # so that windows are still open whenever the sample is read
METRICS = [
    {"name": "click", "kind": "binary", "role": "primary"},
    {"name": "revenue", "kind": "sum", "role": "secondary", "covariate": "past"},
]
COMMON = {"arms": ["a", {"name": "b", "payload": {"k": 1}}], "metrics": METRICS}
COMMON |= {"segments": {"device": ["phone", "desk"]}, "window_seconds": DECADE_SECONDS}
PLAN = {"mde": 0.4, "baseline": 0.3, "winner": "b", "min_duration_seconds": DECADE_SECONDS}
DEFINITIONS = {
    "sticky": {},
    "per-request": {"sticky": False},
    "confirm": {},
    "second-round": {},
    "personalized": {"personalize_by": ["device"]},
    "revenue": {"optimize": "revenue"},
    "slate": {"arms": ["a", "b", "c"], "slate_size": 2},
    "awaiting-verdict": {"window_seconds": 8, "lateness_seconds": 0}
    | {"plan": PLAN | {"min_duration_seconds": 0}},
}


def build_request(unit):
    return {
        "unit_id": f"é{unit}",
        "request_id": "r",
        "segments": {"device": ["phone", "desk"][unit % 2]},
        "covariates": {"past": unit % 5},
    }


def build_rewards(ids):
    sale = {"metric": "revenue", "event_id": "order", "value": 2.5}
    return [{"decision_id": each, **event} for each in ids for event in ({"metric": "click"}, sale)]


async def serve_units(engine, name, units):
    """Return the ids of the decisions of `name` for `units`. Every third one is rewarded."""
    ids = [
        each["decision_id"]
        for each in await engine.choose_batch(name, [*map(build_request, units)])
    ]
    await engine.reward_batch(name, build_rewards(ids[::3]))
    return ids


async def populate_store(url, log_dir):
    """Fill `url` and `log_dir`. Return by experiment the first six units' decision ids."""
    ids = {}
    async with Engine.open(url, log_dir=log_dir, deadline_seconds=20) as engine:
        for name, definition in DEFINITIONS.items():
            await engine.create({"name": name, **COMMON, **definition})
        for name in ("confirm", "second-round"):
            await serve_units(engine, name, range(100, 106))
            await engine.freeze(name, PLAN)
        await serve_units(engine, "second-round", range(6))
        await engine.conclude("second-round", "b")
        await engine.next_round("second-round", ["c"])
        await asyncio.to_thread(wait_until, lambda: any(log_dir.rglob("units-*")))
        for name in DEFINITIONS:
            ids[name] = (await serve_units(engine, name, range(80 if "verdict" in name else 6)))[:6]
    async with Engine.open(url, deadline_seconds=20) as engine:  # its events stay in Redis
        await serve_units(engine, "sticky", range(6, 9))
    return ids


async def observe_engine(url, log_dir, ids):
    """Return the facts that depend on the stored data, and not on the date or on chance."""
    observed = {}
    async with Engine.open(url, log_dir=log_dir, deadline_seconds=20) as engine:
        await wait_until_async(lambda: _is_drained(engine))
        observed["log"] = json.loads(read_log(log_dir).collect().write_json())
        for name in await engine.names():
            state = await engine.show(name)
            observed[name] = {"arms": [[arm.name, arm.trials, arm.successes] for arm in state.arms]}
            observed[name]["phase"] = state.phase

        await wait_until_async(lambda: _is_final(engine))
        for name, number in (("confirm", 1), ("second-round", 1), ("awaiting-verdict", 1)):
            report, frames = await engine.report(name, number), await engine.export(name, number)
            rows = [row async for frame in frames for row in json.loads(frame.write_json())]
            observed[name]["export"] = sorted(rows, key=lambda row: row["unit_id"])
            observed[name]["units"] = report.units
        means = [[each.metric, each.mean, each.mean_control] for each in report.comparisons]
        observed["awaiting-verdict"]["means"] = means

        for name in [name for name in ids if name != "awaiting-verdict"]:
            observed[name]["replayed"] = await engine.choose_batch(name, [build_request(0)])
            observed[name]["rewards"] = await engine.reward_batch(name, build_rewards(ids[name]))
            if name not in ("per-request", "slate"):
                observed[name]["returning"] = await engine.choose(name, unit_id="é1")
    return observed


async def _is_drained(engine):
    await engine.flush()
    return not (await engine.backlog("sticky")).events


async def _is_final(engine):
    return (await engine.report("awaiting-verdict")).status == "final"


def dump_commands(client):
    """Return portable commands that recreate the keys of `client`, as Latin-1, without expiry."""
    commands = []
    for key in sorted(client.scan_iter()):
        match client.type(key):
            case b"string":
                commands.append([b"SET", key, client.get(key)])
            case b"set":
                commands.append([b"SADD", key, *client.smembers(key)])
            case b"list":
                commands.append([b"RPUSH", key, *client.lrange(key, 0, -1)])
            case b"hash":
                commands.append([b"HSET", key, *_flatten_pairs(client.hgetall(key).items())])
            case b"zset":
                scored = client.zrange(key, 0, -1, withscores=True)
                commands.append(
                    [b"ZADD", key, *_flatten_pairs((b"%d" % s, name) for name, s in scored)]
                )
            case b"stream":
                for entry_id, fields in client.xrange(key):
                    commands.append([b"XADD", key, entry_id, *_flatten_pairs(fields.items())])
            case kind:
                raise AssertionError(f"{key} is a {kind}")
    return [[part.decode("latin-1") for part in command] for command in commands]


def load_commands(client, commands):
    for command in commands:
        client.execute_command(command[0], *(part.encode("latin-1") for part in command[1:]))


def _flatten_pairs(pairs):
    return [part for pair in pairs for part in pair]


def assert_contains(actual, expected, path=""):
    """Assert that `actual` has every value of `expected`. Later versions may add fields."""
    if isinstance(expected, dict):
        for key, value in expected.items():
            assert_contains(actual[key], value, f"{path}.{key}")
    elif isinstance(expected, list):
        assert len(actual) == len(expected), path
        for index, pair in enumerate(zip(actual, expected, strict=True)):
            assert_contains(*pair, f"{path}[{index}]")
    else:
        assert actual == pytest.approx(expected), (path, actual, expected)


def main(output_directory):
    output_directory.mkdir(parents=True)
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        RedisServer(Path(temporary_directory, "redis")) as redis,
    ):
        log_dir = Path(temporary_directory, "log")
        ids = asyncio.run(populate_store(redis.url, log_dir))
        commands = dump_commands(redis.client)
        shutil.copytree(log_dir, output_directory / "log", ignore=shutil.ignore_patterns("*.lock"))
        observed = asyncio.run(observe_engine(redis.url, log_dir, ids))
    for name, document in (("redis", commands), ("ids", ids), ("expected", observed)):
        (output_directory / f"{name}.json").write_text(json.dumps(document) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
