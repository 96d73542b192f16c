"""Serves arms and slates from the log-linear model."""

from collections.abc import Sequence

import numpy as np

from bandit.features import Cell
from bandit.policy.frequent_sets import FrequentSets
from bandit.policy.model import JOINT_DRAW_COUNT, Draw, DrawRequest, RandomFloat
from bandit.policy.segment_model import SegmentPosterior
from bandit.policy.slate import SlateDraws, pack_scores, rank_scores

# The busiest cells are ranked when the sampler is built, until this many scores have been summed.
# Any other cell is ranked on first use.
_PRECOMPUTED_SCORES = 200_000_000
_SORT_COST = 8  # of sorting a score, relative to summing one
_BLOCK_SCORES = 200_000  # summed at once, which keeps them in the processor's cache
_MAX_CACHED_CELLS = 50_000


class SegmentSampler:
    """Each request gets the top of one joint draw from `posterior`, so propensities are exact.

    As in the pooled model, a frequent eligible list has an id, and any other gets a rival at each
    position. The frequent lists carry over from `previous`.
    """

    def __init__(self, posterior: SegmentPosterior, previous: SegmentSampler | None) -> None:
        self._settings, self._layout = posterior.settings, posterior.layout
        active = np.flatnonzero(self._settings.active)
        self._arms: list[int] = active.tolist()
        self._offsets = {arm: offset for offset, arm in enumerate(self._arms)}
        self._scores = pack_scores(
            posterior.compute_serving_scores(active), len(self._layout.terms)
        )
        self._frequent_sets: FrequentSets = FrequentSets(
            self._arms, previous._frequent_sets if previous else None
        )
        self._cells: dict[Cell, tuple[SlateDraws, int]] = {}
        self._restricted_cells: dict[tuple[Cell, int], SlateDraws] = {}
        self._rank_busiest_cells(posterior)

    def draw_arms(self, requests: list[DrawRequest], random: RandomFloat) -> list[Sequence[Draw]]:
        """Return a draw per position for each of `requests`; none if no arm is eligible."""
        slates: list[Sequence[Draw]] = []
        for cell, eligible in requests:
            set_id = 0 if eligible is None else self._frequent_sets.record_list(eligible)
            if set_id == 0:
                draws, cell_index = self._cells.get(cell) or self._rank_new_cell(cell)
                slates.append(draws.draw_slate(cell_index, random))
            else:
                slates.append(self._draw_among(cell, eligible, set_id, random) if eligible else ())
        return slates

    def _draw_among(
        self, cell: Cell, eligible: list[int], set_id: int | None, random: RandomFloat
    ) -> list[Draw]:
        if set_id is None:
            draws = self._rank_cell(cell, eligible)
            pairs = zip(draws.draw_slate(0, random), draws.draw_slate(0, random), strict=True)
            return [(arm, rival[0], propensity, 0) for (arm, _, propensity, _), rival in pairs]
        if (cached := self._restricted_cells.get((cell, set_id))) is None:
            cached = self._rank_cell(cell, eligible, set_id)
            if len(self._restricted_cells) < _MAX_CACHED_CELLS:
                self._restricted_cells[cell, set_id] = cached
        return cached.draw_slate(0, random)

    def _rank_new_cell(self, cell: Cell) -> tuple[SlateDraws, int]:
        entry = self._rank_cell(cell, None), 0
        if len(self._cells) < _MAX_CACHED_CELLS:
            self._cells[cell] = entry
        return entry

    def _rank_cell(self, cell: Cell, eligible: list[int] | None, set_id: int = 0) -> SlateDraws:
        features = self._layout.encode_cell(cell)
        candidates: Sequence[int] = range(len(self._arms))
        if eligible is None:
            scores = self._scores.take(features, 0)
        else:
            candidates = [self._offsets[arm] for arm in dict.fromkeys(eligible)]
            scores = self._scores[np.array(features)[:, None], candidates]
        summed = np.add.reduce(scores, 0, np.int32, keepdims=True)
        ranking = rank_scores(summed, self._settings.slate_size, len(self._arms))
        return SlateDraws(ranking, self._arms, candidates, self._settings.uniform_share, set_id)

    def _rank_busiest_cells(self, posterior: SegmentPosterior) -> None:
        arm_count, slate_size = len(self._arms), self._settings.slate_size
        cell_scores = arm_count * JOINT_DRAW_COUNT
        cell_cost = cell_scores * (len(self._layout.terms) + _SORT_COST * (slate_size > 1))
        cell_count = min(_PRECOMPUTED_SCORES // cell_cost, _MAX_CACHED_CELLS)
        cells = posterior.counts.cells[np.argsort(-posterior.cell_trials)[:cell_count]]
        features = self._layout.encode_cells(cells)
        block_size = max(_BLOCK_SCORES // cell_scores, 1)
        for start in range(0, len(cells), block_size):
            block = slice(start, start + block_size)
            scores = self._scores[features[block, 0]]
            for column in features[block, 1:].T:
                scores += self._scores[column]
            ranking = rank_scores(scores, slate_size, arm_count)
            draws = SlateDraws(ranking, self._arms, range(arm_count), self._settings.uniform_share)
            for index, cell in enumerate(cells[block].tolist()):
                self._cells[tuple(cell)] = draws, index
