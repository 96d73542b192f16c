"""Reconciles a record with a desired definition: every difference is applied, or none."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, Literal

from pydantic import Field
from pydantic_core import to_jsonable_python

from bandit.engine.management.arms import ArmChanges, change_arms, resolve_arm
from bandit.engine.management.lifecycle import is_traffic_allowed, set_fields
from bandit.errors import Conflict
from bandit.experiment import Arm, Experiment
from bandit.record import Record, Round
from bandit.segment import NumericSegment
from bandit.store.migrations import apply_format_1_defaults
from bandit.validation import Model, format_choices

_ALWAYS_MUTABLE = (
    *("hypothesis", "decision", "traffic", "overrides", "auto_freeze", "on_harm"),
    *("uniform_share", "half_life_seconds", "sticky_seconds"),
)
_MUTABLE_IN_EXPLORE = ("arms", "segments", "control_slate", "warm_start", "lateness_seconds")
_NEW_EXPERIMENT = "it can change only in a new experiment"
_MAX_REPORTED_CONFLICTS = 5


class Change(Model):
    """One difference. `old` is null for `create`, `add` and `restore`, `new` for `retire`."""

    field: str
    action: Literal["create", "set", "add", "retire", "restore"]
    old: Any = None
    new: Any = Field(None, description="The field's value, or an arm's or a segment value's name.")


def apply_definition(
    record: Record, desired: Experiment, known_arms: Mapping[str, Arm], now: datetime
) -> tuple[Record, list[Change]]:
    """Return `record` changed at `now` to match `desired`, and the differences.

    `known_arms` has the desired arms that any round has defined. Raises `Conflict` if a
    difference cannot be applied in the current phase.
    """
    round_, current = record.round, record.round.experiment
    fields = _diff_fields(record, desired)
    arms = _diff_arms(round_, desired, known_arms)
    control = _resolve_control(current, desired, fields)
    if fields.get("control") == control:
        del fields["control"]  # the change of `control_slate` implies it
    changes = [*_list_field_changes(current, fields), *_list_arm_changes(arms)]
    conflicts: dict[str, str] = {}
    for change in changes:
        reason = _find_conflict(round_, change, control)
        if reason and reason not in conflicts.values():
            conflicts.setdefault(change.field, reason)
    if conflicts:
        reasons = [f"{field}: {reason}" for field, reason in conflicts.items()]
        raise Conflict(
            f"nothing was changed. {'. '.join(reasons[:_MAX_REPORTED_CONFLICTS])}",
            code="cannot_apply",
            field=next(iter(conflicts)),
        )
    # In this order `overrides` and `control_slate` can name new arms and release retired ones.
    if arms.add or arms.restore:
        record = change_arms(record, arms.model_copy(update={"retire": []}), known_arms, now)
    if control != current.control:
        fields["control"] = control
    record = set_fields(record, fields, now)
    if arms.retire:
        record = change_arms(record, ArmChanges(retire=arms.retire), {}, now)
    return record, changes


def _diff_fields(record: Record, desired: Experiment) -> dict[str, Any]:
    """Return the fields other than `arms` in which `desired` differs, with their new values."""
    round_, current, given = record.round, record.round.experiment, desired.model_fields_set
    if record.created_format == 1:
        desired = apply_format_1_defaults(desired)
    values = {name: getattr(desired, name) for name in Experiment.model_fields if name != "arms"}
    values["segments"] = _merge_segments(current, desired)
    if desired.warm_start is None:  # `create --warm-start` fills it from a table, not the file
        del values["warm_start"]
    if round_.number > 1:  # the last conclusion determines these, not the order of `arms`
        for name in {"control", "control_slate"} - given:
            del values[name]
    if round_.explored and desired.plan == round_.asked_plan:
        del values["plan"]
    return {name: value for name, value in values.items() if value != getattr(current, name)}


def _resolve_control(current: Experiment, desired: Experiment, fields: Mapping[str, Any]) -> str:
    """Return `control` once `fields` are applied. By default it follows a new `control_slate`."""
    slate = fields.get("control_slate")
    return desired.control if slate and slate[0] == desired.control else current.control


def _merge_segments(current: Experiment, desired: Experiment) -> dict[str, Any]:
    """Return the desired segments with existing names and values first, so no index changes."""
    segments: dict[str, Any] = {n: None for n in current.segments if n in desired.segments}
    for name, new in desired.segments.items():
        old = current.segments.get(name)
        if isinstance(old, list) and isinstance(new, list):
            new = [*dict.fromkeys([*(value for value in old if value in new), *new])]
        segments[name] = new
    return segments


def _diff_arms(round_: Round, desired: Experiment, known_arms: Mapping[str, Arm]) -> ArmChanges:
    current, retired = round_.experiment.arm_index, set(round_.retired)
    arms = [resolve_arm(arm, known_arms, "arms") for arm in desired.arms]
    restorable = retired.difference(round_.suspended)
    return ArmChanges(
        add=[arm for arm in arms if arm.name not in current],
        retire=[name for name in current if name not in desired.arm_index and name not in retired],
        restore=[name for name in desired.arm_index if name in restorable],
    )


def _list_field_changes(current: Experiment, fields: Mapping[str, Any]) -> Iterator[Change]:
    for name, value in fields.items():
        if name == "segments":
            yield from _list_segment_changes(current.segments, value)
        else:
            yield _build_change(name, getattr(current, name), value)


def _list_segment_changes(
    current: Mapping[str, list[str] | NumericSegment], desired: Mapping[str, Any]
) -> Iterator[Change]:
    for name in {**current, **desired}:
        field, old, new = f"segments.{name}", current.get(name), desired.get(name)
        if isinstance(old, list) and isinstance(new, list) and new[: len(old)] == old:
            yield from (Change(field=field, action="add", new=value) for value in new[len(old) :])
        elif old != new:
            yield _build_change(field, old, new)


def _list_arm_changes(arms: ArmChanges) -> Iterator[Change]:
    yield from (Change(field="arms", action="add", new=arm.name) for arm in arms.add)
    yield from (Change(field="arms", action="restore", new=name) for name in arms.restore)
    yield from (Change(field="arms", action="retire", old=name) for name in arms.retire)


def _build_change(field: str, old: object, new: object) -> Change:
    return Change(
        field=field, action="set", old=to_jsonable_python(old), new=to_jsonable_python(new)
    )


def _describe_difference(old: Any, new: Any, path: str = "") -> str:
    """Describe the first nested value that differs. An item with a name is located by it."""
    old_items, new_items = _index_items(old), _index_items(new)
    if old_items and new_items:
        for key, item in old_items.items():
            if new_items.get(key, item) != item:
                return _describe_difference(item, new_items[key], f"{path}.{key}")
        old, new = list(old_items), list(new_items)
    return f"{path[1:]} from {old!r:.80} to {new!r:.80}".lstrip()


def _index_items(value: Any) -> dict[str, Any]:
    if isinstance(value, list):
        return {item["name"]: item for item in value if isinstance(item, dict)}
    return value if isinstance(value, dict) else {}


def _find_conflict(round_: Round, change: Change, control: str) -> str | None:
    """Return why `change` cannot be applied to `round_` and when it could be, or None.

    `control` is the control arm after all changes.
    """
    name, experiment = change.field.partition(".")[0], round_.experiment
    values = _describe_difference(change.old, change.new)
    if name == "traffic" and not is_traffic_allowed(round_, tuple(change.new)):
        return f"cannot narrow {values} while units hold arms; it can after conclude"
    if name == "control" or (change.action, change.old) == ("retire", control):
        return (
            f"{experiment.control!r} is the control of round {round_.number}, so it stays "
            "active and stays control; after conclude with another arm, next-round changes it"
        )
    if name == "control_slate" and round_.control_policy:
        return f"the control of round {round_.number} is {round_.control!r}, not a fixed list"
    if name == "control_slate" and (
        suspended := [arm for arm in change.new or () if arm in round_.suspended]
    ):
        return f"{suspended[0]!r} is suspended, and apply never restores it; use restore-arm first"
    if name == "plan":
        return (
            f"round {round_.number} was not created with this plan, and apply never starts, "
            "changes or ends a test; use freeze, conclude or next-round"
        )
    if name == "segments" and change.old is not None:
        labels = format_choices(experiment.segment_labels[change.field.partition(".")[2]])
        return f"stored counts need all of its values ({labels}); {_NEW_EXPERIMENT}"
    if name in _MUTABLE_IN_EXPLORE and round_.phase != "explore":
        subject = change.new if change.old is None else change.old
        action = f"change {values}" if change.action == "set" else f"{change.action} {subject!r}"
        steps = "conclude and next-round" if round_.phase == "confirm" else "next-round"
        return f"cannot {action} in the {round_.phase} phase; it can in explore, after {steps}"
    if name not in (*_ALWAYS_MUTABLE, *_MUTABLE_IN_EXPLORE):
        return f"cannot change {values}, because recorded trials depend on it; {_NEW_EXPERIMENT}"
    return None
