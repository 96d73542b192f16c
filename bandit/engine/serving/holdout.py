"""Counts decisions and rewards for the holdout, after the round has recorded its own.

A measured unit needs a decision id in every phase. Where the round issues none, the holdout does.
"""

import asyncio
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from bandit.assignment.decision_id import HOLDOUT_CODE, SLOT_BYTES, format_code
from bandit.assignment.holdout import Group, assign_group
from bandit.assignment.unit_mode import UnitMode
from bandit.engine.serving.cache import ExperimentCache
from bandit.engine.serving.choice_batch import build_log_row
from bandit.engine.serving.decide import Assignment
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.errors import NotFound, Unavailable
from bandit.messages import Decision
from bandit.store.batch import Batch
from bandit.store.holdout import CHOOSE_HOLDOUT, REWARD_HOLDOUT
from bandit.store.holdout_schema import HoldoutChoice, HoldoutReward
from bandit.store.schema import ENROLMENT_SKEW_MS, MAX_CLOCK_SKEW_MS, Result, Status
from bandit.store.scripts import Script

_GRACE_SECONDS = 5.0  # after a choice's deadline, in which Redis may still count it


class MeasuredReward(NamedTuple):
    row: dict[str, Any]  # as the round logs it
    digest: bytes
    locator: bytes
    is_logged: bool  # False if the round has logged it


class _MeasuredItem(NamedTuple):
    """One position of a measured unit's decision."""

    decision: Decision
    shown: Any  # `decision` itself, or an item of its slate
    decision_id: str | None  # None if the round has issued one
    digest: bytes
    request_digest: bytes  # empty without a `request_id`
    group: Group
    row: dict[str, Any]


async def record_holdout_decisions(
    cache: ExperimentCache,
    answered: Sequence[tuple[Assignment, Decision]],
    slots: Iterator[bytes],
    deadline: float,
) -> None:
    """Count the measured units of `answered`, and give their unrecorded decisions an id.

    A served unit's id from the round is valid whatever happens here. So that both groups count
    alike, the call continues after `deadline`, and its ids are issued without its reply.
    """
    snapshot = cache.snapshot
    items = [
        item
        for assignment, decision in answered
        if decision["arm"] is not None and decision["reason"] != "degraded"
        if (group := assign_group(snapshot.record, assignment.unit_id)) is not None
        for item in _build_items(snapshot, assignment, decision, group, slots)
    ]
    if not items:
        return
    statuses = [""] * len(items)

    def fill_batch(batch: Batch, now_ms: int) -> None:
        for item in items:
            digest = item.request_digest
            batch.items.append(
                HoldoutChoice(
                    item.row["position"] or 0,
                    bool(digest) and batch.declare_request(digest, include_format_1=False),
                    cache.snapshot.holdout.locate_unit(batch, item.digest, now_ms),
                    item.group,
                    int(item.decision["reason"] != "ineligible"),
                    item.decision_id is not None,
                )
            )
            batch.rows.append(item.row)

    async def send_items() -> None:
        with suppress(Unavailable, NotFound):
            extended = deadline + _GRACE_SECONDS
            statuses[:] = await _run_script(cache, CHOOSE_HOLDOUT, fill_batch, extended)

    await asyncio.wait([asyncio.create_task(send_items())], timeout=deadline - time.monotonic())
    for item, status in zip(items, statuses, strict=True):
        if item.decision_id and status != Status.DEGRADED:
            issued: Any = {"decision_id": item.decision_id, "propensity": 1.0}
            item.shown.update(issued)
            if not item.decision["recorded"]:  # the first position
                item.decision.update(issued | {"recorded": True})


def _build_items(
    snapshot: ExperimentSnapshot,
    assignment: Assignment,
    decision: Decision,
    group: Group,
    slots: Iterator[bytes],
) -> Iterator[_MeasuredItem]:
    ids, request_digest, slot = snapshot.ids, b"", b""
    digest = ids.compute_digest(assignment.unit_id)
    if request_id := assignment.request.get("request_id"):
        request_digest = ids.compute_request_digest(assignment.unit_id, request_id)
    if snapshot.unit_mode is UnitMode.PER_REQUEST:
        # From the request's id where it has one, so that a retry gets the same decision ids.
        slot = (request_digest or next(slots))[:SLOT_BYTES]
    slate: Sequence[Any] = decision.get("slate") or (decision,)
    for position, shown in enumerate(slate):
        decision_id = None
        if not decision["recorded"]:
            prefix = ids.build_prefix(digest + (slot and slot + bytes([position])))
            decision_id = prefix + format_code(HOLDOUT_CODE)
        row = build_log_row(assignment) | {"decision_id": decision_id, "phase": "holdout"}
        row |= {"arm": shown["arm"], "position": shown.get("position")}
        yield _MeasuredItem(decision, shown, decision_id, digest, request_digest, group, row)


async def record_holdout_rewards(
    cache: ExperimentCache, rewards: Sequence[MeasuredReward], deadline: float
) -> list[str]:
    """Count `rewards` for the units that are measured, and return the status of each."""

    def fill_batch(batch: Batch, now_ms: int) -> None:
        snapshot, store = cache.snapshot, cache.snapshot.holdout
        for row, digest, locator, is_logged in rewards:
            metric, occurred_ms = snapshot.metrics[row["metric"]], row.get("occurred_at") or now_ms
            location = store.locate_unit(batch, digest, min(occurred_ms, now_ms))
            identity = row.get("event_id") or f"{row['value']}:{location.week}"
            if metric.is_binary and metric.is_per_decision:
                identity = f"{row['value']}:{locator.hex()}"
            event = snapshot.ids.compute_digest(f"{digest.hex()}:{metric.number}:{identity}")
            batch.items.append(
                HoldoutReward(
                    location,
                    metric.number,
                    row["value"],
                    occurred_ms,
                    MAX_CLOCK_SKEW_MS if row.get("decision_id") else ENROLMENT_SKEW_MS,
                    batch.declare_bucket(store.keys.events, event),
                    event[2:],
                    is_logged,
                )
            )
            batch.rows.append(row | {"phase": "holdout"} if is_logged else {})

    return await _run_script(cache, REWARD_HOLDOUT, fill_batch, deadline) if rewards else []


async def _run_script(
    cache: ExperimentCache,
    script: Script,
    fill_batch: Callable[[Batch, int], None],
    deadline: float,
) -> list[str]:
    while True:
        store = cache.snapshot.holdout
        fill_batch(batch := Batch(store.keys), cache.clock.to_redis_ms(time.monotonic()))
        reply = await cache.send_batch(script, batch, store.settings, deadline)
        if reply.result == Result.OK:
            return reply.statuses
