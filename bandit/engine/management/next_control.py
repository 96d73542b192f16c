"""Turns the concluded variant of a round into the control of the next."""

from typing import NamedTuple

from bandit.assignment.variants import Variants
from bandit.experiment import POLICY, Arm
from bandit.frozen_policy import PolicyVariant
from bandit.record import Round
from bandit.segment import MISSING_INDEX


class NextControl(NamedTuple):
    arms: list[Arm]  # the next round's first arms, led by those shown to a request without segments
    policy: PolicyVariant | None  # with indices into `arms`; None unless it is personalised


def resolve_next_control(round_: Round) -> NextControl:
    """Return the control of the round after the concluded `round_`."""
    experiment, variants, name = round_.experiment, Variants(round_), round_.concluded_arm or ""
    cell = (MISSING_INDEX,) * len(experiment.personalize_by)
    indices = variants.select_arms(variants.indices[name], cell, None)
    policy = next((each for each in round_.policies if each.name == name and cell), None)
    if policy:
        shown = map(variants.indices.__getitem__, policy.description.arm_shares)
        indices = list(dict.fromkeys([*indices, *shown, *policy.frozen.list_shown_arms()]))
        policy = PolicyVariant(
            name=f"{POLICY}-{round_.number}" if name == POLICY else name,
            frozen=policy.frozen.reindex_arms({old: new for new, old in enumerate(indices)}),
            description=policy.description,
        )
    return NextControl([experiment.arms[index] for index in indices], policy)
