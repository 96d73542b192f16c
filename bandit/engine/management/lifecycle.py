"""The steps of an experiment's lifecycle, as pure functions from one record to the next.

A step that was already taken returns the record itself, so every step is idempotent.
"""

import secrets
from collections.abc import Mapping
from dataclasses import asdict
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any

import orjson
from pydantic import Field

from bandit import limits
from bandit.analysis import Progress
from bandit.engine.management.arms import resolve_arm
from bandit.engine.management.evidence import ExploreEvidence
from bandit.engine.management.next_control import resolve_next_control
from bandit.engine.management.planning import freeze_plan
from bandit.engine.management.transitions import append_step, replace_fields, require_phase
from bandit.errors import Conflict, InvalidInput
from bandit.experiment import Arm, ArmOrName, AutoFreeze, Experiment, Overrides, Plan, Traffic
from bandit.record import (
    RECORDED_PHASES,
    FrozenPlan,
    Record,
    RecordedPhase,
    Round,
    get_control_arms,
)
from bandit.store.migrations import matches_format_1_fingerprint
from bandit.validation import Label, Model, Prose


class Changes(Model):
    """The fields to change. An omitted field is unchanged. Null clears any but `traffic`."""

    traffic: Traffic | None = None
    overrides: Overrides | None = None
    auto_freeze: AutoFreeze | None = None
    hypothesis: Prose | None = None
    decision: Prose | None = None


class Conclusion(Model):
    """The arm or policy that everyone is served, and the reason to keep in the history."""

    arm: Label
    note: Prose | None = None


class NextRound(Model):
    """The challengers. The concluded arm joins them as control."""

    arms: list[ArmOrName] = Field(min_length=1, max_length=limits.ARMS)


def _compute_fingerprint(experiment: Experiment) -> str:
    return sha256(orjson.dumps(experiment.model_dump(), option=orjson.OPT_SORT_KEYS)).hexdigest()


def is_original_definition(record: Record, experiment: Experiment) -> bool:
    """Return whether `record` was created from `experiment`."""
    if record.created_format == 1:
        return matches_format_1_fingerprint(experiment, record.fingerprint)
    return _compute_fingerprint(experiment) == record.fingerprint


def create_record(experiment: Experiment, now: datetime) -> Record:
    """Return the first record of `experiment`, frozen at `now` if it has a plan."""
    record = Record(
        incarnation=secrets.token_hex(5),
        secret=secrets.token_hex(16),
        fingerprint=_compute_fingerprint(experiment),
        created_at=now,
        first_control=get_control_arms(experiment),
        round=Round(number=1, experiment=experiment, started_at=now),
    )
    record = append_step(record, "create", now, {})
    if experiment.plan is None:
        return record
    try:
        plan = freeze_plan(record, experiment.plan, now, None)
    except InvalidInput as error:
        raise InvalidInput(f"plan.{error}", field=f"plan.{error.field}") from None
    return freeze_round(record, experiment.plan, plan, now)


def is_traffic_allowed(round_: Round, traffic: Traffic) -> bool:
    """Return whether `round_` may change to the range `traffic`. A running one may only widen."""
    low, high = round_.experiment.traffic
    return round_.phase == "concluded" or (traffic[0] <= low and traffic[1] >= high)


def apply_changes(record: Record, changes: Changes, now: datetime) -> Record:
    """Set the fields that `changes` gives, at `now`."""
    current = record.round.experiment.traffic
    traffic = changes.traffic or current
    if not is_traffic_allowed(record.round, traffic):
        message = f"traffic: it may only widen from {list(current)}, got {list(traffic)}"
        raise InvalidInput(message, field="traffic")
    fields = {name: value for name, value in changes if name in changes.model_fields_set}
    return set_fields(record, fields | {"traffic": traffic}, now)


