"""Converts assignments to the items and log rows of a choose script."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import orjson

from bandit.assignment.decision_id import CONFIRM, build_locator
from bandit.assignment.unit_mode import UnitMode
from bandit.engine.serving.decide import Assignment
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.store.batch import Batch
from bandit.store.explore_statistics import pack_stratum
from bandit.store.schema import (
    CELL_BASE,
    PROPENSITY_SCALE,
    ConfirmChoice,
    ExploreChoice,
    RequestReference,
)

_NESTED_FIELDS = frozenset({"segments", "covariates", "context"})  # logged as JSON text


class ChoiceBatch(Batch):
    """Has an item for each position of each assignment.

    Signed decision ids take their slot from `slots`, and name `started_ms` and `cohort`.
    """

    def __init__(
        self, snapshot: ExperimentSnapshot, slots: Iterator[bytes], started_ms: int, cohort: int
    ) -> None:
        super().__init__(snapshot.keys)
        self.started_ms, self.cohort = started_ms, cohort
        self._snapshot, self._slots = snapshot, slots
        self._is_anonymous = snapshot.unit_mode is UnitMode.ANONYMOUS
        self._has_slate = snapshot.variants.slate_size > 1
        self._has_format_1_requests = snapshot.has_format_1_requests

    def get_adder(self) -> Callable[[Assignment], int]:
        """Return the method that adds an assignment in this phase, and counts its items."""
        if self._snapshot.phase == "confirm":
            return self._add_confirm_choice
        is_sticky = self._snapshot.unit_mode is UnitMode.STICKY
        return self._add_sticky_choice if is_sticky else self._add_signed_choice

    def _add_sticky_choice(self, assignment: Assignment) -> int:
        ((arm, rival, propensity, eligible_set),) = assignment.draws
        ids, segments, row = self._snapshot.ids, assignment.segments, build_log_row(assignment)
        digest = ids.compute_digest(assignment.unit_id)
        row["stem"] = ids.build_prefix(digest)  # the stored name of the id's prefix
        self.rows.append(row)
        stratum = pack_stratum(0, eligible_set, segments.cell) if eligible_set else segments.stratum
        # An ExploreChoice, without its constructor, which would take 4% of a batch's time.
        item = (
            0,  # position
            "request_id" in row and self._declare_request(assignment),  # request
            b"",  # locator
            "context" in row,  # has_context
            self.declare_bucket(self._keys.explore_units, digest),  # unit_key
            digest[2:],  # unit_field
            arm,
            rival % CELL_BASE,
            int(propensity * PROPENSITY_SCALE + 0.5) or 1,
            stratum,
        )
        self.items.append(item)
        return 1

    def _add_signed_choice(self, assignment: Assignment) -> int:
        segments, row, position = assignment.segments, build_log_row(assignment), 0
        digest = self._snapshot.ids.compute_digest(assignment.unit_id)
        request = "request_id" in row and self._declare_request(assignment)
        for arm, rival, propensity, eligible_set in assignment.draws:
            rival, stratum = rival % CELL_BASE, segments.stratum
            if position or eligible_set:
                stratum = pack_stratum(position, eligible_set, segments.cell)
            locator = build_locator(next(self._slots), arm, rival, self.started_ms, self.cohort)
            self.items.append(
                ExploreChoice(
                    position,
                    request,
                    self._add_row(row, position, digest, locator + stratum),
                    False,
                    False,
                    b"",
                    arm,
                    rival,
                    int(propensity * PROPENSITY_SCALE + 0.5) or 1,
                    stratum,
                )
            )
            position += 1
        return position

    def _add_confirm_choice(self, assignment: Assignment) -> int:
        snapshot, segments, eligible = self._snapshot, assignment.segments, assignment.eligible
        variants, keys = snapshot.variants, snapshot.keys
        digest = snapshot.ids.compute_digest(assignment.unit_id)
        row = build_log_row(assignment)
        request = "request_id" in row and self._declare_request(assignment)
        mask, is_comparable, slates = None, True, None
        if eligible is not None or not variants.are_arms:
            slates = [variants.get_arms(each, segments.cell, eligible) for each in snapshot.tested]
        if eligible is not None:
            mask = bytearray(len(variants.arms))
            for arm in eligible:
                mask[arm] = 1
            is_comparable = all(
                len(slate) == variants.slate_size and all(mask[arm] for arm in slate)
                for slate in slates or ()
            )
        if slates and not is_comparable:  # one item is enough to count the coverage
            slates = [slate[:1] or [variants.control_arm] for slate in slates]
        item_count = len(slates[0]) if slates else 1
        for position in range(item_count):
            locator = b""
            if snapshot.unit_mode is UnitMode.PER_REQUEST:
                locator = build_locator(next(self._slots), CONFIRM, 0, self.started_ms, 0)
            self.items.append(
                ConfirmChoice(
                    position,
                    request,
                    self._add_row(row, position, digest, locator),
                    "context" in row,
                    self.declare_bucket(keys.confirm_units, digest),
                    digest[2:],
                    mask is not None and bytes(mask),
                    is_comparable,
                    not variants.are_arms and [slate[position] for slate in slates or ()],
                    assignment.variant,
                    snapshot.layout.knows_explore
                    and self.declare_bucket(keys.explore_units, digest),
                    snapshot.layout.get_part_numbers(segments.indices),
                    assignment.covariates or {},
                    assignment.request.get("cluster_id") or "",
                    assignment.unit_id,
                )
            )
        return item_count

    def _declare_request(self, assignment: Assignment) -> RequestReference | Literal[False]:
        if not (request_id := assignment.request.get("request_id")):
            return False
        unit_id = "" if self._is_anonymous else assignment.unit_id
        digest = self._snapshot.ids.compute_request_digest(unit_id, request_id)
        return self.declare_request(digest, self._has_format_1_requests)

    def _add_row(self, row: dict[str, Any], position: int, digest: bytes, locator: bytes) -> bytes:
        """Sign and log one item. Return the part of its id that a repeated request lacks."""
        if self._has_slate:
            row = row | {"position": position}
        row["stem"] = self._snapshot.ids.build_prefix(digest + locator)
        self.rows.append(row)
        return digest + locator if self._is_anonymous else locator


def build_log_row(assignment: Assignment) -> dict[str, Any]:
    """Return the request of `assignment` as the event log stores it."""
    row: dict[str, Any] = {**assignment.request}
    if not _NESTED_FIELDS.isdisjoint(row):
        row["segments"] = assignment.segments.json
        for field in ("covariates", "context"):
            if (value := row.pop(field, None)) is not None:
                row[field] = orjson.dumps(value).decode()
    return row
