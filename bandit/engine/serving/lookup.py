"""Reads the decisions that a unit already has, and writes nothing."""

from collections.abc import Mapping, Sequence
from typing import Any

from bandit.assignment.decision_id import CONFIRM
from bandit.assignment.holdout import Group, assign_group
from bandit.engine.serving.decisions import (
    build_holdout_decision,
    build_recorded_decision,
    build_unrecorded_decision,
)
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.messages import Decision
from bandit.store.assignments import StoredAssignment, read_assignments
from bandit.store.redis.connection import Connection


async def read_decisions(
    connection: Connection, snapshots: Sequence[ExperimentSnapshot], unit_id: str
) -> list[Decision | None]:
    """Return the decision of `unit_id` in the latest phase of each of `snapshots`, if any."""
    digests = [snapshot.ids.compute_digest(unit_id) for snapshot in snapshots]
    pairs = list(zip(snapshots, digests, strict=True))
    stored = await read_assignments(
        connection, [(snapshot.keys, bool(snapshot.tested), digest) for snapshot, digest in pairs]
    )
    return [
        _build_stored_decision(snapshot, digest, assignment)
        if assignment
        else _find_holdout_decision(snapshot, unit_id)
        for (snapshot, digest), assignment in zip(pairs, stored, strict=True)
    ]


def apply_rules(
    snapshot: ExperimentSnapshot, unit_id: str, segments: Mapping[str, Any], stored: Decision | None
) -> Decision | None:
    """Return the decision that a rule makes for `unit_id` and its `segments`, or else `stored`."""
    if stored and stored["reason"] == "holdout":
        return stored
    for rule in snapshot.rules:
        # A stored unit is within the traffic range, which may have hashed its cluster.
        if (fixed := rule(unit_id, None)) and not (stored and fixed.reason == "excluded"):
            cell = tuple(
                snapshot.experiment.get_segment_index(name, segments.get(name))
                for name in snapshot.experiment.personalize_by
            )
            return build_unrecorded_decision(snapshot, *fixed, cell, None)
    return stored


def _find_holdout_decision(snapshot: ExperimentSnapshot, unit_id: str) -> Decision | None:
    if snapshot.has_holdout and assign_group(snapshot.record, unit_id) is Group.HOLDOUT:
        return build_holdout_decision(snapshot, None, "holdout")
    return None


def _build_stored_decision(
    snapshot: ExperimentSnapshot, digest: bytes, assignment: StoredAssignment
) -> Decision | None:
    code, propensity = assignment
    variants = snapshot.variants
    # A per-request slate or policy stores no arm for the unit.
    if code % CONFIRM not in variants.active_arms or not (propensity or variants.are_arms):
        return None
    id_prefix = snapshot.ids.build_prefix(digest)
    return build_recorded_decision(snapshot, id_prefix, code, propensity, "sticky")
