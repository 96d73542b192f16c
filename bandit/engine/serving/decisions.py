"""Builds the decisions that callers receive."""

from collections.abc import Sequence

from bandit.assignment.decision_id import CONFIRM, format_code
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.features import Cell
from bandit.messages import Decision, Reason
from bandit.store.schema import PROPENSITY_SCALE


def build_recorded_decision(
    snapshot: ExperimentSnapshot, id_prefix: str, code: int, propensity: int, reason: Reason
) -> Decision:
    """Return the decision with `code`. `propensity` is scaled, or 0 for the arm's plan weight."""
    arm = code % CONFIRM
    name, payload = snapshot.variants.arms[arm]
    return {
        "decision_id": id_prefix + format_code(code),
        "arm": name,
        "payload": payload,
        "propensity": propensity / PROPENSITY_SCALE or snapshot.tested[arm],
        "phase": "confirm" if code & CONFIRM else "explore",
        "recorded": True,
        "reason": reason,
    }


def build_unrecorded_decision(
    snapshot: ExperimentSnapshot,
    variant: int,
    reason: Reason,
    cell: Cell,
    eligible: Sequence[int] | None,
) -> Decision:
    """Return a decision for `variant`, with fallbacks for any arms that are not in `eligible`."""
    variants = snapshot.variants
    arms = variants.select_arms(variant, cell, eligible)
    if eligible is not None and reason != "degraded":
        preferred = variants.get_arms(variant, cell, eligible)
        reason = reason if arms and arms[0] in preferred else "ineligible"
    return _build_arms_decision(snapshot, [variants.arms[arm] for arm in arms], reason)


def build_holdout_decision(
    snapshot: ExperimentSnapshot, eligible_names: Sequence[str] | None, reason: Reason
) -> Decision | None:
    """Return the first control, or None if `eligible_names` has none of its arms."""
    shown = [
        (arm.name, arm.payload)
        for arm in snapshot.record.first_control
        if eligible_names is None or arm.name in eligible_names
    ]
    return _build_arms_decision(snapshot, shown, reason) if shown else None


def _build_arms_decision(
    snapshot: ExperimentSnapshot, shown: Sequence[tuple[str | None, object]], reason: Reason
) -> Decision:
    decisions: list[Decision] = [
        {
            "decision_id": None,
            "arm": name,
            "payload": payload,
            "propensity": None,
            "phase": snapshot.phase,
            "recorded": False,
            "reason": reason,
        }
        for name, payload in shown or [(None, None)]
    ]
    return merge_positions(snapshot, decisions)


def merge_positions(snapshot: ExperimentSnapshot, decisions: list[Decision]) -> Decision:
    """Return the first of `decisions`, with all of them as its `slate` if there is one."""
    first = decisions[0]
    if snapshot.variants.slate_size > 1:
        first["slate"] = [
            {
                "position": position,
                "arm": each["arm"],
                "payload": each["payload"],
                "decision_id": each["decision_id"],
                "propensity": each["propensity"],
            }
            for position, each in enumerate(decisions)
            if each["arm"] is not None
        ]
    return first
