"""Ranks the arms in each joint draw. A slate is the top of one draw; one arm is a slate of 1."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from bandit.policy.arrays import Floats, Ints
from bandit.policy.counts import NO_RIVAL
from bandit.policy.model import JOINT_DRAW_COUNT, Draw, RandomFloat

type PackedScores = NDArray[np.int32]


def pack_scores(scores: Floats, term_count: int) -> PackedScores:
    """Convert `scores`, shaped (features, arms, draws), to integers that also identify the arm.

    Feature 0 holds the arm's offset in its low bits. A sum of that feature and `term_count - 1`
    others fits in 32 bits, so `max` and `sort` rank arms without the slower `argmax` and `argsort`.
    """
    offset_bits = scores.shape[1].bit_length()
    centered = scores - scores.mean(1, keepdims=True)
    bound = np.sort(np.abs(centered).max((1, 2)))[-term_count:].sum()
    centered *= 2 ** (30 - offset_bits) / max(bound, 1e-9)
    packed = centered.astype(np.int32, order="C") << offset_bits
    packed[0] += np.arange(scores.shape[1], dtype=np.int32)[:, None]
    return np.asarray(packed)


def rank_scores(scores: PackedScores, slate_size: int, arm_count: int) -> PackedScores:
    """Return the offsets of the top `slate_size` of `scores`, which is (cells, candidates, draws).

    The result is shaped (cells, positions, draws). `arm_count` arms were packed.
    """
    if slate_size == 1:
        top = np.maximum.reduce(scores, 1, keepdims=True)
    else:
        by_draw = scores.swapaxes(1, 2).copy()
        by_draw.sort()
        top = by_draw[:, :, : -slate_size - 1 : -1].swapaxes(1, 2)
    return np.asarray(top & ((1 << arm_count.bit_length()) - 1))


class SlateDraws:
    """The slates of some cells: `ranking` holds offsets into `arms`, as (cells, positions, draws).

    With probability `uniform_share` a slate is a uniform ordered sample of the offsets in
    `candidates`. Each draw is labelled with `set_id`.
    """

    def __init__(
        self,
        ranking: PackedScores,
        arms: list[int],
        candidates: Sequence[int],
        uniform_share: float,
        set_id: int = 0,
    ) -> None:
        cell_count, position_count, _ = ranking.shape
        self._arms, self._candidates, self._set_id = arms, candidates, set_id
        self._positions, self._uniform_share = range(position_count), uniform_share
        self._uniform_propensity = uniform_share / len(candidates)
        self._draw_propensity = (1 - uniform_share) / JOINT_DRAW_COUNT
        size = cell_count * position_count * len(arms)
        keys: Ints = ranking + np.arange(0, size, len(arms)).reshape(cell_count, position_count, 1)
        wins = np.bincount(keys.ravel(), minlength=size).astype(np.uint16)
        # Indexing a memoryview is several times faster than indexing an array.
        self._wins = wins.reshape(cell_count, position_count, -1).data
        self._ranking = ranking.astype(np.uint16).data

    def draw_slate(self, cell_index: int, random: RandomFloat) -> list[Draw]:
        """Return a draw for each position in the cell at `cell_index`, using `random`."""
        uniform = self._draw_uniform_offsets(random) if random() < self._uniform_share else None
        draw_index, slate = int(random() * JOINT_DRAW_COUNT), []
        for position in self._positions:
            offset = (
                uniform[position] if uniform else self._ranking[cell_index, position, draw_index]
            )
            propensity = self._wins[cell_index, position, offset] * self._draw_propensity
            propensity += self._uniform_propensity
            slate.append((self._arms[offset], NO_RIVAL, propensity, self._set_id))
        return slate

    def _draw_uniform_offsets(self, random: RandomFloat) -> list[int]:
        remaining = list(self._candidates)
        return [remaining.pop(int(random() * len(remaining))) for _ in self._positions]
