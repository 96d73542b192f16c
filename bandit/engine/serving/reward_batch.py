"""Validates and locates rewards, as the items and log rows of the reward script."""

from typing import Any, Literal

from bandit.assignment.decision_id import CONFIRM, HOLDOUT_CODE, SLOT_BYTES
from bandit.assignment.holdout import Group, assign_group
from bandit.assignment.unit_mode import TrialKind, UnitMode
from bandit.engine.serving.snapshot import ExperimentSnapshot, NumberedMetric
from bandit.errors import InvalidInput, NotFound, PullarmError
from bandit.messages import RewardRequest
from bandit.store.batch import Batch
from bandit.store.schema import KeyIndex, Reward, to_milliseconds
from bandit.validation import format_choices

# Where a reward's trial may be: its unit's digest, its locator, its code, its kind in explore, and
# whether to look in confirm.
type _Target = tuple[bytes, bytes, int | Literal[False], TrialKind, bool]


class RewardBatch(Batch):
    """Has an item for each valid reward."""

    def __init__(self, snapshot: ExperimentSnapshot) -> None:
        super().__init__(snapshot.keys)
        self._snapshot, self._metrics = snapshot, snapshot.metrics
        self._round_number = snapshot.round.number

    def add_request(self, request: RewardRequest) -> PullarmError | None:
        """Add `request`, or return the error that rejects it."""
        unit_id, decision_id = request.get("unit_id"), request.get("decision_id")
        try:
            metric, value = self._parse_measurement(request)
            if decision_id is not None and unit_id is None:
                target = self._locate_decision(decision_id, metric)
            elif unit_id is not None and decision_id is None:
                target = self._locate_unit(unit_id, metric)
            else:
                raise InvalidInput("give either decision_id or unit_id", field="decision_id")
        except PullarmError as error:
            return error
        digest, locator, code, trial_kind, may_be_in_confirm = target

        row: dict[str, Any] = {**request, "metric": metric.name, "value": value}
        if unit_id:
            row["stem"] = self._snapshot.ids.build_prefix(digest)  # the stored name of the prefix
        if occurred_at := request.get("occurred_at"):
            row["occurred_at"] = to_milliseconds(occurred_at)
        self.rows.append(row)

        keys, slot, event_id = self._keys, locator[:SLOT_BYTES], request.get("event_id")
        block_key: KeyIndex = self.declare_key(keys.get_block_key(slot)) if slot else False
        event_key: KeyIndex = False
        event_digest = b""
        # The trial itself deduplicates an optimised binary reward, unless that has an event id.
        if not (metric.is_binary and metric.is_optimized) or (event_id and not slot):
            event_digest = self._compute_event_digest(digest, metric, value, event_id)
            if slot and not may_be_in_confirm:
                event_key = block_key  # per-request explore may never end, so its events expire too
            else:
                event_key = self.declare_bucket(self._snapshot.event_prefix, event_digest)
        self.items.append(
            Reward(
                metric.number,
                value,
                row["occurred_at"] if occurred_at else False,
                code,
                trial_kind,
                digest[2:],
                trial_kind is TrialKind.UNIT and self.declare_bucket(keys.explore_units, digest),
                may_be_in_confirm and self.declare_bucket(keys.confirm_units, digest),
                block_key,
                b"%d" % slot[-1] if slot else b"",  # Redis stores a small number compactly
                locator,
                event_key,
                event_digest[2:],
                event_id is not None,
            )
        )
        return None

    def _parse_measurement(self, request: RewardRequest) -> tuple[NumberedMetric, float]:
        name, value, metrics = request.get("metric"), request.get("value"), self._metrics
        if name is None and len(metrics) == 1:
            (name,) = metrics
        if name not in metrics:
            problem = "Field required" if name is None else f"{name!r} is not declared"
            raise InvalidInput(f"metric: {problem} ({format_choices(metrics)})", field="metric")
        metric = metrics[name]
        if metric.is_binary:
            if value not in (None, 0, 1):
                message = f"value: must be 0 or 1 for the binary metric {name}, not {value}"
                raise InvalidInput(message, field="value")
            return metric, 0.0 if value == 0 else 1.0
        if value is None or request.get("event_id") is None:
            field, kind = "value" if value is None else "event_id", metric.definition.kind
            raise InvalidInput(f"{field}: required, because {name} is a {kind}", field=field)
        return metric, value

    def _locate_unit(self, unit_id: str, metric: NumberedMetric) -> _Target:
        snapshot, mode = self._snapshot, self._snapshot.unit_mode
        if metric.is_per_decision or mode is UnitMode.ANONYMOUS:
            raise _build_per_decision_error(metric)
        digest = snapshot.ids.compute_digest(unit_id)
        if snapshot.has_holdout and assign_group(snapshot.record, unit_id) is Group.HOLDOUT:
            return digest, b"", False, TrialKind.HOLDOUT, False
        kind = mode.locate_trial(b"", metric.is_optimized)
        return (
            digest,
            b"",
            False,
            kind if snapshot.round.explored else TrialKind.NONE,
            bool(snapshot.tested),
        )

    def _locate_decision(self, decision_id: str, metric: NumberedMetric) -> _Target:
        snapshot = self._snapshot
        if (parsed := snapshot.ids.parse_id(decision_id)) is None:
            raise build_unknown_decision_error()
        digest, locator, code = parsed.digest, parsed.locator, parsed.code
        if snapshot.has_holdout and code == HOLDOUT_CODE:
            return digest, b"", False, TrialKind.HOLDOUT, False
        if parsed.round_number < self._round_number:
            return digest, b"", False, TrialKind.PAST_ROUND, False
        if metric.is_per_decision and not locator:
            raise _build_per_decision_error(metric)
        if is_confirm := code & CONFIRM > 0:
            kind, is_possible = TrialKind.NONE, bool(snapshot.tested)
        else:
            kind = snapshot.unit_mode.locate_trial(locator, metric.is_optimized)
            is_possible = locator != b"" or kind is not TrialKind.DECISION
        if not is_possible or code % CONFIRM >= len(snapshot.variants.arms):
            raise build_unknown_decision_error()
        return digest, locator, code, kind, is_confirm

    def _compute_event_digest(
        self, unit_digest: bytes, metric: NumberedMetric, value: float, event_id: str | None
    ) -> bytes:
        """Return the digest by which a reward is deduplicated.

        An event id holds across phases and rounds. A binary reward without one is identified by
        its value, within its round.
        """
        outcome = value if metric.is_binary else ""
        text = f"{unit_digest.hex()}:{metric.number}:{outcome}:{event_id or ''}"
        if not event_id and self._round_number != self._snapshot.record.event_round:
            text = f"{self._round_number}/{text}"
        return self._snapshot.ids.compute_digest(text)


def build_unknown_decision_error() -> PullarmError:
    """Return the error for a `decision_id` that names no trial of its experiment."""
    message = "decision_id: this experiment never issued it"
    return NotFound(message, code="decision_not_found", field="decision_id")


def _build_per_decision_error(metric: NumberedMetric) -> InvalidInput:
    message = f"decision_id: {metric.name} counts per decision, so give the id that choose returned"
    return InvalidInput(message, field="decision_id")
