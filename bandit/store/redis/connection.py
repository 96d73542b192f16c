"""Commands and scripts on a Redis of any topology, with driver errors translated."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, closing
from datetime import UTC, datetime
from typing import Any, Self

from redis.exceptions import NoScriptError, ResponseError

from bandit.errors import InvalidInput, Unavailable
from bandit.store import keys
from bandit.store.redis.cluster import Cluster
from bandit.store.redis.node import DRIVER_ERRORS as DRIVER_ERRORS
from bandit.store.redis.node import Command, Node, Topology, check_replies
from bandit.store.redis.sentinel import Sentinels
from bandit.store.redis.url import RedisUrl
from bandit.store.scripts import Script

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 5.0
REPLICA_WAIT_MS = 1_000
UNKNOWN_REPLICA_WAIT_MS = 100  # spent in full by each call if there is no replica


def build_unavailable_error(error: BaseException) -> Unavailable:
    """Return the `Unavailable` that stands for the driver's `error`."""
    return Unavailable(f"Redis is unavailable: {str(error) or 'it did not answer in time'}")


@asynccontextmanager
async def translate_redis_errors() -> AsyncIterator[None]:
    """Apply `TIMEOUT_SECONDS`, and raise `Unavailable` for a driver error."""
    try:
        async with asyncio.timeout(TIMEOUT_SECONDS):
            yield
    except DRIVER_ERRORS as error:
        raise build_unavailable_error(error) from error


