"""The log in object storage, and storage that hangs or is full."""

import asyncio
import errno
import threading

import pytest

from bandit.engine.background import event_log, scheduler
from bandit.errors import Unavailable
from bandit.log import read_log
from bandit.storage import LocalStorage, open_storage
from simulations.logged import LogSelection, read_server_log
from tests.support.server import wait_until

pytestmark = pytest.mark.anyio

DEFINITION = {"name": "e", "arms": ["a", "b"]}
SHORT_TEST = {
    "window_seconds": 1,
    "lateness_seconds": 0,
    "plan": {"mde": 0.1, "baseline": 0.5},
}


async def choose_units(engine, unit_ids):
    return await engine.choose_batch("e", [{"unit_id": unit_id} for unit_id in unit_ids])


async def test_replicas_share_a_bucket(open_engine, s3_url):
    async with open_engine(log_dir=s3_url) as first, open_engine(log_dir=s3_url) as second:
        await first.create(DEFINITION)
        await choose_units(first, range(50))
        await first.flush()
        await choose_units(second, range(50, 100))
        await second.reward("e", unit_id=7)

    assert read_log(s3_url).collect()["sequence"].to_list() == list(range(1, 102))
    decisions = read_server_log(s3_url, LogSelection(experiment="e"))
    assert len(decisions.arm) == 100


async def test_export_and_retention_in_a_bucket(open_engine, empty_redis, s3_url):
    storage = open_storage(s3_url)
    async with open_engine(log_dir=s3_url, retention_seconds=0.1) as engine:
        await engine.create(DEFINITION | SHORT_TEST)
        await choose_units(engine, range(100))
        await engine.flush()
        await engine.conclude("e", "a")
        await asyncio.to_thread(wait_until, lambda: not empty_redis.client.keys("*:1:u*"))
        assert sum([len(frame) async for frame in await engine.export("e")]) == 100

        await engine.delete("e")
        await asyncio.to_thread(wait_until, lambda: not list(storage.iter_files("e")))


@pytest.fixture
def storage_responds(monkeypatch):
    """Every call to local storage blocks until this event is set."""
    event = threading.Event()

    def wrap_method(method):
        return lambda *arguments: event.wait() and method(*arguments)

    for name in ("upload", "download", "get_modified_time", "list_directory"):
        monkeypatch.setattr(LocalStorage, name, wrap_method(getattr(LocalStorage, name)))
    monkeypatch.setattr(event_log, "STORAGE_TIMEOUT_SECONDS", 0.1)
    monkeypatch.setattr(scheduler, "STARTUP_TIMEOUT_SECONDS", 0.1)
    yield event
    event.set()


async def test_an_engine_starts_serves_and_stops_while_storage_hangs(
    open_engine, tmp_path, storage_responds, monkeypatch, caplog
):
    async with open_engine(log_dir=tmp_path, flush_seconds=0) as engine:
        await engine.create(DEFINITION | SHORT_TEST)
        await choose_units(engine, range(10))
        await asyncio.to_thread(wait_until, lambda: "log of e cannot be written" in caplog.text)
        assert (await engine.choose("e", unit_id="during"))["recorded"]
        await engine.conclude("e", "a")
        with pytest.raises(Unavailable, match="did not respond"):
            await engine.export("e")
        assert (await engine.backlog("e")).events == 11

    storage_responds.set()
    monkeypatch.undo()
    async with open_engine(log_dir=tmp_path, flush_seconds=0):
        await asyncio.to_thread(wait_until, lambda: any(tmp_path.rglob("events-*")))
    assert len(read_log(tmp_path).collect()) == 11


async def test_events_wait_while_the_disk_is_full(open_engine, tmp_path, monkeypatch, caplog):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    async with open_engine(log_dir=tmp_path, flush_seconds=0) as engine:
        await engine.create(DEFINITION)
        with monkeypatch.context() as patch:
            patch.setattr("os.fsync", raise_disk_full)
            await choose_units(engine, range(10))
            await asyncio.to_thread(wait_until, lambda: "No space left" in caplog.text)
            assert (await engine.backlog("e")).events == 10
        await asyncio.to_thread(wait_until, lambda: any(tmp_path.rglob("events-*")))
    assert len(read_log(tmp_path).collect()) == 10
    assert not list(tmp_path.rglob("*.tmp"))
