import asyncio

import pytest

from bandit.engine import Engine
from bandit.errors import InvalidInput, Unavailable
from bandit.store import keys
from bandit.store.outbox import Outbox
from bandit.store.redis.connection import Connection, Script, check_server
from tests.support.redis_groups import SecureRedis, Security
from tests.support.redis_server import RedisServer, find_free_port

pytestmark = pytest.mark.anyio


@pytest.fixture
async def connection(redis_server):
    opened = Connection.from_url(redis_server.url)
    yield opened
    await opened.close()


@pytest.mark.parametrize("policy", ["allkeys-lru", "volatile-ttl"])
async def test_an_evicting_redis_is_refused(redis_server, policy):
    await check_server(redis_server.url)
    redis_server.client.config_set("maxmemory-policy", policy)

    with pytest.raises(InvalidInput, match=f"{policy}.*noeviction"):
        await check_server(redis_server.url)


async def test_a_replica_is_refused(redis_server, tmp_path):
    with (
        RedisServer(tmp_path / "replica", "--replicaof", "127.0.0.1", redis_server.port) as replica,
        pytest.raises(InvalidInput, match="read-only replica"),
    ):
        await check_server(replica.url)


async def test_a_url_of_the_wrong_shape_names_the_cause(redis_server, tmp_path):
    with pytest.raises(Unavailable, match="cluster support disabled"):
        await check_server(redis_server.url.replace("redis:", "redis+cluster:"))
    with pytest.raises(Unavailable, match="no Sentinel names a master 'main'"):
        await check_server(redis_server.url.replace("redis:", "redis+sentinel:") + "/main")
    flags = ("--cluster-enabled", "yes", "--cluster-port", find_free_port())
    with (
        RedisServer(tmp_path / "shard", *flags) as shard,
        pytest.raises(InvalidInput, match=r"redis\+cluster://"),
    ):
        await check_server(shard.url)


async def test_tls_and_a_password_are_used_and_checked(tmp_path):
    with SecureRedis(tmp_path / "redis") as secure:
        async with Engine.open(secure.url, deadline_seconds=20) as engine:
            await engine.create({"name": "e", "arms": ["a", "b"]})
            assert (await engine.choose("e", unit_id="u"))["recorded"]

        with pytest.raises(Unavailable, match="invalid username-password"):
            await check_server(secure.url.replace("://:", "://:wrong"))
        untrusted_certificate = Security(tmp_path / "stranger").certificate
        with pytest.raises(Unavailable, match="certificate verify failed"):
            await check_server(f"{secure.url}&ssl_ca_certs={untrusted_certificate}")
        with pytest.raises(Unavailable, match="Hostname mismatch"):
            await check_server(secure.url.replace("@127.0.0.1", "@localhost"))


async def test_a_write_whose_reply_is_lost_is_not_sent_again(redis_server):
    async def drop_reply(reader, writer):
        replies, requests = await asyncio.open_connection("127.0.0.1", redis_server.port)
        while request := await reader.read(65_536):
            requests.write(request)
            reply = await replies.read(65_536)
            if b"INCR" in request:
                break
            writer.write(reply)
        writer.close()
        requests.close()

    async with await asyncio.start_server(drop_reply, "127.0.0.1", 0) as proxy:
        connection = Connection.from_url(f"redis://127.0.0.1:{proxy.sockets[0].getsockname()[1]}")
        with pytest.raises(Unavailable):
            await connection.command("INCR", "count")
        await connection.close()

    assert redis_server.client.get("count") == b"1"


async def test_the_first_call_after_a_restart_works(redis_server, connection):
    unlock = Script("unlock")
    await connection.run(unlock, ["lock"], "mine")
    redis_server.kill()
    redis_server.start()
    redis_server.client.set("lock", "mine")
    await asyncio.sleep(0.05)

    await connection.run(unlock, ["lock"], "mine")

    assert not redis_server.client.exists("lock")


async def test_a_scan_fails_at_a_restart_rather_than_skip_keys(redis_server, connection):
    redis_server.client.mset({f"key{number}": 1 for number in range(500)})
    redis_server.client.save()
    steps = connection.scan_keys(b"key", 10)
    await anext(steps)
    redis_server.kill()
    redis_server.start()

    with pytest.raises(Unavailable):
        await anext(steps)


async def test_entries_read_before_a_failover_trim_no_others(redis_server, connection):
    names, client = keys.Keys("e", "0", 0), redis_server.client
    outbox = Outbox(connection, names)
    client.xadd(names.log, {"head": "", "answer": "old", "rows": "[]"}, id="5-0")
    (lost,) = await outbox.read_oldest(1_000)
    client.delete(names.log)
    for entry_id in ("4-0", "5-0"):
        client.xadd(
            names.log, {"head": b"\x92\x01\x02", "answer": "new", "rows": "[]"}, id=entry_id
        )

    await outbox.trim(lost)
    assert (client.xlen(names.log), client.hget(names.outbox, "drained")) == (2, None)

    await outbox.trim((await outbox.read_oldest(1_000))[-1])
    assert (client.xlen(names.log), client.hget(names.outbox, "drained")) == (0, b"2")
