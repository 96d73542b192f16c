"""Redis keys and log files are deleted when they are due, and no earlier."""

import asyncio
import os
from unittest.mock import AsyncMock

import polars as pl
import pytest

from bandit.engine import Engine
from bandit.errors import Unavailable
from bandit.log import read_log
from bandit.store.keys import LOG_MARKER, STORE_ID
from bandit.store.redis.connection import Connection
from tests.support.server import wait_until

pytestmark = pytest.mark.anyio

SHORT_WINDOW = {"window_seconds": 1, "lateness_seconds": 0}
PLAN = {"mde": 0.1, "baseline": 0.5, "winner": "b"}


def open_logging_engine(redis_server, log_dir, **options):
    return Engine.open(
        redis_server.url, log_dir=log_dir, deadline_seconds=20, flush_seconds=0, **options
    )


async def serve_units(engine, count, **fields):
    for start in range(0, count, 1_000):
        requests = [{"unit_id": unit, **fields} for unit in range(start, min(count, start + 1_000))]
        decisions = await engine.choose_batch("e", requests)
        ids = [{"decision_id": decision["decision_id"]} for decision in decisions[::10]]
        await engine.reward_batch("e", ids)


def read_data_bytes(redis_server):
    client = redis_server.client
    pipeline = client.pipeline(transaction=False)
    for key in client.scan_iter(count=10_000):
        pipeline.memory_usage(key)
    return sum(size or 0 for size in pipeline.execute())


@pytest.mark.parametrize("definition", [{}, {"sticky": False}, {"plan": PLAN}])
async def test_delete_leaves_nothing_but_the_log(redis_server, tmp_path, definition):
    async with open_logging_engine(redis_server, tmp_path) as engine:
        await engine.create({"name": "e", "arms": ["a", "b"], **definition})
        await serve_units(engine, 2_000, request_id="r")
        await engine.conclude("e", "a")
        await engine.delete("e")

        await asyncio.to_thread(wait_until, lambda: redis_server.client.dbsize() == 2)

    assert set(redis_server.client.keys()) == {LOG_MARKER.encode(), STORE_ID.encode()}
    assert len(read_log(tmp_path).collect()) == 2_200


async def test_a_past_round_keeps_its_report_and_export_and_no_keys(redis_server, tmp_path):
    async with open_logging_engine(redis_server, tmp_path) as engine:
        await engine.create({"name": "e", "arms": ["a", "b"]})
        await serve_units(engine, 500)
        await engine.freeze("e", PLAN)
        await serve_units(engine, 300)
        await engine.conclude("e", "b")
        report = await engine.report("e")
        await engine.next_round("e", ["c"])
        await serve_units(engine, 100)

        await asyncio.to_thread(wait_until, lambda: not redis_server.client.keys("pullarm:*:*:1:*"))

        assert await engine.report("e", 1) == report
        assert sum([len(frame) async for frame in await engine.export("e", 1)]) == 300
        assert sum(arm.trials for arm in (await engine.show("e")).arms) == 100


async def test_a_concluded_round_keeps_its_counts_once_its_units_expire(redis_server, tmp_path):
    async with open_logging_engine(redis_server, tmp_path) as engine:
        await engine.create({"name": "e", "arms": ["a", "b"], **SHORT_WINDOW})
        await serve_units(engine, 2_000)
        await engine.conclude("e", "a")

        await asyncio.to_thread(wait_until, lambda: read_data_bytes(redis_server) < 10_000)

        assert sum(arm.trials for arm in (await engine.show("e")).arms) == 2_000


async def test_retention_removes_old_events_and_the_default_removes_none(redis_server, tmp_path):
    async with open_logging_engine(redis_server, tmp_path) as engine:
        await engine.create({"name": "e", "arms": ["a", "b"]})
        await engine.choose("e", unit_id="old")
        await engine.flush()
        (old,) = tmp_path.rglob("events-*")
        old = old.rename(old.with_name("events-1000-0_2000-0.parquet"))
        await engine.choose("e", unit_id="new")
    abandoned, in_use = old.with_name(".events-1.tmp"), old.with_name(".events-2.tmp")
    abandoned.touch()
    os.utime(abandoned, (0, 0))
    in_use.touch()

    async with open_logging_engine(redis_server, tmp_path):
        await asyncio.to_thread(wait_until, lambda: not abandoned.exists())
        await asyncio.sleep(0.1)
    assert read_log(tmp_path).collect()["unit_id"].to_list() == ["old", "new"]

    async with open_logging_engine(redis_server, tmp_path, retention_seconds=3_600):
        await asyncio.to_thread(wait_until, lambda: not old.exists())
    assert read_log(tmp_path).collect()["unit_id"].to_list() == ["new"]
    assert in_use.exists()


