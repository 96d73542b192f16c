"""Logged decisions, in the form that replay reads."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from bandit.errors import InvalidInput
from bandit.metric import Goal
from bandit.policy.arrays import Bools, Floats, Ints
from bandit.validation import format_choices

POSITION = "position"  # the attribute that holds an item's position in its slate
MISSING_LABEL = "(missing)"


@dataclass(frozen=True)
class Attribute:
    """A segment or the position: each decision has an index into `labels`."""

    labels: Sequence[str]
    indices: Ints


@dataclass(frozen=True)
class Decisions:
    """A log, as parallel arrays with one entry for each decision, or for each item of a slate."""

    arms: Sequence[str]
    arm: Ints  # indexes `arms`
    propensity: Floats
    reward: Floats
    target: Floats | None = None  # a candidate policy's probability of the logged arm
    # Each (decision, arm) of an eligible set. A decision that is absent allowed every arm.
    eligible: tuple[Ints, Ints] | None = None
    notes: Sequence[str] = ()
    unit: Ints | None = None  # numbered from 0; None if the decisions are independent
    attributes: Mapping[str, Attribute] = field(default_factory=dict)
    goal: Goal = "higher"

    def get_attribute(self, name: str) -> Attribute:
        """Return the attribute `name`, or raise InvalidInput."""
        if name not in self.attributes:
            raise InvalidInput(f"the log has no {name!r} ({format_choices(self.attributes)})")
        return self.attributes[name]

    def get_arm_index(self, name: str) -> int:
        """Return the index of the arm `name`, or raise InvalidInput."""
        if name not in self.arms:
            raise InvalidInput(f"the log has no arm named {name!r} ({format_choices(self.arms)})")
        return self.arms.index(name)

    def sum_eligible_weights(self, arm_weights: Floats) -> Floats:
        """Return, for each decision, the sum of `arm_weights` over the arms that it allowed."""
        totals = np.full(len(self.arm), arm_weights.sum())
        if self.eligible is not None:
            decision, arm = self.eligible
            totals[decision] = np.bincount(decision, arm_weights[arm])[decision]
        return totals

    def check_eligible(self, arms: Ints) -> Bools:
        """Return whether each decision allowed its entry of `arms`."""
        is_allowed = np.ones(len(self.arm), bool)
        if self.eligible is not None:
            decision, arm = self.eligible
            is_allowed[decision] = False
            is_allowed[decision[arm == arms[decision]]] = True
        return is_allowed

    def select_rows(self, rows: Ints) -> Self:
        """Return the decisions at the ascending indices `rows`, without attributes."""
        eligible = None
        if self.eligible is not None:
            decision, arm = self.eligible
            is_selected = np.isin(decision, rows)
            eligible = rows.searchsorted(decision[is_selected]), arm[is_selected]
        return replace(
            self,
            arm=self.arm[rows],
            propensity=self.propensity[rows],
            reward=self.reward[rows],
            target=None if self.target is None else self.target[rows],
            eligible=eligible,
            unit=None if self.unit is None else np.unique(self.unit[rows], return_inverse=True)[1],
            attributes={},
        )


def group_rows(indices: Ints, group_count: int) -> list[Ints]:
    """Return the ascending rows at which `indices` has each value below `group_count`."""
    order = indices.astype(np.min_scalar_type(group_count)).argsort(kind="stable")
    return np.split(order, np.bincount(indices, minlength=group_count).cumsum()[:-1])
