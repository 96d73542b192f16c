"""A lock in Redis that is renewed while its holder runs and expires if the holder dies."""

import asyncio
import secrets
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from bandit.errors import Unavailable
from bandit.store.redis.connection import Connection
from bandit.store.scripts import Script

LEASE_SECONDS = 3.0
_ACQUIRE = Script("lease")
_UNLOCK = Script("unlock")


@asynccontextmanager
async def try_acquire_lease(
    connection: Connection, key: bytes | str, seconds: float = LEASE_SECONDS
) -> AsyncIterator[bool]:
    """Yield whether the lock `key` was acquired. It outlives a dead holder by up to `seconds`."""
    token = secrets.token_hex(8)

    async def acquire_or_renew() -> bool:
        return bool(await connection.run(_ACQUIRE, [key], token, int(1000 * seconds)))

    async def renew_periodically() -> None:
        while True:
            await asyncio.sleep(seconds / 3)
            with suppress(Unavailable):
                await acquire_or_renew()

    if not await acquire_or_renew():
        yield False
        return
    renewal = asyncio.create_task(renew_periodically())
    try:
        yield True
    finally:
        renewal.cancel()
        with suppress(Unavailable):
            await connection.run(_UNLOCK, [key], token)
