"""Variants: what a rule or a test can assign. Each is an arm, control's slate or a policy.

A variant's index is its arm's index. Policies are numbered after the arms.
"""

from collections.abc import Callable, Sequence
from typing import Any

from bandit.features import Cell
from bandit.record import Round

type Policy = Callable[[Cell, Sequence[int] | None], Sequence[int]]


class Variants:
    """The arms and variants of `round_`."""

    def __init__(self, round_: Round) -> None:
        experiment, retired = round_.experiment, set(round_.retired)
        self.slate_size = experiment.slate_size
        self.arms: list[tuple[str, Any]] = [(arm.name, arm.payload) for arm in experiment.arms]
        self.active = {name: n for name, n in experiment.arm_index.items() if name not in retired}
        self.indices = dict(experiment.arm_index)
        self._policies: dict[int, Policy] = {}
        for index, policy in enumerate(round_.policies, len(self.arms)):
            self.indices[policy.name], self._policies[index] = index, policy.frozen.get_best_arms
        self.names = list(self.indices)
        self.control = self.indices[round_.control]
        self.control_arm = self.indices[experiment.control]
        tested = round_.plan.weights if round_.plan else ()
        # Whether every tested variant is the one arm of the same index.
        self.are_arms = self.slate_size == 1 and all(each in self.active for each in tested)
        self.active_arms = dict.fromkeys(self.active.values())
        self._control_arms = [
            self.indices[name] for name in experiment.control_slate or [experiment.control]
        ]

    def index_eligible(self, names: Sequence[str]) -> list[int]:
        """Return the indices of the active arms in `names`."""
        active = self.active
        try:
            return [*map(active.__getitem__, names)]
        except KeyError:
            return [active[name] for name in names if name in active]

    def get_arms(self, variant: int, cell: Cell, eligible: Sequence[int] | None) -> Sequence[int]:
        """Return the arms that `variant` names for `cell`. Only a policy adapts to `eligible`."""
        if policy := self._policies.get(variant):
            return policy(cell, eligible)
        return self._control_arms if variant == self.control else [variant]

    def select_arms(self, variant: int, cell: Cell, eligible: Sequence[int] | None) -> list[int]:
        """Return a full slate within `eligible`: `variant`'s arms, then control's, then any."""
        allowed = self.active_arms if eligible is None else dict.fromkeys(eligible)
        preferred = [
            arm for each in (variant, self.control) for arm in self.get_arms(each, cell, eligible)
        ]
        selected = [arm for arm in dict.fromkeys(preferred) if arm in allowed]
        if len(selected) < self.slate_size:
            selected = list(dict.fromkeys([*selected, *allowed]))
        return selected[: self.slate_size]
