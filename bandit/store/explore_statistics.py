"""A worker's copy of explore's statistics, kept current by reading only what changed.

They are one hash. CELL is a cohort, a rival and an arm in base `CELL_BASE`. STRATUM is empty, or a
colon and the packed position, eligible set and segment indices.

    2 * CELL, STRATUM                trials
    2 * CELL + 1, STRATUM            successes: trials that have had a positive reward
    "m", CELL, ",", NUMBER, STRATUM  MetricSums of any metric but an optimised binary one; for an
                                     optimised sum, followed by ValueSums

Cohort 0 holds the totals of folded cohorts at `TOTALS_POSITION`, and without a half-life the pairs
of an arm and a rival. Once cohorts below N are folded, their late rewards and new pairs are stored
under -N. They count as cohort 0, and are folded with cohort N.
"""

import asyncio
import struct
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import msgpack
import numpy as np
from numpy.typing import NDArray

from bandit.store.keys import Keys
from bandit.store.redis.connection import Connection
from bandit.store.schema import (
    ANY_RIVAL,
    CELL_BASE,
    ExploreChanges,
    ExploreProgress,
    MetricSums,
    ValueSums,
)
from bandit.store.scripts import Script
from bandit.store.settings import pack_value

type Ints = NDArray[np.int64]
type Floats = NDArray[np.float64]
type Bools = NDArray[np.bool_]

_READ_CHANGES = Script("read_explore_changes")
NO_SETTINGS = pack_value({})
COHORT_STRIDE = CELL_BASE**2
_SUM_COUNT = len(MetricSums._fields)  # in a row of either kind
_MAX_INLINE_FIELDS = 2_000  # more are parsed off the event loop
TOTALS_POSITION = 255


def pack_stratum(position: int, eligible_set: int, cell: Sequence[int]) -> bytes:
    """Return the suffix of the fields that count a trial with these attributes."""
    if not (position or eligible_set or cell):
        return b""
    return struct.pack(f">cBI{len(cell)}H", b":", position, eligible_set, *cell)


@dataclass(frozen=True)
class CohortSummary:
    """What a personalised model keeps of the cohorts up to `last_cohort`, in its own encoding."""

    last_cohort: int
    data: bytes


