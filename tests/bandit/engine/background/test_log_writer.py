import asyncio
import json
from contextlib import nullcontext

import polars as pl
import pytest

from bandit.engine.background.event_log import EventLog
from bandit.errors import Unavailable
from bandit.log import read_log
from bandit.store.outbox import Outbox
from tests.support.journey import (
    METRICS,
    PLAN,
    build_requests,
    create_experiment,
    get_explore_totals,
    get_time,
    wait_until_async,
)

pytestmark = pytest.mark.anyio
LONG_FLUSH_SECONDS = 3600


def read_logged_units(directory):
    return read_log(directory).collect()["unit_id"].to_list()


async def test_the_log_holds_what_callers_were_told_and_nothing_unrecorded(open_engine, tmp_path):
    async with open_engine(log_dir=tmp_path) as engine:
        await create_experiment(
            engine, metrics=METRICS, segments={"device": ["tv"]}, overrides={"qa": "b"}
        )
        unit = 'ü"\n\0😀'
        request = {"unit_id": unit, "request_id": "r", "segments": {"device": "tv"}}
        explored = await engine.choose("shop", **request, context={"score": 0.1})
        await engine.choose_batch("shop", [request, {"unit_id": unit}, {"unit_id": "qa"}, {}])
        await engine.freeze("shop", PLAN)
        tested = await engine.choose("shop", unit_id=unit)
        at = get_time(-1).replace(microsecond=0)
        paid = {"metric": "revenue", "value": 0.1 + 0.2, "event_id": "e", "occurred_at": at}
        sent = {"decision_id": tested["decision_id"], **paid}
        await engine.reward_batch("shop", [sent, sent, {"unit_id": "nobody", "metric": "click"}])

    first, second, reward, _rejected = read_log(tmp_path).collect().to_dicts()
    for row, decision in ((first, explored), (second, tested)):
        expected = {key: decision[key] for key in ("decision_id", "arm", "propensity", "phase")}
        assert row.items() >= (expected | {"event": "decision", "unit_id": unit}).items()
    assert json.loads(first["context"]) == {"score": 0.1}
    assert json.loads(first["segments"]) == {"device": "tv"}
    assert reward.items() >= (sent | {"event": "reward", "arm": tested["arm"]}).items()
    assert [row["sequence"] for row in (first, second, reward)] == [1, 2, 3]


async def test_events_reach_the_files_without_a_flush_and_leave_redis(open_engine, tmp_path):
    async with open_engine(log_dir=tmp_path, flush_seconds=0) as engine:
        await create_experiment(engine)
        await engine.choose_batch("shop", build_requests(3))

        async def is_drained():
            return (await engine.backlog("shop")).events == 0

        await wait_until_async(is_drained)
        assert read_logged_units(tmp_path) == ["u0", "u1", "u2"]


async def test_racing_drainers_lose_and_repeat_nothing(open_engine, tmp_path, monkeypatch):
    monkeypatch.setattr(EventLog, "try_acquire_lock", lambda *_: nullcontext(True))  # expired locks

    async def run_worker(prefix):
        async with open_engine(log_dir=tmp_path, flush_seconds=0) as engine:
            await create_experiment(engine)
            for batch in range(15):
                await engine.choose_batch("shop", build_requests(20, f"{prefix}{batch}-"))
                await engine.flush()

    await asyncio.gather(*map(run_worker, "xyz"))
    events = read_log(tmp_path).collect()
    assert events["sequence"].to_list() == list(range(1, 901))
    assert events["unit_id"].n_unique() == 900


async def test_a_drainer_that_dies_before_it_trims_repeats_nothing(
    open_engine, tmp_path, monkeypatch
):
    async def raise_unavailable(*_):
        raise Unavailable("the worker died")

    with monkeypatch.context() as patch:
        patch.setattr(Outbox, "trim", raise_unavailable)
        async with open_engine(log_dir=tmp_path, flush_seconds=LONG_FLUSH_SECONDS) as engine:
            await create_experiment(engine)
            await engine.choose("shop", unit_id="before")
    async with open_engine(log_dir=tmp_path, flush_seconds=LONG_FLUSH_SECONDS) as engine:
        await engine.choose("shop", unit_id="after")
    assert len(pl.read_parquet(list(tmp_path.rglob("*.parquet")))) == 3
    assert read_logged_units(tmp_path) == ["before", "after"]


