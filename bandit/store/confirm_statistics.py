"""Reads the enrolment, the counters and the units of a round's confirm phase."""

from collections.abc import AsyncIterator, Mapping

import msgpack

from bandit.errors import Unavailable
from bandit.store.confirm_schema import ConfirmUnit, Enrolment
from bandit.store.keys import Keys
from bandit.store.redis.connection import Connection
from bandit.store.scripts import Script

_READ_ENROLMENT = Script("read_enrolment")
_READ_UNITS = Script("read_units")
_BATCH_SIZE = 1_000


class ConfirmReader:
    def __init__(self, connection: Connection, keys: Keys) -> None:
        self._connection = connection
        self._keys = keys

    async def read_enrolment(self, settings: bytes) -> Enrolment:
        """Return the progress of enrolment under the choose scripts' `settings`."""
        reply = await self._connection.run(_READ_ENROLMENT, self._keys.fixed, settings)
        return Enrolment(*msgpack.unpackb(reply))

    async def read_counters(self, prefix: str, numbers: Mapping[str, int]) -> dict[str, int]:
        """Return, for each name in `numbers`, the counter of that number under `prefix`, if set."""
        fields = (f"{prefix}{number}" for number in numbers.values())
        counts = await self._connection.command("HMGET", self._keys.counters, *fields)
        return {name: int(count) for name, count in zip(numbers, counts, strict=True) if count}

    async def iter_units(self) -> AsyncIterator[list[ConfirmUnit]]:
        """Yield every unit once, in no order, in batches of about `_BATCH_SIZE`."""
        seen_keys: set[bytes] = set()  # at most 2^17
        key_count = 8
        counters = await self._connection.command("HGET", self._keys.counters, "confirm")
        enrolled = msgpack.unpackb(counters, strict_map_key=False)["units"] if counters else []
        # Lua packs the counts by variant as a map while any variant has none.
        unread_count = sum(enrolled.values() if isinstance(enrolled, dict) else enrolled)
        async for scanned in self._connection.scan_keys(self._keys.confirm_units):
            pending = list(set(scanned) - seen_keys)
            seen_keys.update(pending)
            if not pending:
                yield []  # scanning other keys takes time too, which the caller may throttle
            while pending:
                keys, pending = pending[:key_count], pending[key_count:]
                # Lua has one type for text and for the bytes of a follow-up.
                unpacker = msgpack.Unpacker(unicode_errors="surrogateescape")
                unpacker.feed(await self._connection.run(_READ_UNITS, keys))
                units = [ConfirmUnit(*fields) for fields in unpacker]
                key_count = max(1, _BATCH_SIZE * len(keys) // max(len(units), 1))
                unread_count -= len(units)
                yield units
        if unread_count > 0:
            raise Unavailable(f"{unread_count:,} units left Redis during the read; try again")
