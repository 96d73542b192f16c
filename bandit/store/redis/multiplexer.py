"""One socket to Redis, shared by every caller of an event loop.

The commands of one loop iteration leave in one write, and Redis replies in their order. A command
is never sent twice, because a write could then be applied twice.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, cast

from hiredis import Reader, pack_command
from redis.asyncio.connection import DefaultParser
from redis.exceptions import ConnectionError as RedisConnectionError
from redis.exceptions import InvalidResponse

Command = tuple[Any, ...]  # its key comes second, or fourth for a script

STALL_CHECK_SECONDS = 0.5


@dataclass(slots=True)
class _PendingCall:
    future: asyncio.Future[list[Any]]
    reply_count: int


class Multiplexer(asyncio.Protocol):
    """`is_usable` is false once the socket has closed or stalled: new calls need another."""

    def __init__(self) -> None:
        self.is_usable = True
        self._loop = asyncio.get_running_loop()
        self._parser = Reader(InvalidResponse, DefaultParser.parse_error)
        self._unsent: list[bytes] = []
        self._pending: deque[_PendingCall] = deque()
        self._replies: list[Any] = []  # received so far for the oldest pending call
        self._has_received = False  # since the last stall check
        self._stall_timer: asyncio.TimerHandle | None = None

    def send_commands(self, commands: Sequence[Command]) -> asyncio.Future[list[Any]]:
        """Return a future of the RESP2 replies to `commands`, with errors as values.

        Cancelling it does not withdraw the commands: their replies are read and discarded.
        """
        if self._transport.is_closing():
            raise RedisConnectionError("the connection to Redis is closed")
        packed = b"".join(map(pack_command, commands))
        if not self._unsent:
            self._loop.call_soon(self._flush_commands)
        self._unsent.append(packed)
        future = self._loop.create_future()
        self._pending.append(_PendingCall(future, len(commands)))
        return future

    def close(self) -> None:
        self.is_usable = False
        self._transport.abort()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._has_received = True
        self._parser.feed(data)
        try:
            while (reply := self._parser.gets()) is not False:
                if not self._pending:  # such as an error about maxclients
                    raise InvalidResponse(f"Redis sent an unrequested reply: {reply}")
                self._replies.append(reply)
                if len(self._replies) == self._pending[0].reply_count:
                    future = self._pending.popleft().future
                    if not future.done():
                        future.set_result(self._replies)
                    self._replies = []
        except InvalidResponse as error:
            self._fail_pending_calls(error)
            self.close()

    def eof_received(self) -> None:
        self.is_usable = False

    def connection_lost(self, error: Exception | None) -> None:
        self.is_usable = False
        self._fail_pending_calls(error)

    def _fail_pending_calls(self, error: Exception | None) -> None:
        while self._pending:
            if not (future := self._pending.popleft().future).done():
                future.set_exception(RedisConnectionError(str(error or "the connection closed")))

    def _flush_commands(self) -> None:
        if not self._transport.is_closing():
            self._transport.write(b"".join(self._unsent))
        self._unsent.clear()
        if self._stall_timer is None:
            self._schedule_stall_check()

    def _schedule_stall_check(self) -> None:
        self._has_received = False
        self._stall_timer = self._loop.call_later(STALL_CHECK_SECONDS, self._check_stall)

    def _check_stall(self) -> None:
        """Retire a socket that is silent after a caller timed out. Close it once nobody waits."""
        self._stall_timer = None
        if not self._has_received and any(call.future.cancelled() for call in self._pending):
            self.is_usable = False
        if not self.is_usable and all(call.future.done() for call in self._pending):
            self.close()
        elif self._pending:
            self._schedule_stall_check()
