"""Reads the assignments that the scripts stored for units."""

import struct
from collections.abc import Sequence
from itertools import batched, islice
from typing import NamedTuple

import msgpack

from bandit.assignment.decision_id import CONFIRM, DIGEST_BYTES, GENERATION
from bandit.store.confirm_schema import ConfirmUnit
from bandit.store.keys import Keys, get_bucket_key, iter_bucket_keys
from bandit.store.redis.connection import Connection

_TRIAL = struct.Struct(">HxxIHI5x")  # TRIAL_FORMAT's arm, propensity, and start in two parts
_UNIT_FIELD_BYTES = DIGEST_BYTES - 2  # the field of a superseded trial is longer
_BUCKETS_PER_READ = 512  # other requests run between reads


class StoredTrial(NamedTuple):
    arm: int
    propensity: int
    started_ms: int
    generation: int  # the number of trials that its unit had before it


class StoredAssignment(NamedTuple):
    code: int
    propensity: int  # scaled, or 0 for the arm's weight in the plan


async def read_assignments(
    connection: Connection, units: Sequence[tuple[Keys, bool, bytes]]
) -> list[StoredAssignment | None]:
    """Read `units`, each given as its round's keys, whether to look in confirm, and its digest."""
    reads = []
    for keys, is_confirm, digest in units:
        prefix = keys.confirm_units if is_confirm else keys.explore_units
        reads.append(("HGET", get_bucket_key(prefix, digest), digest[2:]))
    return [
        packed and (_parse_confirm_unit(packed) if is_confirm else _parse_explore_unit(packed))
        for (_, is_confirm, _), packed in zip(units, await connection.read_many(reads), strict=True)
    ]


async def read_current_trials(
    connection: Connection, keys: Keys, bucket_count: int
) -> list[StoredTrial]:
    """Return the explore trial of each unit in the first `bucket_count` buckets of `keys`."""
    trials: list[StoredTrial] = []
    bucket_keys = islice(iter_bucket_keys(keys.explore_units), bucket_count)
    for batch in batched(bucket_keys, _BUCKETS_PER_READ, strict=False):
        for bucket in await connection.read_many([("HGETALL", key) for key in batch]):
            pairs = batched(bucket, 2, strict=True)
            trials += [
                _parse_trial(each) for field, each in pairs if len(field) == _UNIT_FIELD_BYTES
            ]
    return trials


def _parse_confirm_unit(packed: bytes) -> StoredAssignment:
    unit = ConfirmUnit(*msgpack.unpackb(packed, raw=True))
    arm = unit.variant if unit.arm is False else unit.arm
    return StoredAssignment(CONFIRM + arm, unit.propensity)


def _parse_explore_unit(packed: bytes) -> StoredAssignment:
    trial = _parse_trial(packed)
    return StoredAssignment(trial.arm + GENERATION * trial.generation, trial.propensity)


def _parse_trial(packed: bytes) -> StoredTrial:
    arm, propensity, start_high, start_low = _TRIAL.unpack_from(packed)
    tail = msgpack.Unpacker(raw=True, strict_map_key=False)
    tail.feed(packed[_TRIAL.size :])
    _stratum, generation = next(tail, b""), next(tail, 0)
    return StoredTrial(arm, propensity, start_high << 32 | start_low, generation)
