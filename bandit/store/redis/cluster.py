"""Sends each command to the shard of its key.

MOVED, ASK and TRYAGAIN say that a command has not run, so only they lead to it being sent again.
"""

import asyncio
import random
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

from redis.crc import REDIS_CLUSTER_HASH_SLOTS, key_slot
from redis.exceptions import AskError, ClusterDownError, MovedError, TryAgainError

from bandit.store.redis.node import DRIVER_ERRORS, Command, HostPort, Node, check_replies
from bandit.store.redis.url import RedisUrl

_POLL_INTERVAL_SECONDS = 1.0  # a dead master sends no MOVED, so its successor has to be looked up
_REPLY_TIMEOUT_SECONDS = 2.0
_RETRY_DELAY_SECONDS = 0.02  # between tries while a slot is moving
_IMMEDIATE_REDIRECTS = 2  # that are taken without a pause: a MOVED, and then an ASK


class Cluster:
    def __init__(self, redis_url: RedisUrl) -> None:
        self._url = redis_url
        self._nodes: dict[HostPort, Node] = {}
        self._owners: list[HostPort | None] = [None] * REDIS_CLUSTER_HASH_SLOTS
        self._failure = ""
        self._poller: asyncio.Task[None] | None = None
        self._has_polled = asyncio.Event()  # the first attempt to load the slot map has ended

    async def execute_command(self, *command: Any) -> Any:
        _, reply = await self._follow_redirects(command, ask=True)
        return check_replies([reply])[0]

    async def read_many(self, commands: Sequence[Command]) -> list[Any]:
        indices: dict[HostPort, list[int]] = defaultdict(list)
        for index, command in enumerate(commands):
            indices[await self._get_endpoint(_get_slot(command))].append(index)
        replies: list[Any] = [None] * len(commands)
        for endpoint, node_indices in indices.items():
            node_replies = await self._connect_node(endpoint).execute_pipeline(
                [commands[index] for index in node_indices]
            )
            for index, reply in zip(node_indices, node_replies, strict=True):
                moved = isinstance(reply, AskError)
                replies[index] = await self.execute_command(*commands[index]) if moved else reply
        return replies

    async def get_node(self, key: bytes | str) -> Node:
        """Wait while the slot of `key` is migrating, which a read of an absent key reveals."""
        absent = _encode_key(key) + b":absent" if b"{" in _encode_key(key) else key
        endpoint, reply = await self._follow_redirects(("EXISTS", absent), ask=False)
        check_replies([reply])
        return self._connect_node(endpoint)

    async def list_masters(self) -> list[Node]:
        await self._get_endpoint(0)
        return [self._connect_node(endpoint) for endpoint in set(self._owners) if endpoint]

    async def close(self) -> None:
        if self._poller:
            self._poller.cancel()
            await asyncio.wait([self._poller])
        for node in list(self._nodes.values()):
            await node.close()

    async def _follow_redirects(self, command: Command, *, ask: bool) -> tuple[HostPort, Any]:
        """Return where `command` ran, and its reply. Only the caller's timeout ends the retries."""
        slot, ask_endpoint, attempt_count = _get_slot(command), None, 0
        while True:
            endpoint = ask_endpoint or await self._get_endpoint(slot)
            sent = [("ASKING",), command] if ask_endpoint else [command]
            reply = (await self._connect_node(endpoint).execute_pipeline(sent))[-1]
            ask_endpoint, attempt_count = None, attempt_count + 1
            if isinstance(reply, MovedError):
                self._owners[slot] = HostPort(reply.host or endpoint.host, reply.port)
            elif isinstance(reply, AskError):
                ask_endpoint = HostPort(reply.host or endpoint.host, reply.port) if ask else None
            elif not isinstance(reply, TryAgainError):
                return endpoint, reply
            if attempt_count > _IMMEDIATE_REDIRECTS and not ask_endpoint:
                await asyncio.sleep(_RETRY_DELAY_SECONDS)

    async def _get_endpoint(self, slot: int) -> HostPort:
        self._poller = self._poller or asyncio.create_task(self._poll_slot_map())
        await self._has_polled.wait()
        if endpoint := self._owners[slot]:
            return endpoint
        raise ClusterDownError(self._failure or f"no shard of the Cluster serves slot {slot}")

    def _connect_node(self, endpoint: HostPort) -> Node:
        if endpoint not in self._nodes:
            self._nodes[endpoint] = Node(endpoint, self._url.options)
        return self._nodes[endpoint]

    async def _poll_slot_map(self) -> None:
        members: set[HostPort] = set()
        while True:
            # The URL's hosts stay among them, in case every member has had a new address.
            endpoints = list(members.union(self._url.endpoints))
            for endpoint in random.sample(endpoints, len(endpoints)):
                try:
                    async with asyncio.timeout(_REPLY_TIMEOUT_SECONDS):
                        ranges = await self._connect_node(endpoint).execute_command(
                            "CLUSTER", "SLOTS"
                        )
                except DRIVER_ERRORS as error:
                    self._failure = str(error) or "no member of the Cluster answered in time"
                    continue
                if ranges:
                    members, self._failure = self._apply_slot_map(ranges, endpoint.host), ""
                    break
            self._has_polled.set()
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    def _apply_slot_map(self, ranges: list[Any], queried_host: str) -> set[HostPort]:
        """Apply the CLUSTER SLOTS reply `ranges`, and return its masters and replicas."""
        members: set[HostPort] = set()
        for first, last, *servers in ranges:
            endpoints = [
                HostPort((host or b"").decode() or queried_host, port) for host, port, *_ in servers
            ]
            self._owners[first : last + 1] = [endpoints[0]] * (last + 1 - first)
            members.update(endpoints)
        return members


def _get_slot(command: Command) -> int:
    return key_slot(_encode_key(command[3 if command[0] in (b"EVAL", b"EVALSHA") else 1]))


def _encode_key(key: bytes | str) -> bytes:
    return key.encode() if isinstance(key, str) else key