def set_fields(record: Record, fields: Mapping[str, Any], now: datetime) -> Record:
    """Set `fields` of the definition at `now`. The caller has checked that they may change."""
    old = record.round.experiment
    new = replace_fields(old, **fields) if fields else old
    changed = [name for name in fields if getattr(new, name) != getattr(old, name)]
    if not changed:
        return record
    detail: dict[str, Any] = {"fields": changed}
    if "traffic" in changed:
        detail["traffic"] = list(new.traffic)
    # The old text is kept, so that neither can be rewritten unnoticed once the result is known.
    for name in ("hypothesis", "decision"):
        if name in changed and getattr(old, name):
            detail.setdefault("was", {})[name] = getattr(old, name)
    increases = _list_lateness_increases(record.round, new, now)
    return append_step(record, "change", now, detail, experiment=new, lateness_increases=increases)


def _list_lateness_increases(
    round_: Round, new: Experiment, now: datetime
) -> list[tuple[datetime, float]]:
    """Return the increases of `lateness_seconds` that still matter once `round_` uses `new`.

    A decision's record of its rewards expires by the lateness under which it was written. With a
    longer lateness, a retry could arrive after that and count twice. Sticky trials do not expire.
    """
    old = round_.experiment
    if new.lateness_seconds <= old.lateness_seconds or (old.sticky and not old.anonymous):
        return round_.lateness_increases
    cutoff = now - timedelta(seconds=round_.span_seconds + old.lateness_seconds)
    recent = [increase for increase in round_.lateness_increases if increase[0] > cutoff]
    return [*recent, (now, old.lateness_seconds)]


def store_policy(record: Record, evidence: ExploreEvidence) -> Record:
    """Fix the policy in `evidence` as the round's, unless it has one. The history gains no step."""
    if record.round.policy or not (evidence.policy and record.round.explored):
        return record
    round_ = record.round.model_copy(update={"policy": evidence.policy.variant})
    return record.model_copy(update={"round": round_})


def freeze_round(
    record: Record, requested: Plan, plan: FrozenPlan, now: datetime, *, automatic: bool = False
) -> Record:
    """Start the confirm phase at `now` with `plan`, which was resolved from `requested`."""
    return append_step(
        record,
        "freeze",
        now,
        {"winner": plan.winner, "automatic": automatic},
        phase="confirm",
        asked_plan=requested,
        plan=plan,
        explore_ended_at=now,
        clock_origin=now,
        paused_at=record.round.paused_at and now,
    )


def pause_round(record: Record, now: datetime) -> Record:
    """Serve control from `now`, and stop the plan's clock."""
    require_phase(record, "pause", "explore", "confirm")
    if record.round.paused_at:
        return record
    return append_step(record, "pause", now, {}, paused_at=now)


def resume_round(record: Record, now: datetime) -> Record:
    """End the pause at `now`."""
    require_phase(record, "resume", "explore", "confirm")
    if not record.round.paused_at:
        return record
    return append_step(record, "resume", now, {}, **_get_unpaused_fields(record.round, now))


def resize_plan(record: Record, required_units: dict[str, int], now: datetime) -> Record:
    """Replace the plan's size by `required_units` at `now`."""
    plan = record.round.plan
    assert plan  # noqa: S101
    detail = {"required_units": required_units, "was": plan.required_units}
    resized = plan.model_copy(update={"required_units": required_units})
    return append_step(record, "resize", now, detail, plan=resized, is_resized=True)


def stop_test(record: Record, now: datetime) -> Record:
    """From `now`, serve control to every unit and count no reward."""
    return append_step(record, "stop", now, {}, stopped_at=now)


def record_verdict(record: Record, verdict: str, progress: Progress, now: datetime) -> Record:
    """Store `verdict` at `now`, with the `progress` from which its report was computed."""
    fields = {"verdict": verdict, "final_progress": asdict(progress)}
    return append_step(record, "verdict", now, {"verdict": verdict}, **fields)


