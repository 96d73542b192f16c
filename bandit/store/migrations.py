"""Upgrades records of format 1 to format 2.

Units, trials, counts and stream entries are valid in both formats, so only the record changes.
It is upgraded in memory when read. The next compare-and-set stores it, in one atomic script.
"""

from hashlib import sha256
from typing import Any

import orjson

from bandit.experiment import HOUR, Arm, Experiment, Prior
from bandit.metric import get_primary_name
from bandit.record import FORMAT, RECORDED_PHASES, Record, Round, Step, get_control_arms

# Values that give an experiment of format 1 the behaviour it was created with.
_PRESERVING_VALUES = {"sticky_seconds": None, "on_harm": "alert"}
_ADDED_PLAN_FIELDS = {"correction": True}
_ADDED_FIELDS: dict[str, Any] = {
    **dict.fromkeys(("slate_size", "control_slate", "personalize_by", "holdout_share"), True),
    **dict.fromkeys(("sticky_seconds", "on_harm", "warm_start"), True),
    "metrics": {"__all__": {"cap", "percentile"}},
    "plan": _ADDED_PLAN_FIELDS,
    "auto_freeze": {"plan": _ADDED_PLAN_FIELDS},
}


def upgrade_record(document: dict[str, Any]) -> Record:
    """Convert `document`, a record of format 1. Its past rounds and history are unsaved."""
    history = [Step.model_validate(step) for step in document["history"]]
    rounds = [_upgrade_round(round_, history) for round_ in document["rounds"]]
    unswept = {
        round_.number: phases
        for round_ in rounds[:-1]
        if (phases := [phase for phase in RECORDED_PHASES if phase not in round_.swept])
    }
    return Record(
        created_format=1,
        incarnation=document["incarnation"],
        secret=document["secret"],
        fingerprint=document["fingerprint"],
        created_at=history[0].at,
        first_control=get_control_arms(rounds[0].experiment),
        round=rounds[-1],
        unswept=unswept,
        event_round=rounds[-1].number,
        step_count=len(history),
        unsaved_rounds=rounds[:-1],
        unsaved_steps=history,
    )


def _upgrade_round(document: dict[str, Any], history: list[Step]) -> Round:
    steps = [step for step in history if step.round == document["number"]]
    pauses, paused_at, is_frozen = [], None, False
    for step in steps:
        if step.step == "freeze":
            paused_at, is_frozen = paused_at and step.at, True
        elif step.step == "pause":
            paused_at = step.at
        elif step.step in ("resume", "conclude") and paused_at:
            pauses += [(paused_at, step.at)] if is_frozen else []
            paused_at = None
    added = {
        "experiment": document["experiment"] | _PRESERVING_VALUES,
        "format": 1 if document["plan"] else FORMAT,
        "traffic_by_cluster": False,
        "challengers": steps[0].detail.get("arms", []),
        "arm_added_at": {step.detail["arm"]: step.at for step in steps if step.step == "add_arm"},
        "pauses": pauses,
        "note": steps[-1].detail.get("note"),
    }
    return Round.model_validate(document | added)


def apply_format_1_defaults(experiment: Experiment) -> Experiment:
    """Return `experiment` with the defaults of format 1 in the fields that its author omitted."""
    defaults: dict[str, Any] = {"lateness_seconds": 6 * HOUR, **_PRESERVING_VALUES}
    if experiment.plan and experiment.sticky:
        defaults["optimize"] = get_primary_name(experiment.metrics, "binary")
    update = {key: defaults[key] for key in defaults.keys() - experiment.model_fields_set}
    if (rule := experiment.auto_freeze) and "after_seconds" not in rule.model_fields_set:
        update["auto_freeze"] = rule.model_copy(update={"after_seconds": 0.0})
    return experiment.model_copy(update=update)


def matches_format_1_fingerprint(experiment: Experiment, fingerprint: str) -> bool:
    """Return whether `experiment` is the definition to which format 1 gave `fingerprint`."""
    arms = [Arm(**vars(arm) | {"prior": arm.prior or Prior()}) for arm in experiment.arms]
    experiment = apply_format_1_defaults(experiment).model_copy(update={"arms": arms})
    document = experiment.model_dump(exclude=_ADDED_FIELDS)
    if sha256(orjson.dumps(document, option=orjson.OPT_SORT_KEYS)).hexdigest() != fingerprint:
        return False
    # The fingerprint does not cover the added fields, so they must have their upgraded values.
    upgraded = Experiment.model_validate(document | _PRESERVING_VALUES)
    return upgraded.model_dump() == experiment.model_dump()
