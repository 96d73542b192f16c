"""One script call: its keys, its items and their rows for the event log."""

import time
from itertools import chain
from typing import Any

import msgpack
import orjson

from bandit.store.keys import Keys, get_bucket_key
from bandit.store.schema import Call, Reply, RequestReference
from bandit.store.scripts import Script
from bandit.store.settings import pack_value

CHOOSE_EXPLORE = Script("choose_explore")
CHOOSE_CONFIRM = Script("choose_confirm")
REWARD = Script("reward")
RETRACT = Script("retract")


class RedisClock:
    """Converts this process's monotonic time to the time of an experiment's Redis."""

    def __init__(self) -> None:
        self._offset = time.time() - time.monotonic()

    def observe_reply(self, redis_ms: int, sent_at: float) -> None:
        """Bound the offset: Redis read `redis_ms` between monotonic time `sent_at` and now."""
        lowest, highest = redis_ms / 1000 - time.monotonic(), (redis_ms + 1) / 1000 - sent_at
        self._offset = min(max(self._offset, lowest), highest)

    def to_redis_ms(self, monotonic: float) -> int:
        return int(1000 * (monotonic + self._offset))


class Batch:
    """The caller appends an array of `schema.py` to `items`, and its log row to `rows`."""

    __slots__ = ("_keys", "declared_keys", "items", "rows")

    def __init__(self, keys: Keys) -> None:
        self._keys = keys
        self.declared_keys = [*keys.fixed]
        self.items: list[tuple[Any, ...]] = []
        self.rows: list[Any] = []

    def declare_key(self, key: bytes) -> int:
        """Add `key` to KEYS and return its index there."""
        self.declared_keys.append(key)
        return len(self.declared_keys)

    def declare_bucket(self, prefix: bytes, digest: bytes) -> int:
        """Declare the hash under `prefix` that holds `digest`, and return its index."""
        self.declared_keys.append(get_bucket_key(prefix, digest))
        return len(self.declared_keys)

    def declare_request(self, digest: bytes, include_format_1: bool) -> RequestReference:
        """Declare the keys that may hold the decisions of the request with `digest`."""
        current, previous = self._keys.get_request_keys(digest)
        return RequestReference(
            self.declare_key(current),
            self.declare_key(previous),
            include_format_1 and self.declare_key(self._keys.get_format_1_request_key(digest)),
            digest[-7:],
        )

    def pack_arguments(
        self, deadline_ms: int, backlog_cap: int, backlog_byte_cap: int, options: dict[str, Any]
    ) -> tuple[bytes, bytes]:
        """Return a script's `Call`, with the fields `options`, and its rows if there is a log."""
        values, length = [*chain.from_iterable(self.items)], len(self.items[0]) if self.items else 1
        call = Call(deadline_ms, backlog_cap, backlog_byte_cap, values, length, **options)
        return pack_value(call), orjson.dumps(self.rows) if backlog_cap else b""


def unpack_reply(packed: bytes) -> Reply:
    """Return the `Reply` in `packed`. Lua's binary strings become text with surrogates."""
    return Reply(*msgpack.unpackb(packed, unicode_errors="surrogateescape"))
