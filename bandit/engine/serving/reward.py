"""From rewards to receipts. Redis counts each, and the holdout then counts its own."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from bandit.assignment.holdout import assign_group
from bandit.engine.serving.cache import ExperimentCache
from bandit.engine.serving.holdout import MeasuredReward, record_holdout_rewards
from bandit.engine.serving.reward_batch import RewardBatch, build_unknown_decision_error
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.errors import InvalidInput, PullarmError, Unavailable
from bandit.messages import Receipt, RewardRequest, RewardStatus
from bandit.store.batch import REWARD, Batch
from bandit.store.schema import MAX_CLOCK_SKEW_MS, Result, Status

type RewardResult = Receipt | PullarmError


@dataclass(slots=True)
class RewardObservation:
    """The result of a valid reward, for monitoring."""

    metric: str
    status: RewardStatus
    delay_ms: int  # from its trial to its arrival; -1 unless it was counted against one


_LATE = Status.LATE.value
_ERROR_BUILDERS: dict[str, Callable[[], PullarmError]] = {
    Status.UNKNOWN: build_unknown_decision_error,
    Status.FUTURE: lambda: InvalidInput(
        f"occurred_at: must be at most {MAX_CLOCK_SKEW_MS // 1000} seconds in the future",
        field="occurred_at",
    ),
    Status.UNAVAILABLE: lambda: Unavailable(
        "Redis rejects writes, or the event log's backlog is full"
    ),
}


class RewardRecorder:
    """Answers `reward` for `cache`'s experiment, and passes each batch's results to `observe`."""

    def __init__(
        self, cache: ExperimentCache, observe: Callable[[str, list[RewardObservation]], None]
    ) -> None:
        self._cache = cache
        self._observe = observe

    async def commit_requests(
        self, requests: list[RewardRequest], deadline: float
    ) -> list[RewardResult]:
        """Count `requests` by `deadline`, again whenever the cached snapshot was out of date."""
        while True:
            snapshot = self._cache.snapshot
            batch = RewardBatch(snapshot)
            errors = [*map(batch.add_request, requests)]
            reply = await self._cache.send_batch(REWARD, batch, snapshot.settings.reward, deadline)
            if reply.result == Result.OK:
                break

        if snapshot.has_holdout:
            await self._count_for_holdout(snapshot, batch, reply.statuses, deadline)
        items = zip(batch.rows, reply.statuses, reply.numbers, strict=True)
        results: list[RewardResult] = []
        observations = []
        for error in errors:
            if error is None:
                row, status, delay_ms = next(items)
                error = _ERROR_BUILDERS[status]() if status in _ERROR_BUILDERS else None
            if error is None:
                public_status: Any = "expired" if status == _LATE else status
                observations.append(RewardObservation(row["metric"], public_status, delay_ms))
            results.append(error or {"status": public_status})
        self._observe(self._cache.name, observations)
        return results

    async def _count_for_holdout(
        self, snapshot: ExperimentSnapshot, batch: Batch, statuses: list[str], deadline: float
    ) -> None:
        """Pass `batch` on to the holdout. Its result replaces each of `statuses` that is a miss."""
        measured = {}
        for index, (row, status) in enumerate(zip(batch.rows, statuses, strict=True)):
            if status in _ERROR_BUILDERS:
                continue
            if parsed := snapshot.ids.parse_id(row.get("decision_id") or ""):
                digest, locator = parsed.digest, parsed.locator
            elif assign_group(snapshot.record, row["unit_id"]) is not None:
                digest, locator = snapshot.ids.compute_digest(row["unit_id"]), b""
            else:
                continue
            measured[index] = MeasuredReward(row, digest, locator, status == Status.UNCHANGED)
        results = await record_holdout_rewards(self._cache, list(measured.values()), deadline)
        for (index, reward), result in zip(measured.items(), results, strict=True):
            is_miss = statuses[index] in (Status.IGNORED, Status.EXPIRED, Status.LATE)
            if reward.is_logged or result == Status.UNAVAILABLE:
                statuses[index] = result
            elif is_miss and result in (Status.COUNTED, Status.DUPLICATE):
                statuses[index] = Status.RECORDED if result == Status.COUNTED else result

    def reject_requests(
        self, requests: list[RewardRequest], cause: Unavailable
    ) -> list[RewardResult]:
        """Return `cause` for each of `requests`."""
        return [cause] * len(requests)
