"""Has one Redis server write all its data to a file, while it goes on serving."""

import asyncio
import os
from contextlib import AbstractAsyncContextManager
from pathlib import Path

from bandit.errors import Unavailable
from bandit.store.redis.connection import translate_redis_errors
from bandit.store.redis.node import Node
from bandit.store.redis.url import RedisUrl

_POLL_SECONDS = 0.05


async def save_snapshot[Value](
    url: str, context: AbstractAsyncContextManager[Value]
) -> tuple[Path, Value]:
    """Return a file of the data at `url` at one instant within `context`, and its value."""
    redis_url = RedisUrl.parse(url)
    node = Node(redis_url.endpoints[0], redis_url.options)
    try:
        await _wait_until_idle(node)
        async with context as value:
            while not await _try_start_save(node):
                await _wait_until_idle(node)
        if (await _wait_until_idle(node))["rdb_last_bgsave_status"] != "ok":
            raise Unavailable("Redis could not write a snapshot: see redis.log in its directory")
        async with translate_redis_errors():
            _, directory = await node.execute_command("CONFIG", "GET", "dir")
            _, filename = await node.execute_command("CONFIG", "GET", "dbfilename")
        return Path(os.fsdecode(directory), os.fsdecode(filename)), value
    finally:
        await node.close()


async def _try_start_save(node: Node) -> bool:
    """False if Redis has just begun to rewrite its append-only file."""
    async with translate_redis_errors():
        (reply,) = await node.execute_pipeline([("BGSAVE",)])
        if isinstance(reply, Exception) and "child process is active" not in str(reply):
            raise reply
    return not isinstance(reply, Exception)


async def _wait_until_idle(node: Node) -> dict[str, str]:
    while True:
        async with translate_redis_errors():
            info = await node.read_info("persistence")
        if info["rdb_bgsave_in_progress"] == info["aof_rewrite_in_progress"] == "0":
            return info
        await asyncio.sleep(_POLL_SECONDS)
