import asyncio

import pytest

from bandit.store.lease import try_acquire_lease
from bandit.store.redis.connection import Connection
from tests.support.server import wait_until

pytestmark = pytest.mark.anyio


async def test_a_lease_is_exclusive_renewed_and_released_on_a_full_redis(redis_server):
    client, connection = redis_server.client, Connection.from_url(redis_server.url)
    client.config_set("maxmemory", 1)

    async with try_acquire_lease(connection, "lock", 30) as is_acquired:
        assert is_acquired
        assert 0 < client.pttl("lock") <= 30_000
        async with try_acquire_lease(connection, "lock") as is_acquired_twice:
            assert not is_acquired_twice
        assert client.exists("lock")
    assert not client.exists("lock")

    async with try_acquire_lease(connection, "lock", 0.3):
        client.delete("lock")
        await asyncio.to_thread(wait_until, lambda: client.exists("lock"))
    await connection.close()
