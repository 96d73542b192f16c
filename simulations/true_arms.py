"""The true reward distributions of the arms in a block of runs."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from bandit.metric import Goal, get_goal_sign
from bandit.policy.arrays import Floats, Ints

_MAX_VALUES_PER_DRAW = 1_000_000  # bounds the memory of one batch


@dataclass(frozen=True)
class TrueArms:
    """A trial succeeds at its arm's rate. In a valued world a success has a log-normal value."""

    parameters: Floats  # rate, mean value and sigma, shaped (3, arms, runs)
    is_valued: bool
    goal: Goal

    @property
    def sign(self) -> int:
        """1 if a higher mean is better, else -1."""
        return get_goal_sign(self.goal)

    @property
    def rates(self) -> Floats:
        return np.asarray(self.parameters[0])

    @property
    def means(self) -> Floats:
        """The expected reward per trial."""
        return np.asarray(self.parameters[0] * self.parameters[1])

    @property
    def variances(self) -> Floats:
        """The variance of one trial's reward."""
        _, values, sigmas = self.parameters
        return np.asarray(self.means * (values * np.exp(sigmas**2) - self.means))

    @property
    def gaps(self) -> Floats:
        """The expected loss per trial against each run's best arm."""
        scores = self.sign * self.means
        return np.asarray(scores.max(0) - scores)

    def select_arms(self, arms: slice | Ints = slice(None), runs: slice = slice(None)) -> Self:
        """Return the block restricted to `arms` and `runs`."""
        return replace(self, parameters=self.parameters[:, arms, runs])

    def reorder_arms(self, order: Ints) -> Self:
        """Return the block in which arm `k` of run `r` is this block's arm `order[k, r]`."""
        return replace(self, parameters=np.take_along_axis(self.parameters, order[None], 1))

    def reverse_ranks(self) -> Self:
        """Exchange each run's best arm with its worst, the second best with the second worst..."""
        ranking = self.means.argsort(0)
        return self.reorder_arms(np.take_along_axis(ranking[::-1], ranking.argsort(0), 0))

    def scale_rates(self, level: float) -> Self:
        """Return the block with every rate multiplied by `level` and clipped to [0, 1]."""
        rates = np.clip(self.parameters[:1] * level, 0, 1)
        return replace(self, parameters=np.concatenate([rates, self.parameters[1:]]))

    def draw_values(self, successes: Floats, rng: np.random.Generator) -> Floats:
        """Return the totals and the sums of squares of `successes` values, on a new first axis.

        The last two axes of `successes` are arms and runs.
        """
        if not self.is_valued:
            return np.stack([successes, successes])
        means, sigmas = (np.broadcast_to(p, successes.shape).ravel() for p in self.parameters[1:])
        ends = successes.ravel().cumsum()
        sums = np.zeros((2, len(ends)))
        for start in range(0, int(ends[-1]) if len(ends) else 0, _MAX_VALUES_PER_DRAW):
            bounds = ends.clip(start, start + _MAX_VALUES_PER_DRAW)
            cells = np.arange(len(ends)).repeat(np.diff(bounds, prepend=start).astype(np.int64))
            sigma = sigmas[cells]
            values = means[cells] * np.exp(sigma * (rng.standard_normal(len(cells)) - sigma / 2))
            sums += [np.bincount(cells, power, len(ends)) for power in (values, values**2)]
        return sums.reshape(2, *successes.shape)
