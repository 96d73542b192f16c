"""One Redis server, and the interface that Sentinel and Cluster share with it."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass, field
from ssl import SSLContext
from typing import Any, NamedTuple, Protocol

from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import RedisError

from bandit.store.redis.multiplexer import Command as Command
from bandit.store.redis.multiplexer import Multiplexer

DRIVER_ERRORS = (RedisError, OSError)  # OSError includes asyncio's TimeoutError

_CONNECT_TIMEOUT_SECONDS = 5.0


class HostPort(NamedTuple):
    host: str
    port: int


@dataclass(frozen=True)
class ConnectOptions:
    username: str | None = None
    password: str | None = field(default=None, repr=False)
    database: int = 0
    tls_context: SSLContext | None = None
    socket_path: str | None = None  # replaces the host and port


class Topology(Protocol):
    """A standalone Redis, a Sentinel group or a Cluster. Timeouts are the caller's."""

    async def execute_command(self, *command: Any) -> Any:
        """Return the RESP2 reply to `command`, or raise its error."""

    async def read_many(self, commands: Sequence[Command]) -> list[Any]:
        """Return the replies to `commands`, which read any keys. Errors are values."""

    async def get_node(self, key: bytes | str) -> Node:
        """Return the server that holds every key with the hash tag of `key`."""

    async def list_masters(self) -> list[Node]: ...

    async def close(self) -> None: ...


class Node:
    """Callers share one `Multiplexer`, which the next call replaces when it is unusable."""

    def __init__(self, endpoint: HostPort, options: ConnectOptions) -> None:
        self._endpoint = endpoint
        self._options = options
        self._multiplexer: Multiplexer | None = None
        self._connecting: asyncio.Task[Multiplexer] | None = None

    async def execute_command(self, *command: Any) -> Any:
        multiplexer = self._multiplexer
        if not (multiplexer and multiplexer.is_usable):
            multiplexer = await self.get_multiplexer()
        return check_replies(await multiplexer.send_commands((command,)))[0]

    async def execute_pipeline(self, commands: Sequence[Command]) -> list[Any]:
        """Send `commands` with no other command between them. Errors are values."""
        return await (await self.get_multiplexer()).send_commands(commands) if commands else []

    read_many = execute_pipeline

    async def read_info(self, *sections: str) -> dict[str, str]:
        """Return the fields of INFO's `sections`."""
        lines = (
            (await self.execute_command("INFO", *sections)).decode(errors="replace").split("\r\n")
        )
        return dict(line.split(":", 1) for line in lines if ":" in line)

    async def get_node(self, key: bytes | str) -> Node:
        return self

    async def list_masters(self) -> list[Node]:
        return [self]

    async def get_multiplexer(self) -> Multiplexer:
        """Return the shared socket. Concurrent callers wait for one connection attempt."""
        if self._multiplexer and self._multiplexer.is_usable:
            return self._multiplexer
        if self._connecting is None or self._connecting.done():
            self._connecting = asyncio.create_task(self._replace_multiplexer())
            # Every caller may have timed out by the time that it fails.
            self._connecting.add_done_callback(lambda task: task.cancelled() or task.exception())
        attempt = self._connecting
        await asyncio.wait([attempt])
        if attempt.cancelled():
            raise RedisConnectionError("the connection to Redis is closed")
        return attempt.result()

    async def open_multiplexer(self) -> Multiplexer:
        """Return a new authenticated socket, which the caller closes."""
        loop, options = asyncio.get_running_loop(), self._options
        try:
            if options.socket_path:
                _, multiplexer = await loop.create_unix_connection(Multiplexer, options.socket_path)
            else:
                _, multiplexer = await loop.create_connection(
                    Multiplexer, *self._endpoint, ssl=options.tls_context
                )
        except OSError as error:
            target = options.socket_path or f"{self._endpoint.host}:{self._endpoint.port}"
            raise RedisConnectionError(f"cannot connect to {target}: {error}") from error
        handshake: list[Command] = [("SELECT", options.database)] if options.database else []
        if options.username or options.password:
            username = [options.username] if options.username else []
            handshake.insert(0, ("AUTH", *username, options.password or ""))
        try:
            if handshake:
                check_replies(await multiplexer.send_commands(handshake))
        except BaseException:
            multiplexer.close()
            raise
        return multiplexer

    async def close(self) -> None:
        if self._connecting:
            self._connecting.cancel()
        if self._multiplexer:
            self._multiplexer.close()
        await asyncio.sleep(0)  # the transport closes its socket in the next iteration

    async def _replace_multiplexer(self) -> Multiplexer:
        async with asyncio.timeout(_CONNECT_TIMEOUT_SECONDS):
            self._multiplexer = await self.open_multiplexer()
        return self._multiplexer


def check_replies(replies: list[Any]) -> list[Any]:
    """Return `replies`, or raise the first that is an error."""
    for reply in replies:
        if isinstance(reply, RedisError):
            raise reply
    return replies
