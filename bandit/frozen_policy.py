"""A fixed mapping from a cell to its best arm or slate, small enough to store with a plan."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from bandit.features import ANY_SEGMENT_INDEX, Cell, FeatureLayout
from bandit.segment import OTHER_INDEX
from bandit.validation import Model

_MAX_CACHED_RANKS = 200_000  # cells times arms
_MAX_ENUMERATED_RANKS = 5_000_000


class FrozenPolicy(Model):
    """An arm's score in a cell is the sum of one row of `scores` for each term."""

    arms: list[int] = Field(description="The indices of the arms that were active at the freeze.")
    slate_size: int
    segment_sizes: list[int] = Field(description="The index count of each personalised segment.")
    terms: list[list[int]] = Field(description="The segments of each term. The first has none.")
    scores: list[list[int]] = Field(
        description="For each term, a row for each combination of its segments' indices, with a "
        "column for each of `arms`. An index that was added later has the row of (other)."
    )

    def get_best_arms(self, cell: Cell, eligible: Sequence[int] | None = None) -> list[int]:
        """Return the indices of the best `slate_size` arms of `cell` in order.

        With `eligible`, only those arms are ranked, so the list may be shorter or empty.
        """
        ranking = self._rank_arms(cell)
        if eligible is None:
            return ranking[: self.slate_size]
        allowed = set(eligible)
        return [arm for arm in ranking if arm in allowed][: self.slate_size]

    def rank_cells(self, cells: NDArray[np.int64]) -> NDArray[np.int64]:
        """Return `get_best_arms` for each row of `cells`, shaped (cells, positions)."""
        is_new = (cells >= self.segment_sizes) & (cells != ANY_SEGMENT_INDEX)
        cells = np.where(is_new, OTHER_INDEX, cells)
        totals = sum(self._scores[column] for column in self._layout.encode_cells(cells).T)
        return np.array(self.arms)[np.argsort(-totals, kind="stable")[:, : self.slate_size]]

    def list_shown_arms(self) -> list[int]:
        """Return the arms that are shown in some cell, or all if the cells are too many to list."""
        if math.prod(self.cell_shape) * len(self.arms) > _MAX_ENUMERATED_RANKS:
            return self.arms
        cells = np.argwhere(np.ones(self.cell_shape, bool))
        return [*map(int, np.unique(self.rank_cells(cells)))]

    def reindex_arms(self, new_indices: Mapping[int, int]) -> FrozenPolicy:
        """Return this policy over the arms that are keys of `new_indices`, under its values."""
        columns = [column for column, arm in enumerate(self.arms) if arm in new_indices]
        arms = [new_indices[self.arms[column]] for column in columns]
        scores = self._scores[:-1, columns].tolist()
        return FrozenPolicy(**self.model_dump() | {"arms": arms, "scores": scores})

    @cached_property
    def used_segments(self) -> list[int]:
        """The indices into `personalize_by` of the segments that the ranking depends on."""
        return sorted({segment for term in self.terms for segment in term})

    @cached_property
    def cell_shape(self) -> list[int]:
        """`segment_sizes`, with 1 for each segment that is not used."""
        sizes = enumerate(self.segment_sizes)
        return [size if segment in self.used_segments else 1 for segment, size in sizes]

    @cached_property
    def _layout(self) -> FeatureLayout:
        return FeatureLayout(tuple(self.segment_sizes), tuple(map(tuple, self.terms)))

    @cached_property
    def _scores(self) -> NDArray[np.int64]:
        """`scores`, then a row for the null feature."""
        return np.array([*self.scores, [0] * len(self.arms)])

    @cached_property
    def _rank_arms(self) -> Callable[[Cell], list[int]]:
        layout, scores, arms = self._layout, self._scores, self.arms

        @lru_cache(_MAX_CACHED_RANKS // len(arms))
        def rank_arms(cell: Cell) -> list[int]:
            indices = zip(cell, layout.segment_sizes, strict=True)
            cell = tuple(index if index < size else OTHER_INDEX for index, size in indices)
            totals = np.add.reduce(scores.take(layout.encode_cell(cell), 0))
            return [arms[offset] for offset in (-totals).argsort(kind="stable").tolist()]

        return rank_arms


class PolicyEntry(Model):
    """The arms of one combination of segment values, in order. Null is a missing value."""

    segments: dict[str, str | None]
    arms: list[str]


class PolicyDescription(Model):
    """A frozen policy by name, for people to read. Serving uses the `FrozenPolicy`."""

    segments: list[str] = Field(description="Those of personalize_by that the policy reads.")
    mapping: list[PolicyEntry] = Field(description="The busiest first. It may be incomplete.")
    cell_count: int = Field(description="The length of the complete mapping.")
    arm_shares: dict[str, float] = Field(description="At position 0, in the traffic it learned on.")


class PolicyVariant(Model):
    """A frozen policy that a round can serve under `name`."""

    name: str
    frozen: FrozenPolicy
    description: PolicyDescription
