"""The stored records: their index, compare-and-set, deletion, and claims on a surface."""

import asyncio
import secrets
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, NamedTuple

import orjson

from bandit import limits
from bandit.errors import Conflict, DataLost, NotFound, Unavailable
from bandit.experiment import Arm
from bandit.record import FORMAT, Record
from bandit.store import keys
from bandit.store.archive import Archive, encode_unsaved
from bandit.store.deletion import delete_incarnation
from bandit.store.loss import LossDetector, describe_loss
from bandit.store.migrations import upgrade_record
from bandit.store.redis.connection import (
    TIMEOUT_SECONDS,
    Connection,
    translate_redis_errors,
)
from bandit.store.scripts import Script

_COMPARE_AND_SET = Script("compare_and_set")
_DELETE = Script("delete")
_UNLOCK = Script("unlock")
_LOCK_MS = int(2_000 * TIMEOUT_SECONDS)


class VersionedRecord(NamedTuple):
    version: bytes  # random, and new after every change
    record: Record
    stored_format: int = FORMAT  # below FORMAT, `record` was upgraded in memory only


class Records:
    """Reads and writes every experiment's record through `connection`."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._command = connection.command
        self.archive = Archive(connection)
        self.losses = LossDetector(connection)

    async def list_names(self) -> list[str]:
        """Return the sorted names, including those being created or deleted. Updates `losses`."""
        names = sorted(name.decode() for name in await self._command("SMEMBERS", keys.INDEX))
        await self.losses.check_index(names)
        return names

    async def load(
        self, name: str, known: VersionedRecord | None = None, *, persist_migration: bool = False
    ) -> VersionedRecord:
        """Return the current record of `name`, which is `known` itself if that is unchanged.

        With `persist_migration`, a record of an earlier format is first stored in this one.
        A missing record raises `NotFound`, or `DataLost` if it was `known` and never deleted.
        """
        current = await self._read_record(name, known)
        while persist_migration and current.stored_format < FORMAT:
            await self.compare_and_set(current.version, current.record)
            current = await self._read_record(name, current)
        return current

    async def _read_record(self, name: str, known: VersionedRecord | None) -> VersionedRecord:
        if known and await self.is_current(known):
            return known
        version, text = await self._command("HMGET", keys.get_state_key(name), "version", "record")
        if version is None:
            self.archive.evict_cache(name)
            await self.losses.detect_losses([name])
            if known and name in self.losses.lost_names:
                raise DataLost(describe_loss(name))
            raise NotFound(f"no experiment is named {name!r}", code="experiment_not_found")
        await self.losses.track_experiment(name)
        document = orjson.loads(text)
        record = _parse_record(document, known.record if known else None)
        return VersionedRecord(version, record, document["format"])

    async def is_current(self, known: VersionedRecord) -> bool:
        """Return whether `known` is still the stored version."""
        version = await self._command("HGET", keys.get_state_key(known.record.name), "version")
        return bool(version == known.version)

    async def read_versions(self, names: Sequence[str]) -> list[bytes | None]:
        """Return the stored version of each of `names`, or None where there is no record."""
        return await self._connection.read_many(
            [("HGET", keys.get_state_key(name), "version") for name in names]
        )

    async def create(self, record: Record) -> bool:
        """Store the new `record`. Return False if its name is in use."""
        # Before, so that a crash hides nothing; after, in case `remove_from_index` came in between.
        await self._add_to_index(record.name)
        created = await self.compare_and_set(b"", record)
        await self._add_to_index(record.name)
        return created

    async def compare_and_set(self, version: bytes, record: Record, report: bytes = b"") -> bool:
        """Store `record` and its round's final `report` if the stored version is `version`."""
        if record.created_format < FORMAT and record.upgraded_at is None:
            record = record.model_copy(update={"upgraded_at": await self._connection.read_time()})
        is_replaced = await self._connection.run_replicated(
            _COMPARE_AND_SET,
            [
                keys.get_state_key(record.name),
                *keys.get_archive_keys(record.name, record.incarnation),
            ],
            version,
            secrets.token_hex(8),
            record.model_dump_json(),
            record.round.number,
            report,
            limits.ARM_STEPS_RETAINED,
            *encode_unsaved(record),
        )
        return bool(is_replaced)

    async def read_report(self, name: str, round_number: int) -> bytes | None:
        """Return the JSON of the final report of round `round_number` of `name`."""
        field = f"report:{round_number}"
        report: bytes | None = await self._command("HGET", keys.get_state_key(name), field)
        return report

    async def delete(self, current: VersionedRecord) -> bool:
        """Move `current` to the trash. Return False if it is no longer the stored version."""
        name = current.record.name
        deleted = await self._connection.run_replicated(
            _DELETE,
            [keys.get_state_key(name), keys.get_trash_key(name)],
            current.version,
            current.record.incarnation,
        )
        return bool(deleted)

    async def list_deleted(self, name: str) -> list[Record]:
        """Return the deleted records of `name` whose data has not been purged."""
        texts = await self._command("HVALS", keys.get_trash_key(name))
        return [_parse_record(orjson.loads(text)) for text in texts]

    async def purge_deleted(self, record: Record) -> None:
        """Remove every key of the deleted `record`."""
        await delete_incarnation(self._connection, record)
        await self._command("HDEL", keys.get_trash_key(record.name), record.incarnation)
        surface = record.round.experiment.surface
        with suppress(Unavailable):  # a full Redis refuses the lock, and a stale claim is harmless
            async with self._lock_surface(surface):
                await self._list_claimants(surface)

    async def delete_past_counts(self, record: Record) -> None:
        """Remove the explore counts of the finished rounds of `record`, which nothing reads."""
        for number in range(1, record.round.number):
            names = keys.Keys.from_record(record, number)
            await self._command("UNLINK", names.counters, names.counts, names.changed)

    async def remove_from_index(self, name: str) -> None:
        """Remove `name` from the index unless it has a record or a deleted record."""
        if not await self._has_record(name):
            await self._command("SREM", keys.INDEX, name)
            if await self._has_record(name):
                await self._add_to_index(name)

    async def require_free_traffic(self, record: Record) -> None:
        """Raise `Conflict` if a running experiment on the surface overlaps `record`'s range."""
        experiment = record.round.experiment
        low, high = experiment.traffic
        for other in await self._list_claimants(experiment.surface):
            other_low, other_high = other.round.experiment.traffic
            overlaps = low < other_high and other_low < high
            if overlaps and other.name != record.name and other.round.phase != "concluded":
                raise Conflict(
                    f"{other.name!r} holds [{other_low}, {other_high}] of the surface "
                    f"{experiment.surface!r}",
                    code="traffic_overlap",
                    field="traffic",
                )

    @asynccontextmanager
    async def claim_traffic(self, record: Record) -> AsyncIterator[None]:
        """Check that the range of `record` is free, and lock its surface while it is stored."""
        surface = record.round.experiment.surface
        async with self._lock_surface(surface):
            await self.require_free_traffic(record)
            await self._command("SADD", keys.get_surface_key(surface), record.name)
            yield

    @asynccontextmanager
    async def _lock_surface(self, surface: str) -> AsyncIterator[None]:
        # A lock rather than a script, because the experiments may live on different shards.
        lock, token = keys.get_surface_lock_key(surface), secrets.token_hex(8)
        async with translate_redis_errors():
            while not await self._command("SET", lock, token, "NX", "PX", _LOCK_MS):  # noqa: ASYNC110
                await asyncio.sleep(0.01)
        try:
            async with translate_redis_errors():  # so the holder ends before its lock does
                yield
        finally:
            with suppress(Unavailable):
                await self._connection.run(_UNLOCK, [lock], token)

    async def _list_claimants(self, surface: str) -> list[Record]:
        """Return the experiments on `surface`, and remove the claims of deleted ones."""
        found = []
        for name in await self._command("SMEMBERS", keys.get_surface_key(surface)):
            text = await self._command("HGET", keys.get_state_key(name.decode()), "record")
            record = text and _parse_record(orjson.loads(text))
            if record and record.round.experiment.surface == surface:
                found.append(record)
            else:
                await self._command("SREM", keys.get_surface_key(surface), name)
        return found

    async def _has_record(self, name: str) -> bool:
        return bool(
            await self._command("EXISTS", keys.get_state_key(name), keys.get_trash_key(name))
        )

    async def _add_to_index(self, name: str) -> None:
        await self._command("SADD", keys.INDEX, name)


def _parse_record(document: dict[str, Any], earlier: Record | None = None) -> Record:
    if document["format"] > FORMAT:
        raise Conflict(
            f"this experiment is stored in format {document['format']} and this Pullarm reads "
            f"up to {FORMAT}: upgrade it",
            code="newer_format",
        )
    if document["format"] < FORMAT:
        return upgrade_record(document)
    if earlier and earlier.incarnation == document["incarnation"]:
        _reuse_arms(earlier.round.experiment.arms, document["round"]["experiment"]["arms"])
    return Record.model_validate(document)


def _reuse_arms(known: list[Arm], stored: list[Any]) -> None:
    """Replace `stored` arms by equal `known` ones, as payload validation dominates parsing."""
    for index, (arm, fields) in enumerate(zip(known, stored, strict=False)):
        if fields == vars(arm) | {"prior": arm.prior and vars(arm.prior)}:
            stored[index] = arm
