"""Records assignments in Redis, which overrules them for a known unit or a repeated request."""

import time
from collections.abc import Callable, Iterable
from itertools import batched, repeat
from typing import Any

from bandit.assignment.decision_id import CONFIRM, generate_slots
from bandit.assignment.unit_mode import UnitMode
from bandit.engine.serving.cache import ExperimentCache
from bandit.engine.serving.choice_batch import ChoiceBatch
from bandit.engine.serving.decide import Assignment, decide_requests
from bandit.engine.serving.decisions import (
    build_holdout_decision,
    build_recorded_decision,
    build_unrecorded_decision,
    merge_positions,
)
from bandit.engine.serving.holdout import record_holdout_decisions
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.errors import PullarmError, Unavailable
from bandit.messages import ChooseRequest, Decision, Reason
from bandit.store.batch import CHOOSE_CONFIRM, CHOOSE_EXPLORE
from bandit.store.schema import Replay, Reply, Result, Status

type Choice = Decision | PullarmError

_REPLAYED = Status.REPLAYED.value
_RECORDED_REASONS: dict[str, Reason] = {
    Status.SAMPLED.value: "sampled",
    Status.SPLIT.value: "split",
    Status.STICKY.value: "sticky",
    Status.REPEAT.value: "sticky",
}


class DecisionRecorder:
    """Answers `choose` for `cache`'s experiment, and passes each batch of results to `observe`."""

    def __init__(
        self, cache: ExperimentCache, observe: Callable[[str, list[Choice]], None]
    ) -> None:
        self._cache = cache
        self._observe = observe
        self._slots = generate_slots()

    async def commit_requests(self, requests: list[ChooseRequest], deadline: float) -> list[Choice]:
        """Decide and record `requests` by `deadline`, again whenever the cache was out of date."""
        cache, is_retry = self._cache, False
        while True:
            snapshot = cache.snapshot
            table, random = cache.model.allocation, cache.worker.random
            assignments = decide_requests(snapshot, table, requests, random)
            started_ms = cache.clock.to_redis_ms(time.monotonic())
            batch = ChoiceBatch(snapshot, self._slots, started_ms, cache.cohort)
            is_confirm = snapshot.phase == "confirm"
            add_choice = batch.get_adder()
            item_counts = [
                0 if isinstance(each, PullarmError) or each.reason else add_choice(each)
                for each in assignments
            ]
            # Even an empty batch is sent, to verify that the snapshot is current.
            reply = await cache.send_choices(
                CHOOSE_CONFIRM if is_confirm else CHOOSE_EXPLORE, batch, deadline, is_retry
            )
            if reply.result == Result.OK:
                break
            is_retry = reply.result == Result.STALE_COHORT
        results = self._build_results(snapshot, assignments, item_counts, batch, reply)
        if snapshot.has_holdout:
            answered: list[Any] = [
                pair for pair in zip(assignments, results, strict=True) if isinstance(pair[1], dict)
            ]
            await record_holdout_decisions(cache, answered, self._slots, deadline)
        return results

    def reject_requests(self, requests: list[ChooseRequest], _cause: Unavailable) -> list[Choice]:
        """Return an unrecorded decision for each of `requests`, from the cached snapshot."""
        cache, snapshot = self._cache, self._cache.snapshot
        results: list[Choice] = []
        for each in decide_requests(snapshot, None, requests, cache.worker.random):
            if isinstance(each, PullarmError):
                results.append(each)
                continue
            # Newcomers cannot be told from enrolled units now, and must not see a challenger.
            is_closed = cache.is_enrolment_closed and not each.reason
            variant = snapshot.variants.control if is_closed else each.variant
            results.append(_build_fallback(snapshot, each, variant, "degraded"))
        self._observe(cache.name, results)
        return results

    def _build_results(
        self,
        snapshot: ExperimentSnapshot,
        assignments: Iterable[Assignment | PullarmError],
        item_counts: list[int],
        batch: ChoiceBatch,
        reply: Reply,
    ) -> list[Choice]:
        results: list[Choice] = []
        observed: list[Choice] = []  # without the replays, which are not new decisions
        statuses, codes, propensities = reply.statuses, reply.codes, reply.numbers
        rows, replays, end = batch.rows, iter(reply.replays or ()), 0
        has_slate = snapshot.variants.slate_size > 1
        for assignment, item_count in zip(assignments, item_counts, strict=True):
            start, end = end, end + item_count
            result: Choice
            if isinstance(assignment, PullarmError):
                result = assignment
            elif assignment.reason:
                result = _build_fallback(
                    snapshot, assignment, assignment.variant, assignment.reason
                )
            elif (status := statuses[start]) == _REPLAYED:
                items = _parse_replay(snapshot, assignment, next(replays))
                results.append(_build_decision(snapshot, assignment, items))
                continue
            elif (
                not has_slate
                and status in _RECORDED_REASONS
                and (assignment.eligible is None or codes[start] % CONFIRM in assignment.eligible)
            ):
                reason = _RECORDED_REASONS[status]
                result = build_recorded_decision(
                    snapshot, rows[start]["stem"], codes[start], propensities[start], reason
                )
            else:
                prefixes = [row["stem"] for row in rows[start:end]]
                columns = (codes[start:end], propensities[start:end], prefixes)
                result = _build_decision(snapshot, assignment, list(zip(repeat(status), *columns)))
            results.append(result)
            observed.append(result)
        self._observe(self._cache.name, observed)
        return results


type _Item = tuple[str, int, int, str]  # status, code, scaled propensity, id prefix


def _build_decision(
    snapshot: ExperimentSnapshot, assignment: Assignment, items: list[_Item]
) -> Decision:
    """Return the decision that Redis made for `assignment`, given an item for each position."""
    status, variant, _, _ = items[0]
    if (reason := _RECORDED_REASONS.get(status)) is None:
        return _build_fallback(snapshot, assignment, variant, status)  # type: ignore[arg-type]
    allowed = snapshot.variants.active_arms if assignment.eligible is None else assignment.eligible
    decisions = []
    for _, code, propensity, id_prefix in items:
        if code % CONFIRM not in allowed:  # only a stored decision can fail this
            return _build_fallback(snapshot, assignment, snapshot.variants.control, "ineligible")
        decisions.append(build_recorded_decision(snapshot, id_prefix, code, propensity, reason))
    return merge_positions(snapshot, decisions)


def _build_fallback(
    snapshot: ExperimentSnapshot, assignment: Assignment, variant: int, reason: Reason
) -> Decision:
    if assignment.reason == "holdout":
        if decision := build_holdout_decision(snapshot, assignment.request.get("eligible"), reason):
            return decision
        reason = "degraded" if reason == "degraded" else "ineligible"
    cell, eligible = assignment.segments.cell, assignment.eligible
    return build_unrecorded_decision(snapshot, variant, reason, cell, eligible)


def _parse_replay(
    snapshot: ExperimentSnapshot, assignment: Assignment, entry: list[Any]
) -> list[_Item]:
    """Return the items of a stored `entry`, with their id prefixes signed again."""
    ids, items = snapshot.ids, []
    is_anonymous = snapshot.unit_mode is UnitMode.ANONYMOUS
    digest = b"" if is_anonymous else ids.compute_digest(assignment.unit_id)
    for status, code, propensity, locator in batched(entry, len(Replay._fields), strict=True):
        id_prefix = locator  # as format 1 stored it
        if not ids.parse_id(f"{locator}0000"):
            id_prefix = ids.build_prefix(digest + locator.encode(errors="surrogateescape"))
        items.append((status, code, propensity, id_prefix))
    return items