class Connection:
    """Calls made in one event-loop iteration share a round trip to each server."""

    def __init__(self, topology: Topology) -> None:
        self._topology = topology

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Return a connection to `url`, whose sockets open on first use."""
        return cls(_build_topology(RedisUrl.parse(url)))

    async def close(self) -> None:
        await self._topology.close()

    async def command(self, *command: Any) -> Any:
        """Return the reply to `command`, whose first argument is its key."""
        async with translate_redis_errors():
            return await self._topology.execute_command(*command)

    async def read_many(self, commands: Sequence[Command]) -> list[Any]:
        """Return the replies to `commands`, which read any keys, in one round trip per shard."""
        async with translate_redis_errors():
            return check_replies(await self._topology.read_many(commands))

    async def evaluate(self, script: Script, keys: Sequence[Any], *arguments: Any) -> Any:
        """Run `script` on `keys` and `arguments`. The caller handles timeouts and driver errors."""
        operands = (len(keys), *keys, *arguments)
        try:
            return await self._topology.execute_command(b"EVALSHA", script.sha, *operands)
        except NoScriptError:  # after a restart or a failover; nothing has run
            return await self._topology.execute_command(b"EVAL", script.source, *operands)

    async def run(self, script: Script, keys: Sequence[Any], *arguments: Any) -> Any:
        """Run `script` on `keys` and `arguments`, raising `Unavailable` on failure."""
        async with translate_redis_errors():
            return await self.evaluate(script, keys, *arguments)

    async def run_replicated(self, script: Script, keys: Sequence[Any], *arguments: Any) -> Any:
        """Like `run`, then wait up to `REPLICA_WAIT_MS` for the replicas to have the writes."""
        async with translate_redis_errors():
            node = await self._topology.get_node(keys[0])
            if (wait_command := await _build_wait_command(node)) is None:
                return await self.evaluate(script, keys, *arguments)
            # WAIT covers the writes of its own socket, and blocks that socket.
            with closing(await node.open_multiplexer()) as multiplexer:
                commands = [(b"EVAL", script.source, len(keys), *keys, *arguments), wait_command]
                return check_replies((await multiplexer.send_commands(commands))[:1])[0]

    async def read_time(self) -> datetime:
        """Return Redis's clock, which every worker shares."""
        async with translate_redis_errors():
            node = await self._topology.get_node(keys.INDEX)
            seconds, microseconds = map(int, await node.execute_command("TIME"))
        return datetime.fromtimestamp(seconds + microseconds // 1000 / 1000, UTC)

    async def read_memory_limit(self) -> int | None:
        """Return the smallest `maxmemory` of any master in bytes, or None if none has one."""
        async with translate_redis_errors():
            infos = [await node.read_info("memory") for node in await self._topology.list_masters()]
        return min(filter(None, (int(info.get("maxmemory", 0)) for info in infos)), default=None)

    async def count_keys(self, key: bytes) -> int:
        """Return the number of keys on the server that holds `key`."""
        async with translate_redis_errors():
            return int(await (await self._topology.get_node(key)).execute_command("DBSIZE"))

    def scan_keys(self, prefix: bytes, count: int = 1_000) -> AsyncIterator[list[bytes]]:
        """Yield the keys that start with `prefix`, visiting `count` per step. Keys may repeat."""
        return self._iterate_cursor(
            prefix, lambda cursor: ("SCAN", cursor, "MATCH", prefix + b"*", "COUNT", count)
        )

    async def read_hash(self, key: bytes) -> dict[bytes, bytes]:
        """Return the hash at `key`, in steps that do not block Redis. A small one is atomic."""
        fields: dict[bytes, bytes] = {}
        pages = self._iterate_cursor(key, lambda cursor: ("HSCAN", key, cursor, "COUNT", 2_000))
        async for page in pages:
            fields.update(zip(page[::2], page[1::2], strict=True))
        return fields

    async def delete_prefix(self, prefix: bytes) -> None:
        """Remove every key that starts with `prefix`. Safe to interrupt and run again."""
        async for page in self.scan_keys(prefix):
            if page:
                await self.command("UNLINK", *page)

    async def _iterate_cursor(
        self, key: bytes, build_command: Callable[[bytes], Command]
    ) -> AsyncIterator[list[bytes]]:
        """Use one socket throughout: on another server, or after a restart, a cursor skips keys."""
        async with translate_redis_errors():
            node = await self._topology.get_node(key)
            multiplexer = await node.get_multiplexer()
        cursor = None
        while cursor != b"0":
            async with translate_redis_errors():
                replies = await multiplexer.send_commands([build_command(cursor or b"0")])
                ((cursor, page),) = check_replies(replies)
                if await self._topology.get_node(key) is not node:
                    raise Unavailable("the data moved to another Redis while it was being read")
            yield page


async def _build_wait_command(node: Node) -> Command | None:
    """Return the WAIT for the replicas of `node`, or None if it has none."""
    try:
        replica_count = int((await node.read_info("replication"))["connected_slaves"])
    except ResponseError, KeyError:  # an ACL or a managed service withholds it
        return b"WAIT", 1, UNKNOWN_REPLICA_WAIT_MS
    return (b"WAIT", replica_count, REPLICA_WAIT_MS) if replica_count else None


def _build_topology(url: RedisUrl) -> Topology:
    if url.mode == "standalone":
        return Node(url.endpoints[0], url.options)
    return Sentinels(url) if url.mode == "sentinel" else Cluster(url)


async def check_server(url: str) -> None:
    """Refuse a Redis at `url` that is unreachable, is too old, or evicts keys when it is full."""
    parsed_url = RedisUrl.parse(url)
    topology = _build_topology(parsed_url)
    try:
        async with translate_redis_errors():
            for master in await topology.list_masters():
                try:
                    _check_info(await master.read_info(), parsed_url.mode)
                except ResponseError as error:
                    logger.warning(
                        "Redis refuses INFO, so its version and maxmemory-policy are unchecked: "
                        "they must be 7.0 or later and noeviction",
                        extra={"cause": str(error)},
                    )
    finally:
        await topology.close()


def _check_info(info: dict[str, str], url_mode: str) -> None:
    version = info.get("redis_version", "7.0")
    if int(version.partition(".")[0]) < 7:
        raise InvalidInput(f"Redis {version} is too old: Pullarm needs 7.0 or later, or Valkey")
    mode = info.get("redis_mode") or info.get("server_mode")
    if url_mode == "standalone" and mode in ("sentinel", "cluster"):
        raise InvalidInput(f"this Redis runs in {mode} mode: start its URL with redis+{mode}://")
    if url_mode == "standalone" and info.get("role") == "slave":
        raise InvalidInput("this Redis is a read-only replica: give the URL of its master")
    if (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        raise InvalidInput(
            f"this Redis's maxmemory-policy is {policy}, which would drop assignments and counts: "
            "set it to noeviction"
        )
