import asyncio

import pytest

from bandit.engine import Engine
from bandit.log import read_log
from bandit.store.keys import Keys
from tests.support.server import wait_until

pytestmark = pytest.mark.anyio

CONTEXT = {"text": "x" * 16_000}
MAX_MEMORY = 32 * 2**20


@pytest.fixture
async def engine(redis_server, tmp_path):
    """On a 32 MiB Redis, so the cap is 4 MiB. No event is old enough to be flushed."""
    redis_server.client.config_set("maxmemory", MAX_MEMORY)
    options = {"log_dir": tmp_path / "log", "flush_seconds": 3_600, "deadline_seconds": 20}
    async with Engine.open(redis_server.url, **options) as opened:
        for name in ("home", "large"):
            await opened.create({"name": name, "arms": ["a", "b"]})
        yield opened


async def choose_with_contexts(engine, unit_ids):
    """Return how many decisions were recorded."""
    requests = [{"unit_id": unit_id, "context": CONTEXT} for unit_id in unit_ids]
    return sum(each["recorded"] for each in await engine.choose_batch("large", requests))


async def test_a_few_large_events_are_flushed_by_size(engine, tmp_path):
    await engine.choose("home", unit_id="u")
    assert await choose_with_contexts(engine, range(100)) == 100

    await asyncio.to_thread(wait_until, lambda: any(tmp_path.rglob("events-*")))

    assert read_log(tmp_path / "log").collect()["experiment"].to_list() == ["large"] * 100


async def test_the_byte_cap_degrades_one_experiment_only(engine, redis_server, tmp_path, caplog):
    (blocking_file := tmp_path / "log" / "large").touch()
    recorded_count = 0
    for start in range(0, 2_500, 50):  # 40 MB
        recorded_count += await choose_with_contexts(engine, range(start, start + 50))

    assert recorded_count == 300  # the first multiple of 50 past 4 MiB
    assert (await engine.choose("home", unit_id="u"))["recorded"]
    await asyncio.to_thread(wait_until, lambda: "large is degraded" in caplog.text)

    blocking_file.unlink()
    await engine.flush()
    assert await choose_with_contexts(engine, ["after"]) == 1


async def test_entries_of_format_1_do_not_count_as_drained_bytes(engine, redis_server):
    client, keys = redis_server.client, Keys("home", (await engine.show("home")).incarnation, 0)
    await engine.choose("home", unit_id="old")
    ((entry_id, fields),) = client.xrange(keys.log)
    client.delete(keys.log)
    client.xadd(keys.log, fields | {b"head": b"\x92\x01\x01"}, id=entry_id)  # [round, sequence]
    client.hdel(keys.outbox, "logged_bytes")
    await engine.flush()
    assert client.hmget(keys.outbox, "drained", "drained_bytes") == [b"1", None]

    await engine.choose("home", unit_id="new")
    await engine.flush()
    logged_bytes, drained_bytes = client.hmget(keys.outbox, "logged_bytes", "drained_bytes")
    assert int(logged_bytes) == int(drained_bytes) > 0