def conclude_round(
    record: Record, conclusion: Conclusion, now: datetime, *, override: bool
) -> Record:
    """Serve `conclusion.arm` to everyone from `now`, or only add its note if it is served.

    `override` says that a test was started and no final report recommends this arm.
    """
    round_, arm, note = record.round, conclusion.arm, conclusion.note
    if all(arm != policy.name for policy in round_.policies):
        round_.experiment.require_arm(arm, "arm")
    if arm == round_.concluded_arm:
        if not note or note == round_.note:
            return record
        return append_step(record, "note", now, {"arm": arm, "note": note}, note=note)
    if arm in round_.retired:
        raise Conflict(f"{arm!r} is retired", code="arm_retired", field="arm")
    detail = {"arm": arm, "note": note, "override": override}
    if round_.concluded_arm:
        detail["rolled_back"] = round_.concluded_arm
    return append_step(
        record,
        "conclude",
        now,
        detail,
        phase="concluded",
        concluded_arm=arm,
        concluded_at=round_.concluded_at or now,
        explore_ended_at=round_.explore_ended_at or now,
        note=note,
        **_get_unpaused_fields(round_, now),
    )


def start_next_round(
    record: Record, challengers: NextRound, known_arms: Mapping[str, Arm], now: datetime
) -> Record:
    """Explore `challengers` from `now`. `known_arms` has those of them that already exist."""
    round_, names = record.round, [arm.name for arm in challengers.arms]
    arms = [resolve_arm(arm, known_arms, "arms") for arm in challengers.arms]
    if round_.phase == "explore" and round_.challengers == names:
        return record
    require_phase(record, "start the next round of", "concluded")
    old, control = round_.experiment, resolve_next_control(round_)
    if old.optimize is None and old.primary.kind != "sum":
        message = f"exploring needs a binary or sum metric to optimize, got a {old.primary.kind}"
        raise Conflict(message, code="nothing_to_optimize")
    rule = old.auto_freeze
    if rule:  # its plan may name arms of the finished round
        plan = rule.plan.model_copy(update={"winner": None, "weights": None})
        rule = rule.model_copy(update={"plan": plan})
    kept = {arm.name: arm for arm in control.arms}
    experiment = replace_fields(
        old,
        arms=[*control.arms, *(arm for arm in arms if arm.name not in kept)],
        control=control.arms[0].name,
        overrides={unit: arm for unit, arm in old.overrides.items() if arm in kept or arm in names},
        auto_freeze=rule,
        plan=None,
        control_slate=list(kept)[: old.slate_size] if old.slate_size > 1 else None,
        warm_start=None,
    )
    new = Round(
        number=round_.number + 1,
        experiment=experiment,
        started_at=now,
        control_policy=control.policy,
        challengers=names,
    )
    unswept = [phase for phase in RECORDED_PHASES if phase not in round_.swept]
    update = {
        "round": new,
        "unsaved_rounds": [*record.unsaved_rounds, round_],
        "unswept": record.unswept | ({round_.number: unswept} if unswept else {}),
    }
    return append_step(record.model_copy(update=update), "next_round", now, {"arms": names})


def mark_swept(record: Record, number: int, phase: RecordedPhase) -> Record:
    """Mark the units of `phase` in round `number` as deleted. The history gains no step."""
    if number == record.round.number:
        round_ = record.round.model_copy(update={"swept": [*record.round.swept, phase]})
        return record.model_copy(update={"round": round_})
    remaining = [other for other in record.unswept.get(number, ()) if other != phase]
    unswept = {n: phases for n, phases in (record.unswept | {number: remaining}).items() if phases}
    return record.model_copy(update={"unswept": unswept})


def _get_unpaused_fields(round_: Round, now: datetime) -> dict[str, Any]:
    if not (round_.clock_origin and round_.paused_at):
        return {"paused_at": None}
    return {
        "paused_at": None,
        "clock_origin": round_.clock_origin + (now - round_.paused_at),
        "pauses": [*round_.pauses, (round_.paused_at, now)],
    }