async def test_retention_continues_after_a_directory_fails(redis_server, tmp_path):
    async with open_logging_engine(redis_server, tmp_path) as engine:
        for name in "abc":
            await engine.create({"name": name, "arms": ["a", "b"]})
            await engine.choose(name, unit_id="u")
    failing, *others = (path / "events-1000-0_2000-0.parquet" for path in tmp_path.glob("*/*"))
    failing.mkdir()
    for old in others:
        old.touch()

    async with open_logging_engine(redis_server, tmp_path, retention_seconds=3_600):
        await asyncio.to_thread(wait_until, lambda: not any(old.exists() for old in others))


async def test_retention_keeps_an_export_until_its_experiment_is_deleted(redis_server, tmp_path):
    log_dir = tmp_path / "log"
    async with open_logging_engine(redis_server, log_dir, retention_seconds=0.1) as engine:
        await engine.create({"name": "e", "arms": ["a", "b"], "plan": PLAN, **SHORT_WINDOW})
        await serve_units(engine, 100)
        await engine.flush()
        await engine.conclude("e", "a")
        await asyncio.to_thread(
            wait_until, lambda: any(log_dir.rglob("units-*")) and not any(log_dir.rglob("events-*"))
        )
        await asyncio.sleep(1)
        assert sum([len(frame) async for frame in await engine.export("e")]) == 100

        await engine.delete("e")

        await asyncio.to_thread(wait_until, lambda: not (log_dir / "e").exists())


async def test_an_export_fails_rather_than_ends_short_when_its_units_are_swept(engine, empty_redis):
    await engine.create({"name": "e", "arms": ["a", "b"], "plan": {"mde": 0.001, "baseline": 0.5}})
    await engine.choose_batch("e", [{"unit_id": unit} for unit in range(100)])
    export = await engine.export("e")
    empty_redis.client.unlink(*list(empty_redis.client.scan_iter("pullarm:*:1:u*"))[:10])
    with pytest.raises(Unavailable, match="left Redis"):
        async for _ in export:
            pass


async def test_delete_archives_every_test_that_is_still_in_redis(redis_server, tmp_path):
    async with open_logging_engine(redis_server, tmp_path) as engine:
        await engine.create({"name": "e", "arms": ["a", "b"], "plan": PLAN})
        await serve_units(engine, 200)
        await engine.conclude("e", "b")
        await engine.next_round("e", ["c"])
        await engine.freeze("e", PLAN | {"winner": "c"})
        await serve_units(engine, 100)
        await engine.conclude("e", "b")
        expected = pl.concat([frame async for frame in await engine.export("e")])
        await engine.delete("e")

        await asyncio.to_thread(wait_until, lambda: not redis_server.client.keys("pullarm:{*"))

    first, second = map(pl.read_parquet, sorted(tmp_path.rglob("units-round-*")))
    assert (len(first), len(second)) == (200, 100)
    assert second.sort("unit_id").equals(expected.sort("unit_id"))


@pytest.mark.parametrize("unit_count", [0, 100])
async def test_deleting_a_small_experiment_scans_nothing(
    redis_server, tmp_path, monkeypatch, unit_count
):
    client = redis_server.client
    monkeypatch.setattr(Connection, "count_keys", AsyncMock(return_value=2_000_000))
    async with open_logging_engine(redis_server, tmp_path) as engine:
        await engine.create({"name": "e", "arms": ["a", "b"]})
        await serve_units(engine, unit_count)
        await engine.conclude("e", "a")
        prefix = f"pullarm:*:{(await engine.show('e')).incarnation}:*"
        assert len(client.keys(prefix)) > unit_count / 2
        await engine.delete("e")
        await engine.create({"name": "e", "arms": ["c", "d"]})

        await asyncio.to_thread(wait_until, lambda: not client.keys("*:trash:*"))

        assert client.keys(prefix) == []
        assert "cmdstat_scan" not in client.info("commandstats")
        assert (await engine.choose("e", unit_id="u"))["arm"] in ("c", "d")
