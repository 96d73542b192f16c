"""The data directory and the backup in formats/1/service were written by version 0.1.0."""

import asyncio
import json
import shutil
import subprocess
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from bandit.engine import Engine
from bandit.engine.reporting.explore_metrics import ExploreMetrics
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.errors import Conflict
from bandit.log import read_log
from bandit.store import keys
from bandit.store.explore_statistics import ExploreReader
from bandit.store.records import Records
from bandit.store.redis.connection import Connection
from tests.support.redis_server import RedisServer
from tests.support.server import PULLARM, Server, build_environment
from tests.support.stored_directory import DEFINITIONS, FLAGS, UNIT_COUNT, observe_server
from tests.support.stored_format import assert_contains

pytestmark = pytest.mark.anyio

SAMPLE = Path(__file__).with_name("formats") / "1" / "service"


@pytest.fixture
def old_redis(tmp_path):
    directory = shutil.copytree(SAMPLE / "data" / "redis", tmp_path / "redis")
    with RedisServer(directory, "--appendonly", "yes", "--appendfsync", "always") as redis:
        yield redis


@pytest.fixture
async def records(old_redis):
    connection = Connection.from_url(old_redis.url)
    yield Records(connection)
    await connection.close()


@pytest.fixture
async def engine(old_redis):
    async with Engine.open(old_redis.url, deadline_seconds=20) as engine:
        yield engine


def read_formats(redis):
    texts = {name: redis.client.hget(keys.get_state_key(name), "record") for name in DEFINITIONS}
    return {name: json.loads(text)["format"] for name, text in texts.items()}


@pytest.mark.parametrize("source", ["data", "backup"])
def test_the_release_data_gives_the_same_results_and_old_ids_count_once(source, tmp_path):
    data_directory = tmp_path / "data"
    if source == "data":
        shutil.copytree(SAMPLE / "data", data_directory)
    else:
        command = [PULLARM, "restore", SAMPLE / "backup", "--data-dir", data_directory]
        subprocess.run(command, check=True, env=build_environment())
    sample = json.loads((SAMPLE / "sample.json").read_text())

    with Server(data_directory, *FLAGS) as server:
        observed = observe_server(server, sample["ids"])

    assert_contains(observed, sample["expected"])
    assert sum(arm["successes"] for arm in observed["per-request"]["after"]["arms"]) == UNIT_COUNT
    rewards = read_log(data_directory / "log").filter(event="reward").collect()
    assert rewards.height == 2 * UNIT_COUNT * len(DEFINITIONS)


async def test_reading_migrates_nothing_and_a_step_or_a_decision_does(engine, old_redis):
    for name in DEFINITIONS:
        await engine.show(name)
    await engine.report("confirm")
    await engine.peek(1)
    assert set(read_formats(old_redis).values()) == {1}

    before = await engine.show("confirm")
    after = await engine.pause("confirm", if_match=before.etag)
    await engine.choose("sticky", unit_id="new")

    assert after.history[:-1] == before.history
    assert read_formats(old_redis) == {"sticky": 2, "per-request": 1, "confirm": 2, "concluded": 1}


async def test_explore_metrics_use_only_the_sums_that_format_1_stored(records):
    for persist_migration in (False, True):
        stored = await records.load("sticky", persist_migration=persist_migration)
        snapshot = ExperimentSnapshot(stored)
        reader = ExploreReader(records._connection, snapshot.keys, 0)
        await reader.read_changes()
        metrics = ExploreMetrics(snapshot, reader.counts, datetime.now(UTC))
        click, revenue = snapshot.experiment.metrics
        trials, sums = metrics.get_sums(click)
        assert (trials.sum(), sums.total.sum()) == (UNIT_COUNT, UNIT_COUNT / 2)
        # Otherwise a guardrail's `limit` would see these trials with a total of 0.
        assert metrics.get_sums(revenue)[0].sum() == 0


async def test_a_stored_experiment_keeps_its_values(engine, records):
    state = await engine.show("sticky")
    assert (state.lateness_seconds, state.auto_freeze.after_seconds) == (6 * 3600, 0)
    assert (state.sticky_seconds, state.on_harm) == (None, "alert")
    assert {(arm.prior.alpha, arm.prior.beta) for arm in state.arms} == {(1, 1)}

    round_ = (await records.load("confirm", persist_migration=True)).record.round
    ((paused_at, resumed_at),) = round_.pauses
    assert (round_.format, round_.traffic_by_cluster) == (1, False)
    assert round_.clock_origin - round_.plan.frozen_at == resumed_at - paused_at > timedelta(0)


@pytest.mark.parametrize("name", DEFINITIONS)
async def test_the_original_definition_still_matches(engine, records, name):
    definition = {"name": name, **DEFINITIONS[name]}
    for _ in ("before the migration", "after it"):
        assert (await engine.create(definition))[1] is False
        assert (await engine.apply(definition)).changes == []
        await records.load(name, persist_migration=True)
    for change in ({"lateness_seconds": 48 * 3600}, {"holdout_share": 0.1}, {"on_harm": "stop"}):
        with pytest.raises(Conflict, match="another definition"):
            await engine.create(definition | change)


async def test_a_migration_killed_half_way_resumes(old_redis, records, tmp_path):
    async def load_histories():
        stored = [await records.load(name) for name in DEFINITIONS]
        return [await Records(records._connection).archive.load_history(s.record) for s in stored]

    expected = await load_histories()
    for name in ("sticky", "confirm"):
        await records.load(name, persist_migration=True)
    await asyncio.to_thread(old_redis.kill)
    # The append-only file ends after the second record was replaced, before its history was.
    (path,) = (tmp_path / "redis").rglob("*.incr.aof")
    content = path.read_bytes()
    path.write_bytes(content[: content.rindex(b"RPUSH")])
    await asyncio.to_thread(old_redis.start)
    assert read_formats(old_redis) == {"sticky": 2, "per-request": 1, "confirm": 1, "concluded": 1}

    await asyncio.gather(*(records.load(n, persist_migration=True) for n in [*DEFINITIONS] * 3))

    assert set(read_formats(old_redis).values()) == {2}
    assert await load_histories() == expected
    steps_key = keys.get_archive_keys("confirm", (await records.load("confirm")).record.incarnation)
    assert old_redis.client.llen(steps_key.steps) == len(expected[2])
