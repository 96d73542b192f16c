"""The primitives from which every lifecycle step builds the next record."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any

from bandit.errors import Conflict, PreconditionFailed
from bandit.experiment import Experiment
from bandit.messages import Phase
from bandit.record import Record, Step
from bandit.validation import parse

_ALLOWED_STEPS: dict[Phase, str] = {
    "explore": "add, retire or restore arms, pause, resume, freeze, conclude",
    "confirm": "report, export, pause, resume, conclude",
    "concluded": "conclude with another arm, next-round, delete",
}


def require_phase(record: Record, action: str, *phases: Phase) -> None:
    """Raise `Conflict`, naming `action`, unless `record` is in one of `phases`."""
    if (phase := record.round.phase) not in phases:
        raise Conflict(
            f"cannot {action} {record.name!r} in the {phase} phase; "
            f"allowed now: {_ALLOWED_STEPS[phase]}",
            code="wrong_phase",
        )


def format_etag(record: Record) -> str:
    """Return the entity tag of `record`. Every step changes it, and traffic does not."""
    return f'"{record.incarnation}-{record.step_count}"'


def require_etag(record: Record | None, if_match: str | None) -> None:
    """Raise `PreconditionFailed` unless `record` satisfies the If-Match header `if_match`."""
    if if_match is None:
        return
    if record is None:
        raise PreconditionFailed(f"If-Match is {if_match:.100}, but the experiment does not exist")
    etag = format_etag(record)
    # A compressing proxy marks the tag as weak.
    if not {"*", etag} & {tag.strip().removeprefix("W/") for tag in if_match.split(",")}:
        raise PreconditionFailed(
            f"{record.name!r} has changed: If-Match is {if_match:.100}, but its ETag is {etag}"
        )


def append_step(
    record: Record, step: str, now: datetime, detail: Mapping[str, Any], **round_fields: Any
) -> Record:
    """Return `record` with `round_fields` set, and `step` with its `detail` in the history."""
    entry = Step(at=now, round=record.round.number, step=step, detail=dict(detail))
    update = {
        "round": record.round.model_copy(update=round_fields),
        "step_count": record.step_count + 1,
        "unsaved_steps": [*record.unsaved_steps, entry],
    }
    return record.model_copy(update=update)


def replace_fields(experiment: Experiment, **fields: Any) -> Experiment:
    """Return a validated copy of `experiment` with `fields` replaced."""
    current = {name: getattr(experiment, name) for name in Experiment.model_fields}
    return parse(Experiment, current | fields)
