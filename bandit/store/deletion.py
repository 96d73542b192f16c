"""Deletes an experiment's keys by name or by SCAN, whichever visits fewer keys."""

from collections.abc import Iterable
from itertools import batched

from bandit.record import Record
from bandit.store.keys import BUCKET_COUNT, Keys, get_archive_keys, iter_bucket_keys
from bandit.store.redis.connection import Connection

# Expiring keys can be found only by SCAN. With this few events, they are left to expire.
SMALL_EVENT_COUNT = 10_000
_KEYS_PER_COMMAND = 2_000


async def delete_buckets(connection: Connection, prefix: bytes) -> None:
    """Delete the bucket hashes under `prefix`."""
    if await connection.count_keys(prefix) <= BUCKET_COUNT:
        await connection.delete_prefix(prefix)
    else:
        await _unlink_keys(connection, iter_bucket_keys(prefix))


async def delete_incarnation(connection: Connection, record: Record) -> None:
    """Delete the keys of the deleted experiment `record`. Safe to interrupt and repeat."""
    numbers = range(0 if record.round.experiment.holdout_share else 1, record.round.number + 1)
    rounds = [Keys.from_record(record, number) for number in numbers]
    incarnation_prefix, outbox = rounds[0].incarnation_prefix, rounds[0].outbox
    # Scripts create this field before any other write. It stays 0 if no log is kept.
    if (event_count := await connection.command("HGET", outbox, "logged")) is not None:
        prefixes = [prefix for keys in rounds for prefix in keys.bucket_prefixes]
        is_small = 0 < int(event_count) <= SMALL_EVENT_COUNT
        if not is_small or await connection.count_keys(outbox) <= BUCKET_COUNT * len(prefixes):
            async for page in connection.scan_keys(incarnation_prefix):
                await _unlink_keys(connection, set(page) - {outbox})  # a repeat needs the outbox
        else:
            for prefix in prefixes:
                await _unlink_keys(connection, iter_bucket_keys(prefix))
    # The state key belongs to the name, which may be in use again.
    fixed_keys = [
        key for keys in rounds for key in keys.fixed if key.startswith(incarnation_prefix)
    ]
    archive_keys = get_archive_keys(record.name, record.incarnation)
    await _unlink_keys(connection, [*archive_keys, *fixed_keys])


async def _unlink_keys(connection: Connection, keys: Iterable[bytes | str]) -> None:
    for batch in batched(keys, _KEYS_PER_COMMAND, strict=False):
        await connection.command("UNLINK", *batch)
