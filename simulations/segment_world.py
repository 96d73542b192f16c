"""A world whose rates depend on the user's segments and on the position in a slate."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from bandit import limits
from bandit.errors import InvalidInput
from bandit.policy.arrays import Floats, Ints
from bandit.segment import FIRST_LABEL_INDEX
from bandit.validation import format_choices
from simulations.true_arms import TrueArms
from simulations.world import World, require_range

MAX_ENTRIES = 100_000  # cells x positions x arms
_MAX_FACTOR = 1e6


@dataclass(frozen=True)
class Effect:
    """Multiplies the named arms' rates by `factors` for users who match every value in `where`."""

    where: Mapping[str, str]
    factors: Mapping[str, float]


@dataclass(frozen=True)
class SegmentWorld:
    """`world` gives the arms' base rates, and any delay, drift, arrivals, values and goal.

    Segments are independent of each other. A slate has one item for each of `position_bias`.
    """

    world: World
    segments: Mapping[str, Mapping[str, float]] = field(default_factory=dict)  # relative shares
    effects: Sequence[Effect] = ()
    position_bias: Sequence[float] = (1.0,)  # the factor on an item's rate at each position
    cascade: bool = False  # whether a user stops at the first success

    def __post_init__(self) -> None:
        world = self.world
        if len(world.sets) > 1:
            raise InvalidInput(f"segments and slates need one set of arms, not {len(world.sets):,}")
        initial_count = int(np.sum(world.get_arrival_steps(len(world.arms)) == 0))
        require_range("the slate size", self.slate_size, 1, min(initial_count, limits.SLATE_SIZE))
        require_range("the position bias", np.array(self.position_bias), 0, 1)
        if (np.diff(self.position_bias) > 0).any():
            raise InvalidInput(f"the position bias must not rise: {list(self.position_bias)}")
        if self.cascade and world.values is not None:
            raise InvalidInput("a cascade world cannot have values")
        require_range("the number of segments", len(self.segments), 0, limits.SEGMENTS)
        for name, shares in self.segments.items():
            require_range(
                f"the number of values of {name!r}", len(shares), 1, limits.SEGMENT_VALUES
            )
            require_range(f"a share of {name!r}", np.array([*shares.values()]), 1e-12, limits.VALUE)
        max_indices = limits.compute_max_indices(len(world.arms))
        require_range("values plus 2 for each segment", sum(self.segment_sizes), 0, max_indices)
        cell_count = math.prod(map(len, self.segments.values()))
        entry_count = cell_count * self.slate_size * len(world.arms)
        require_range("cells x positions x arms", entry_count, 0, MAX_ENTRIES)
        require_range("a rate times its effects", self.rates.max(), 0, 1)

    @property
    def slate_size(self) -> int:
        return len(self.position_bias)

    @property
    def segment_sizes(self) -> tuple[int, ...]:
        """The server's index count for each segment, which includes missing and undeclared."""
        return tuple(len(values) + FIRST_LABEL_INDEX for values in self.segments.values())

    @cached_property
    def cells(self) -> Ints:
        """Every combination of values, as offsets into `segments`, shaped (cells, segments)."""
        shape = tuple(map(len, self.segments.values()))
        return np.indices(shape).reshape(len(shape), math.prod(shape)).T

    @cached_property
    def cell_shares(self) -> Floats:
        shares = np.ones(len(self.cells))
        for values, offsets in zip(self.segments.values(), self.cells.T, strict=True):
            shares *= np.array([*values.values()])[offsets] / sum(values.values())
        return shares

    @cached_property
    def rates(self) -> Floats:
        """The success rates before position bias, shaped (arms, cells)."""
        rates = np.tile(self.world.sets[0][:, None], len(self.cells))
        for effect in self.effects:
            matches = np.ones(len(self.cells), bool)
            for name, value in effect.where.items():
                column = self.cells[:, _find_index(name, [*self.segments], "segment")]
                matches &= column == _find_index(value, [*self.segments[name]], f"value of {name}")
            require_range("a factor", np.array([*effect.factors.values()]), 0, _MAX_FACTOR)
            for arm, factor in effect.factors.items():
                rates[_find_index(arm, self.world.arms, "arm"), matches] *= factor
        return rates

    def build_true_arms(self) -> TrueArms:
        """Return the arms with one column for each (cell, position), in that order."""
        rates = (self.rates[:, :, None] * self.position_bias).reshape(len(self.rates), -1)
        parameters = self.world.parameter_sets[0][:, :, None].repeat(rates.shape[1], 2)
        parameters[0] = rates
        return TrueArms(parameters, self.world.values is not None, self.world.goal)


def _find_index(name: str, names: list[str], kind: str) -> int:
    if name not in names:
        raise InvalidInput(
            f"an effect names {name!r}, which is no {kind} ({format_choices(names)})"
        )
    return names.index(name)
