"""Retracts decisions that a caller never showed, because it timed out and used its fallback."""

from typing import Any

from bandit.assignment.decision_id import DIGEST_BYTES, SLOT_BYTES
from bandit.assignment.unit_mode import UnitMode
from bandit.engine.serving.cache import ExperimentCache
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.errors import InvalidInput, PullarmError, Unavailable
from bandit.messages import RetractionReceipt, RetractionRequest
from bandit.store.batch import RETRACT, Batch
from bandit.store.schema import Replay, Result, Retraction, Status

type RetractionResult = RetractionReceipt | PullarmError


class RetractionRecorder:
    def __init__(self, cache: ExperimentCache) -> None:
        self._cache = cache

    async def commit_requests(
        self, requests: list[RetractionRequest], deadline: float
    ) -> list[RetractionResult]:
        """Retract the decision of each of `requests` by `deadline`.

        A signed decision takes two calls, because only its stored entry names its slots.
        """
        results: dict[int, RetractionResult] = {}
        slots: dict[int, list[bytes]] = {}
        while len(results) < len(requests):
            snapshot = self._cache.snapshot
            batch, sent = Batch(snapshot.keys), []
            for index in sorted(set(range(len(requests))) - results.keys()):
                try:
                    self._add_retraction(snapshot, batch, requests[index], slots.get(index, []))
                    sent.append(index)
                except InvalidInput as error:
                    results[index] = error
            reply = await self._cache.send_batch(RETRACT, batch, snapshot.settings.choose, deadline)
            if reply.result != Result.OK:
                continue
            entries = iter(reply.replays)
            for index, status in zip(sent, reply.statuses, strict=True):
                if status == Status.REPLAYED:
                    slots[index] = _parse_slots(snapshot, next(entries))
                else:
                    results[index] = _build_receipt(status)
        return [results[index] for index in range(len(requests))]

    def reject_requests(
        self, requests: list[RetractionRequest], cause: Unavailable
    ) -> list[RetractionResult]:
        """Return `cause` for each of `requests`."""
        return [cause] * len(requests)

    def _add_retraction(
        self,
        snapshot: ExperimentSnapshot,
        batch: Batch,
        request: RetractionRequest,
        slots: list[bytes],
    ) -> None:
        ids, keys, given_id = snapshot.ids, snapshot.keys, request.get("unit_id")
        unit_id = snapshot.unit_mode.resolve_unit_id(given_id, self._cache.worker.random)
        digest = ids.compute_digest(unit_id)
        request_digest = ids.compute_request_digest(given_id or "", request["request_id"])
        batch.items.append(
            Retraction(
                batch.declare_request(request_digest, include_format_1=False),
                batch.declare_bucket(keys.explore_units, digest),
                batch.declare_bucket(keys.confirm_units, digest),
                digest[2:],
                [batch.declare_key(keys.get_block_key(slot)) for slot in slots],
            )
        )
        batch.rows.append(request)


def _parse_slots(snapshot: ExperimentSnapshot, entry: list[Any]) -> list[bytes]:
    """Return the slot of each position in the stored `entry` of a signed decision."""
    start = DIGEST_BYTES if snapshot.unit_mode is UnitMode.ANONYMOUS else 0
    locators = entry[Replay._fields.index("locator") :: len(Replay._fields)]
    return [each.encode(errors="surrogateescape")[start : start + SLOT_BYTES] for each in locators]


def _build_receipt(status: str) -> RetractionResult:
    if status == Status.UNAVAILABLE:
        return Unavailable("Redis rejects writes, or the event log's backlog is full")
    return {"status": "retracted" if status == Status.RETRACTED else "ignored"}
