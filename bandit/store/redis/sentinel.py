"""Follows the master that a group of Sentinels names.

They are asked all the time, and not only when a connection breaks. In a planned failover the old
master goes on taking writes, and loses them all when it becomes a replica.
"""

import asyncio
from collections.abc import Sequence
from typing import Any, NamedTuple

from redis.exceptions import ConnectionError as RedisConnectionError

from bandit.store.redis.node import DRIVER_ERRORS, Command, HostPort, Node, check_replies
from bandit.store.redis.url import RedisUrl

_POLL_INTERVAL_SECONDS = 0.1  # a Sentinel takes about twice this to get to promoting a replica
_REPLY_TIMEOUT_SECONDS = 2.0


class _SentinelReply(NamedTuple):
    """The greatest reply is used, since a partitioned Sentinel names an old master."""

    epoch: int
    is_promoting: bool  # it is promoting a replica, and has not yet named it
    master: HostPort


class Sentinels:
    def __init__(self, redis_url: RedisUrl) -> None:
        self._url = redis_url
        self._sentinels = {
            endpoint: Node(endpoint, redis_url.sentinel_options) for endpoint in redis_url.endpoints
        }
        self._nodes: dict[HostPort, Node] = {}
        self._replies: dict[HostPort, _SentinelReply] = {}
        self._failures: dict[HostPort, str] = {}
        self._master: Node | None = None
        self._pollers: list[asyncio.Task[None]] = []
        self._is_resolved = asyncio.Event()  # there is a master, or none has ever been named

    async def execute_command(self, *command: Any) -> Any:
        return await (self._master or await self._wait_for_master()).execute_command(*command)

    async def read_many(self, commands: Sequence[Command]) -> list[Any]:
        return await (await self.get_node("")).execute_pipeline(commands)

    async def get_node(self, key: bytes | str) -> Node:
        return self._master or await self._wait_for_master()

    async def list_masters(self) -> list[Node]:
        return [await self.get_node("")]

    async def close(self) -> None:
        for poller in self._pollers:
            poller.cancel()
        await asyncio.gather(*self._pollers, return_exceptions=True)
        for node in (*self._sentinels.values(), *self._nodes.values()):
            await node.close()

    async def _wait_for_master(self) -> Node:
        self._pollers = self._pollers or [
            asyncio.create_task(self._poll_sentinel(endpoint)) for endpoint in self._sentinels
        ]
        await self._is_resolved.wait()
        if self._master is None:
            causes = "; ".join(dict.fromkeys(self._failures.values()))
            name = self._url.master_name
            raise RedisConnectionError(f"no Sentinel names a master {name!r} ({causes})")
        return self._master

    async def _poll_sentinel(self, endpoint: HostPort) -> None:
        while True:
            try:
                async with asyncio.timeout(_REPLY_TIMEOUT_SECONDS):
                    self._replies[endpoint] = await self._query_sentinel(self._sentinels[endpoint])
            except DRIVER_ERRORS as error:
                self._failures[endpoint] = str(error) or "no answer in time"
                if last := self._replies.get(endpoint):
                    self._replies[endpoint] = last._replace(is_promoting=False)
            if self._replies:
                self._apply_reply(max(self._replies.values()))
            elif len(self._failures) == len(self._sentinels):
                self._is_resolved.set()
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    def _apply_reply(self, reply: _SentinelReply) -> None:
        if reply.is_promoting:  # calls wait, because what they wrote now would be lost
            self._master = None
            self._is_resolved.clear()
            return
        if reply.master not in self._nodes:
            self._nodes[reply.master] = Node(reply.master, self._url.options)
        self._master = self._nodes[reply.master]
        self._is_resolved.set()

    async def _query_sentinel(self, sentinel: Node) -> _SentinelReply:
        # The second names a promoted replica at once, the first only when the failover has ended.
        queries = [
            ("SENTINEL", query, self._url.master_name)
            for query in ("MASTER", "GET-MASTER-ADDR-BY-NAME")
        ]
        pairs, (host, port) = check_replies(await sentinel.execute_pipeline(queries))
        fields = dict(zip(pairs[::2], pairs[1::2], strict=True))
        unchanged = (host, port) == (fields[b"ip"], fields[b"port"])
        is_promoting = unchanged and b"failover_in_progress" in fields[b"flags"]
        return _SentinelReply(
            int(fields[b"config-epoch"]), is_promoting, HostPort(host.decode(), int(port))
        )
