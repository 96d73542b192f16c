"""The stream in which events wait until they are durable in a file."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from itertools import batched
from typing import NamedTuple

from bandit.store.keys import LOG_MARKER, TRIM_PAUSE, Keys
from bandit.store.lease import try_acquire_lease
from bandit.store.redis.connection import Connection
from bandit.store.scripts import Script

_TRIM = Script("trim")
_COUNT_FIELDS = ("logged", "drained", "logged_bytes", "drained_bytes", "last_reward")
# Bounds on one round trip, so that neither Redis nor the event loop is blocked for long.
_OUTBOXES_PER_READ = 250
_ENTRIES_PER_READ = 500
_BYTES_PER_READ = 2**19
_PAUSE_LEASE_SECONDS = 30
_PAUSE_POLL_SECONDS = 0.05


class Entry(NamedTuple):
    """What one script call appended."""

    id: str
    head: bytes  # an EntryHead
    answer: bytes  # a Reply
    rows: bytes  # JSON: each item


class OutboxCounts(NamedTuple):
    logged_events: int
    drained_events: int
    logged_bytes: int
    drained_bytes: int
    last_reward_ms: int

    @property
    def waiting_events(self) -> int:
        return self.logged_events - self.drained_events

    @property
    def waiting_bytes(self) -> int:
        return self.logged_bytes - self.drained_bytes

    @property
    def last_reward_seconds(self) -> float | None:
        return self.last_reward_ms / 1000 or None


class Backlog(NamedTuple):
    events: int
    age_seconds: float  # of the oldest event
    last_reward_seconds: float | None  # Unix time


class Outbox:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._connection = connection
        self._keys = keys

    async def read_counts(self) -> OutboxCounts:
        return (await read_outbox_counts(self._connection, [self._keys]))[0]

    async def read_backlog(self) -> Backlog:
        counts = await self.read_counts()
        age_seconds = await self.read_age_seconds() if counts.waiting_events else 0.0
        return Backlog(counts.waiting_events, age_seconds, counts.last_reward_seconds)

    async def read_age_seconds(self) -> float:
        """Return the age of the oldest entry, or 0 if there is none."""
        for entry in await self._read_range("-", 1):
            now = await self._connection.read_time()
            return now.timestamp() - int(entry.id.partition("-")[0]) / 1000
        return 0.0

    async def read_oldest(self, byte_limit: int) -> list[Entry]:
        """Return the first entries, up to about `byte_limit` bytes."""
        entries: list[Entry] = []
        start, count = "-", 4
        while byte_limit > 0:
            page = await self._read_range(start, count)
            entries += page
            if len(page) < count:
                break
            page_bytes = sum(len(entry.rows) for entry in page)
            byte_limit -= page_bytes
            start = f"({page[-1].id}"
            count = min(_ENTRIES_PER_READ, 8 * count, 1 + count * _BYTES_PER_READ // page_bytes)
        return entries

    async def trim(self, last: Entry) -> None:
        """Delete the entries up to `last` and count them as drained."""
        time_ms, _, sequence = last.id.partition("-")
        next_id = f"{time_ms}-{int(sequence) + 1}"
        keys = [self._keys.outbox, self._keys.log]
        await self._connection.run(_TRIM, keys, last.id, last.answer, next_id)

    async def _read_range(self, start: str, count: int) -> list[Entry]:
        reply = await self._connection.command("XRANGE", self._keys.log, start, "+", "COUNT", count)
        return [Entry(entry_id.decode(), *fields[1::2]) for entry_id, fields in reply]


async def read_outbox_counts(
    connection: Connection, experiments: Sequence[Keys]
) -> list[OutboxCounts]:
    """Return the counts of each of `experiments`, in few round trips."""
    counts: list[OutboxCounts] = []
    for batch in batched(experiments, _OUTBOXES_PER_READ, strict=False):
        commands = [("HMGET", keys.outbox, *_COUNT_FIELDS) for keys in batch]
        for reply in await connection.read_many(commands):
            counts.append(OutboxCounts(*[int(value or 0) for value in reply]))
    return counts


async def read_log_marker(connection: Connection) -> str | None:
    """Return the name of the file that marks this Redis's log, if it has one."""
    marker: bytes | None = await connection.command("GET", LOG_MARKER)
    return marker.decode() if marker else None


async def propose_log_marker(connection: Connection, proposed: str) -> str:
    """Store the marker name `proposed` unless there is one, and return the stored name."""
    existing: bytes | None = await connection.command("SET", LOG_MARKER, proposed, "NX", "GET")
    return existing.decode() if existing else proposed


@asynccontextmanager
async def pause_trimming(connection: Connection) -> AsyncIterator[None]:
    """Keep in Redis the data of every file that is written during the block.

    A backup lists the files and then takes a snapshot, and would miss data that moved in between.
    The caller must exclude other pauses.
    """
    await resume_trimming(connection)  # a killed backup may have left its lease
    async with try_acquire_lease(connection, TRIM_PAUSE, _PAUSE_LEASE_SECONDS):
        yield


async def resume_trimming(connection: Connection) -> None:
    """End any pause."""
    await connection.command("DEL", TRIM_PAUSE)


async def wait_until_trimming_allowed(connection: Connection) -> None:
    """Call this between writing a file and deleting its data from Redis."""
    while await connection.command("EXISTS", TRIM_PAUSE):  # noqa: ASYNC110
        await asyncio.sleep(_PAUSE_POLL_SECONDS)
