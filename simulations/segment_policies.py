"""Policies that serve a slate, or one arm, to each request of a `SegmentWorld`."""

from dataclasses import dataclass, field
from random import Random
from typing import Protocol

import numpy as np

from bandit.policy import (
    AllocationTable,
    CohortCounts,
    DrawRequest,
    ModelSettings,
    build_allocation_table,
)
from bandit.policy.arrays import Ints
from bandit.segment import FIRST_LABEL_INDEX
from simulations.history import History
from simulations.segment_world import SegmentWorld
from simulations.world import require_range

_MAX_BETA_DRAWS = 250_000  # in one batch; beyond that, requests share joint draws


class SegmentPolicy(Protocol):
    """Each run gets its own copy of the policy, so it may keep state."""

    def select_arms(
        self, world: SegmentWorld, history: History, cells: Ints, rng: np.random.Generator
    ) -> Ints:
        """Return distinct arms for each of `cells`, shaped (requests, `world.slate_size`).

        `cells` are rows of `world.cells`. `history` has a column for each (cell, position).
        """


@dataclass
class SegmentThompson:
    """The server's model and sampler. Without `personalize` it ignores the segments."""

    uniform_share: float = 0.01
    personalize: bool = True
    table: AllocationTable | None = field(default=None, init=False, repr=False)

    def __post_init__(self) -> None:
        require_range("the uniform share", self.uniform_share, 0, 1)

    def select_arms(
        self, world: SegmentWorld, history: History, cells: Ints, rng: np.random.Generator
    ) -> Ints:
        """Refit the model to `history`, and draw for each of `cells` of `world` using `rng`."""
        segment_count = len(world.segments) if self.personalize else 0
        indices = world.cells[:, :segment_count] + FIRST_LABEL_INDEX
        settings = ModelSettings.from_arm_count(
            len(history.trials),
            uniform_share=self.uniform_share,
            goal=history.goal,
            is_valued=history.is_valued,
            segment_sizes=world.segment_sizes[:segment_count],
            slate_size=world.slate_size,
        )
        counts = _build_counts(history, indices, world.slate_size)
        self.table = build_allocation_table(counts, settings, rng, self.table)
        by_cell: list[DrawRequest] = [(tuple(cell), None) for cell in indices.tolist()]
        random = Random(int(rng.integers(2**63))).random
        slates = self.table.draw_arms([by_cell[cell] for cell in cells.tolist()], random)
        return np.array([draw[0] for slate in slates for draw in slate]).reshape(len(cells), -1)


@dataclass(frozen=True)
class TopTextbook:
    """The top of one draw from each arm's Beta(1 + successes, 1 + failures).

    It pools the counts of all cells and positions, and ignores values.
    """

    uniform_share: float = 0.01

    def __post_init__(self) -> None:
        require_range("the uniform share", self.uniform_share, 0, 1)

    def select_arms(
        self, world: SegmentWorld, history: History, cells: Ints, rng: np.random.Generator
    ) -> Ints:
        """Draw a slate of `world` from the counts in `history` for each of `cells`, using `rng`."""
        successes, trials = history.successes.sum(1), history.trials.sum(1)
        shape = (min(len(cells), _MAX_BETA_DRAWS // len(trials)), len(trials))
        scores = rng.beta(1 + successes, 1 + trials - successes, shape)
        ranking = np.argsort(-scores if history.goal == "higher" else scores)[:, : world.slate_size]
        slates = np.resize(ranking, (len(cells), world.slate_size))
        is_uniform = rng.random(len(cells)) < self.uniform_share
        slates[is_uniform] = UniformSlates().select_arms(world, history, cells[is_uniform], rng)
        return slates


@dataclass(frozen=True)
class UniformSlates:
    """A uniform ordered sample of the arms."""

    def select_arms(
        self, world: SegmentWorld, history: History, cells: Ints, rng: np.random.Generator
    ) -> Ints:
        """Draw a slate of `world` from the arms of `history` for each of `cells`, using `rng`."""
        slates = np.empty((len(cells), world.slate_size), np.int64)
        for position in range(world.slate_size):
            # Draw a rank among the unused arms, then step over each used arm.
            arms = rng.integers(len(history.trials) - position, size=len(cells))
            for used in np.sort(slates[:, :position]).T:
                arms += arms >= used
            slates[:, position] = arms
        return slates


def _build_counts(history: History, segment_indices: Ints, slate_size: int) -> CohortCounts:
    statistics = history.get_cohort_statistics()
    cohort, arm, stratum = np.nonzero(statistics[0])
    trials, successes, *values = statistics[:, cohort, arm, stratum]
    totals, squares = values or (successes, successes)
    cell, position = np.divmod(stratum, slate_size)
    return CohortCounts.from_columns(
        arm,
        trials,
        successes,
        cohort=cohort,
        position=position,
        segments=segment_indices[cell],
        totals=totals,
        squares=squares,
    )