async def test_flush_waits_for_a_concurrent_drain(open_engine, tmp_path, monkeypatch):
    read_oldest, is_reading = Outbox.read_oldest, asyncio.Event()

    async def read_slowly(outbox, byte_limit):
        entries = await read_oldest(outbox, byte_limit)
        is_reading.set()
        await asyncio.sleep(0.1)
        return entries

    monkeypatch.setattr(Outbox, "read_oldest", read_slowly)
    async with open_engine(log_dir=tmp_path, flush_seconds=0) as engine:
        await create_experiment(engine)
        await engine.choose("shop", unit_id="first")
        await is_reading.wait()
        await engine.choose("shop", unit_id="second")
        await engine.flush()
        assert read_logged_units(tmp_path) == ["first", "second"]


async def test_a_replica_with_another_directory_leaves_events_in_redis(
    open_engine, tmp_path, caplog
):
    shared, foreign = tmp_path / "shared", tmp_path / "stray"
    async with open_engine(log_dir=shared, flush_seconds=LONG_FLUSH_SECONDS) as owner:
        await create_experiment(owner)
        async with open_engine(log_dir=foreign, flush_seconds=0) as replica:
            await replica.choose("shop", unit_id="strayed")
        async with open_engine() as without_log:
            await without_log.choose("shop", unit_id="no-log")
        assert (await owner.backlog("shop")).events == 2
        await owner.choose("shop", unit_id="owned")
    assert not list(foreign.rglob("*.parquet"))
    assert str(foreign) in caplog.text
    assert read_logged_units(shared) == ["strayed", "no-log", "owned"]


async def test_a_full_backlog_degrades_rather_than_drop_events(open_engine, tmp_path):
    async with open_engine(log_dir=tmp_path) as owner:
        await create_experiment(owner)
    async with open_engine(backlog_cap=10) as engine:
        decisions = await engine.choose_batch("shop", build_requests(10))
        degraded = await engine.choose("shop", unit_id="late")
        assert (degraded["reason"], degraded["recorded"]) == ("degraded", False)
        assert await engine.choose("shop", unit_id="u0") == decisions[0] | {"reason": "sticky"}
        with pytest.raises(Unavailable):
            await engine.reward("shop", unit_id="u0")
        assert await get_explore_totals(engine) == (10, 0)

        async def is_recording():
            return (await engine.choose("shop", unit_id="late"))["recorded"]

        async with open_engine(log_dir=tmp_path, flush_seconds=0):
            await wait_until_async(is_recording)
            assert await engine.reward("shop", unit_id="u0") == {"status": "recorded"}
            assert len(read_logged_units(tmp_path)) >= 10


async def test_a_deleted_experiments_events_still_reach_the_log(open_engine, tmp_path):
    async with open_engine(log_dir=tmp_path, flush_seconds=LONG_FLUSH_SECONDS) as engine:
        await create_experiment(engine)
        await engine.choose("shop", unit_id="u")
        await engine.conclude("shop", "a")
        await engine.delete("shop")

        async def is_deleted():
            return not await engine.names()

        await wait_until_async(is_deleted)
    assert read_logged_units(tmp_path) == ["u"]


async def test_events_wait_in_redis_while_their_directory_cannot_be_written(open_engine, tmp_path):
    (blocking_file := tmp_path / "shop").touch()
    async with open_engine(log_dir=tmp_path) as engine:
        await create_experiment(engine)
        await engine.choose("shop", unit_id="u")
        with pytest.raises(OSError, match="shop"):
            await engine.flush()
        blocking_file.unlink()
    assert read_logged_units(tmp_path) == ["u"]