@dataclass(frozen=True)
class ExploreCounts:
    """Parallel arrays, with a row for each cell and stratum, and for each cell and metric."""

    cell: Ints
    metric_number: Ints  # 0 in the rows that the bandit learns from
    strata: Ints  # columns: position, eligible set, then each personalised segment
    sums: Floats  # columns: trials, successes and ValueSums; or MetricSums
    cohort_ends_ms: Mapping[int, float]  # the time of each cohort's last trial
    summary: CohortSummary | None = None

    @cached_property
    def cohort(self) -> Ints:
        return np.maximum(self.cell // COHORT_STRIDE, 0)

    @cached_property
    def fold_cohort(self) -> Ints:
        """The cohort with which each row is folded, or 0 if it never is."""
        return np.abs(self.cell // COHORT_STRIDE)

    @cached_property
    def rival(self) -> Ints:
        return self.cell // CELL_BASE % CELL_BASE

    @cached_property
    def arm(self) -> Ints:
        return self.cell % CELL_BASE

    @cached_property
    def is_total(self) -> Bools:
        """The rows that together count each trial once."""
        return np.asarray((self.metric_number == 0) & (self.rival >= ANY_RIVAL))

    @cached_property
    def last_trial_ms(self) -> Floats:
        """For each row, the time of its cohort's last trial; -inf if that is unknown."""
        cohorts, rows = np.unique(self.cell // COHORT_STRIDE, return_inverse=True)
        known = self.cohort_ends_ms
        ends = [known.get(n) or known.get(max(n, 0)) or -np.inf for n in cohorts.tolist()]
        return np.array(ends, np.float64)[rows]

    def select_rows(self, rows: Bools) -> Self:
        """Return the counts in the mask `rows`."""
        names = ("cell", "metric_number", "strata", "sums")
        return replace(self, **{name: getattr(self, name)[rows] for name in names})

    def sum_by_arm(self, arm_count: int, rows: Bools | bool = True) -> Ints:
        """Return the trials and successes within `rows`, shaped (arm_count, 2)."""
        return self._add_rows(arm_count, self.is_total & rows)[:, :2].astype(np.int64)

    def sum_metric(self, number: int, arm_count: int, rows: Bools | bool = True) -> MetricSums:
        """Return the sums within `rows` of the metric with `number`, each an array by arm."""
        is_total = (self.metric_number == number) & (self.rival >= ANY_RIVAL)
        return MetricSums(*self._add_rows(arm_count, is_total & rows).T)

    def _add_rows(self, arm_count: int, rows: Bools) -> Floats:
        totals = np.zeros((arm_count, _SUM_COUNT))
        np.add.at(totals, self.arm[rows], self.sums[rows])
        return totals


class ExploreReader:
    """Maintains `counts` for the round of `keys`, which personalises `segment_count` segments."""

    counts: ExploreCounts

    def __init__(self, connection: Connection, keys: Keys, segment_count: int) -> None:
        self.connection = connection
        self.keys = keys
        self._stratum = struct.Struct(f">BI{segment_count}H")
        self._empty_stratum = (0,) * (2 + segment_count)
        self._sequence, self._fold_count, self._cohort = 0, 0, 1
        self._clear_counts()

    async def read_changes(self) -> ExploreChanges:
        """Bring `counts` up to date, and return the last reply."""
        changes = await self._apply_delta()
        total = int(self.counts.sums[self.counts.is_total, :2].sum())
        if changes.is_complete and (changes.total, changes.fold_count) == (total, self._fold_count):
            return changes
        # Too much has changed, or Redis has folded cohorts or lost writes in a failover.
        self._fold_count = -1  # so that a failure below leads to another reload
        stored = await self.connection.read_hash(self.keys.counts)
        counters = await self.connection.read_hash(self.keys.counters)
        ends = {
            int(key[7:]): int(end) for key, end in counters.items() if key.startswith(b"cohort:")
        }
        ends[self._cohort] = changes.last_trial_ms
        self._clear_counts()
        if summary := counters.get(b"summary"):
            last_cohort = int(counters[b"summary_cohort"])
            self.counts = replace(self.counts, summary=CohortSummary(last_cohort, summary))
        await asyncio.to_thread(self._update_counts, list(stored), list(stored.values()), ends)
        self._fold_count = changes.fold_count
        return await self._apply_delta()

    def list_rows(self) -> list[tuple[int, int, bytes]]:
        """Return the cell, the metric number and the packed stratum of each row of `counts`."""
        return list(self._rows)

    def _clear_counts(self) -> None:
        self._rows: dict[tuple[int, int, bytes], int] = {}  # by cell, metric number and stratum
        self._offsets: dict[bytes, list[int]] = {}  # of each field's numbers in the flattened sums
        empty, strata = np.zeros(0, np.int64), np.zeros((0, len(self._empty_stratum)), np.int64)
        self.counts = ExploreCounts(empty, empty, strata, np.zeros((0, _SUM_COUNT)), {})

    async def _apply_delta(self) -> ExploreChanges:
        known = (self._sequence, self._cohort)
        reply = await self.connection.run(_READ_CHANGES, self.keys.fixed, NO_SETTINGS, *known)
        changes = ExploreChanges(*msgpack.unpackb(reply, raw=True))
        cohort = ExploreProgress(*changes.progress).cohort
        if changes.fields:
            ends = dict(enumerate(changes.cohort_ends_ms, self._cohort))
            ends[cohort] = changes.last_trial_ms
            if len(changes.fields) > _MAX_INLINE_FIELDS:
                await asyncio.to_thread(self._update_counts, changes.fields, changes.values, ends)
            else:
                self._update_counts(changes.fields, changes.values, ends)
        if changes.fields or not changes.is_complete:
            self._cohort = cohort
        self._sequence = changes.sequence
        return changes

    def _update_counts(
        self, fields: list[bytes], values: Sequence[bytes | bool], ends: Mapping[int, float]
    ) -> None:
        """Replace `counts` with a copy that has these `values` of `fields`."""
        old, known_offsets = self.counts, self._offsets
        offsets: list[int] = []
        numbers: list[float] = []
        new_rows: list[tuple[int, ...]] = []
        for field, value in zip(fields, values, strict=True):
            if field.startswith(b"m"):
                stored = msgpack.unpackb(value) if value else ()
            else:
                stored = (int(value),)
            if stored:
                if field not in known_offsets:
                    known_offsets[field] = self._locate_field(field, len(stored), new_rows)
                offsets += known_offsets[field]
                numbers += stored
        added = np.array(new_rows, np.int64).reshape(-1, 2 + len(self._empty_stratum))
        sums = np.concatenate([old.sums, np.zeros((len(added), _SUM_COUNT))])
        sums.ravel()[offsets] = numbers
        self.counts = ExploreCounts(
            np.concatenate([old.cell, added[:, 0]]),
            np.concatenate([old.metric_number, added[:, 1]]),
            np.concatenate([old.strata, added[:, 2:]]),
            sums,
            {**old.cohort_ends_ms, **ends},
            old.summary,
        )

    def _locate_field(
        self, field: bytes, length: int, new_rows: list[tuple[int, ...]]
    ) -> list[int]:
        """Return the offsets of the `length` numbers in `field`. New rows go in `new_rows`."""
        name, _, stratum = field.partition(b":")
        if not name.startswith(b"m"):
            cell, column = divmod(int(name), 2)
            return [self._locate_row(cell, 0, stratum, new_rows) + column]
        cell, metric_number = map(int, name[1:].split(b","))
        start = self._locate_row(cell, metric_number, stratum, new_rows)
        offsets = [*range(start, start + _SUM_COUNT)]
        if length > _SUM_COUNT:
            start = self._locate_row(cell, 0, stratum, new_rows) + 2  # after trials and successes
            offsets += range(start, start + len(ValueSums._fields))
        return offsets

    def _locate_row(
        self, cell: int, metric_number: int, stratum: bytes, new_rows: list[tuple[int, ...]]
    ) -> int:
        if (row := self._rows.get((cell, metric_number, stratum))) is None:
            row = self._rows[cell, metric_number, stratum] = len(self._rows)
            attributes = self._stratum.unpack(stratum) if stratum else self._empty_stratum
            new_rows.append((cell, metric_number, *attributes))
        return row * _SUM_COUNT
