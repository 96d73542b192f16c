"""Thompson Sampling among the arms that one request allows."""

import struct

import numpy as np

from bandit.policy.arrays import Floats
from bandit.policy.model import Draw, RandomFloat

_MAX_BATCH_ROWS = 2_048  # of ranks compared at once, which keeps them in the processor's cache


class EligibleDraws:
    """Joint draws of `scores`, shaped (draws, arms), kept as ranks. No eligible set is stored."""

    def __init__(self, scores: Floats, uniform_share: float) -> None:
        self._draw_count, arm_count = scores.shape
        order = np.argsort(-scores).astype(np.min_scalar_type(arm_count))
        ranks = np.empty((arm_count, self._draw_count), order.dtype)
        ranks[order, np.arange(self._draw_count)[:, None]] = np.arange(arm_count)
        self._order = order.data  # [draw, rank] is an arm
        self._ranks = ranks  # [arm, draw] is a rank; 0 is best
        self._uniform_share = uniform_share

    def draw_pairs(self, sets: list[list[int]], random: RandomFloat) -> list[Draw]:
        """Draw an arm and a rival, independently, from each of the non-empty `sets`.

        Given the pair, either arm is equally likely to be served, whatever the audience.
        """
        set_count, width = len(sets), max(map(len, sets))
        if set_count > 1 and set_count * width > _MAX_BATCH_ROWS:
            half = set_count // 2
            return self.draw_pairs(sets[:half], random) + self.draw_pairs(sets[half:], random)
        padded: list[int] = []
        for arms in sets:
            padded += arms if len(arms) == width else arms + arms[:1] * (width - len(arms))
        # struct converts a list several times faster than numpy does.
        buffer = struct.pack(f"{len(padded)}i", *padded)
        table = np.ndarray((set_count, width), np.int32, buffer)
        best_ranks = np.minimum.reduce(self._ranks.take(table.T, 0))
        sizes = [len(set(arms)) for arms in sets]  # a list may repeat an arm

        ranks, order = best_ranks.data, self._order
        share, draw_count = self._uniform_share, self._draw_count
        draws_per_unit = draw_count / (1 - share) if share < 1 else 0.0
        drawn = [
            # A uniform above `share` selects the joint draw; one that rounds up wraps to draw 0.
            order[(draw := int(uniform * draws_per_unit) % draw_count), ranks[index, draw]]
            if (uniform := random() - share) >= 0
            else list(dict.fromkeys(sets[index]))[int(random() * sizes[index])]
            for index in [*range(set_count)] * 2
        ]
        served, rivals = drawn[:set_count], drawn[set_count:]
        wins = np.add.reduce(self._ranks.take(served, 0) == best_ranks, 1, np.uint16).tolist()
        win_probability = (1 - share) / draw_count
        return [
            (arm, rival, win_count * win_probability + share / size, 0)
            for arm, rival, win_count, size in zip(served, rivals, wins, sizes, strict=True)
        ]
