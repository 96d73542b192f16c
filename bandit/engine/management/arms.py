"""The steps that add, retire, restore and suspend arms, as pure functions of a record."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Self

from pydantic import Field, model_validator

from bandit import limits
from bandit.engine.management.transitions import append_step, replace_fields, require_phase
from bandit.errors import Conflict, InvalidInput, NotFound
from bandit.experiment import Arm, ArmOrName
from bandit.record import Record, Round
from bandit.validation import Label, Model, format_choices, require_distinct

_MAX_NAMES_IN_HISTORY = 100  # of each list in one step


class ArmChanges(Model):
    """Arms to add, retire and restore in one atomic step."""

    add: list[ArmOrName] = Field([], max_length=limits.ARMS)
    retire: list[Label] = Field([], max_length=limits.ARMS)
    restore: list[Label] = Field([], max_length=limits.ARMS)

    @model_validator(mode="after")
    def _validate_names(self) -> Self:
        added = [arm.name for arm in self.add]
        require_distinct(added, "add")
        for name in set(self.retire).intersection([*added, *self.restore]):
            raise InvalidInput(f"{name!r} is also in add or restore", field="retire")
        return self


def resolve_arm(arm: Arm, known_arms: Mapping[str, Arm], field: str) -> Arm:
    """Return the arm of `known_arms` that has `arm`'s name, or else `arm`.

    Arms are immutable, so another payload or prior raises `Conflict` for `field`.
    """
    known = known_arms.get(arm.name, arm)
    for name in sorted(arm.model_fields_set):
        if (value := getattr(arm, name)) != getattr(known, name) and (name, value) != (
            "prior",
            None,
        ):
            raise Conflict(
                f"the arm {arm.name!r} exists with another {name}; arms are immutable, so use a "
                "new name",
                code="arm_exists",
                field=field,
            )
    return known


def change_arms(
    record: Record, changes: ArmChanges, known_arms: Mapping[str, Arm], now: datetime
) -> Record:
    """Apply `changes` to `record` at `now`. `known_arms` has the added names that already exist."""
    require_phase(record, "add, retire or restore an arm of", "explore")
    round_, experiment = record.round, record.round.experiment
    resolved = [resolve_arm(arm, known_arms, "name") for arm in changes.add]
    if added := [arm for arm in resolved if arm.name not in experiment.arm_index]:
        experiment = replace_fields(experiment, arms=[*experiment.arms, *added])
    for name in (*changes.retire, *changes.restore):
        _require_known_arm(name, experiment.arm_index)

    inactive = set(round_.retired)
    retired = [name for name in dict.fromkeys(changes.retire) if name not in inactive]
    restored = dict.fromkeys(name for name in changes.restore if name in inactive)
    names = {"add": [arm.name for arm in added], "retire": retired, "restore": list(restored)}
    if not any(names.values()):
        return record
    step, detail = _describe_changes(names)
    record = append_step(
        record,
        step,
        now,
        detail,
        experiment=experiment,
        retired=[name for name in round_.retired if name not in restored] + retired,
        suspended=[name for name in round_.suspended if name not in restored],
        unsuspended=round_.unsuspended + [name for name in round_.suspended if name in restored],
        arm_added_at=round_.arm_added_at | dict.fromkeys(names["add"], now),
        arm_changes=round_.arm_changes + 1,
    )
    _require_active_control(record.round)
    return record


def suspend_arm(record: Record, arm: str, reason: str, now: datetime) -> Record:
    """Retire `arm` for `reason` at `now`, so that only an explicit restore serves it again."""
    require_phase(record, "suspend an arm of", "explore")
    round_ = record.round
    _require_known_arm(arm, round_.experiment.arm_index)
    if arm in round_.suspended:
        return record
    record = append_step(
        record,
        "suspend_arm",
        now,
        {"arm": arm, "reason": reason},
        retired=list(dict.fromkeys([*round_.retired, arm])),
        suspended=[*round_.suspended, arm],
        arm_changes=round_.arm_changes + 1,
    )
    _require_active_control(record.round)
    return record


def _require_known_arm(name: str, arm_index: Mapping[str, int]) -> None:
    if name not in arm_index:
        message = f"no arm is named {name!r:.200} ({format_choices(arm_index)})"
        raise NotFound(message, code="arm_not_found")


def _require_active_control(round_: Round) -> None:
    experiment = round_.experiment
    active_count = len(experiment.arms) - len(round_.retired)
    if experiment.slate_size > max(active_count, 1):
        raise InvalidInput(
            f"slate_size: {experiment.slate_size} is above the {active_count} arms that would "
            "stay active",
            field="slate_size",
        )
    for name in round_.control_arms:
        if name in round_.retired:
            role = (
                "control"
                if name == experiment.control or round_.control_policy
                else "control_slate"
            )
            message = f"{role} stays active, so {name!r} cannot be retired"
            raise Conflict(message, code="control_stays_active", field="active")


def _describe_changes(names: Mapping[str, list[str]]) -> tuple[str, dict[str, Any]]:
    """Return the history's step name and detail for the arm `names` of each action."""
    match [(action, name) for action in names for name in names[action]]:
        case [(action, name)]:
            return f"{action}_arm", {"arm": name}
    detail: dict[str, Any] = {}
    for action, listed in names.items():
        detail[action] = listed[:_MAX_NAMES_IN_HISTORY]
        if len(listed) > _MAX_NAMES_IN_HISTORY:
            detail[f"{action}_count"] = len(listed)
    return "change_arms", detail
