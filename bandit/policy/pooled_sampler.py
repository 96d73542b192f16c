"""Serves one arm per request from the pooled model."""

from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bandit.policy.arrays import Floats, Ints
from bandit.policy.beta_model import BetaPosterior
from bandit.policy.counts import NO_RIVAL
from bandit.policy.eligible import EligibleDraws
from bandit.policy.frequent_sets import FrequentSets
from bandit.policy.model import Draw, DrawRequest, RandomFloat, mix_uniform_share


class WeightedChoice:
    """Draws from `arms` with fixed `weights`, and labels each draw with `set_id`."""

    def __init__(self, arms: Ints, weights: Floats, set_id: int = 0) -> None:
        self._upper_bounds: list[float] = weights.cumsum()[:-1].tolist()
        self._draws = [
            (arm, NO_RIVAL, weight, set_id)
            for arm, weight in zip(arms.tolist(), weights.tolist(), strict=True)
        ]

    def draw_arm(self, random: RandomFloat) -> Draw:
        """Return one draw, using one value of `random`."""
        return self._draws[bisect_right(self._upper_bounds, random())]


class PooledSampler:
    """A list of all active arms equals no list, and a frequent list is a cohort of its own.

    Any other list gets a rival, so that its trial is counted in a pair cohort.
    """

    def __init__(
        self, posterior: BetaPosterior, rng: np.random.Generator, previous: PooledSampler | None
    ) -> None:
        self._posterior, self._rng = posterior, rng
        self._uniform_share = posterior.settings.uniform_share
        active = np.flatnonzero(posterior.settings.active)
        self._frequent_sets: FrequentSets = FrequentSets(
            active.tolist(), previous._frequent_sets if previous else None
        )
        self._choices = {
            set_id: self._build_choice(arms, set_id)
            for arms, set_id in self._frequent_sets.ids.items()
        }
        if self._frequent_sets.has_infrequent_sets and previous and previous._has_drawn_pairs:
            _ = self._eligible_draws  # built here, off the event loop
        self._has_drawn_pairs: bool = False

    def draw_arms(self, requests: list[DrawRequest], random: RandomFloat) -> list[Sequence[Draw]]:
        """Return one draw for each of `requests`, or none if its eligible list is empty."""
        draws: list[Sequence[Draw]] = []
        pair_indices, pair_sets = [], []
        for _, eligible in requests:
            set_id = 0 if eligible is None else self._frequent_sets.record_list(eligible)
            if set_id is not None:
                if set_id not in self._choices:
                    self._choices[set_id] = self._build_choice(frozenset(eligible or ()), set_id)
                draws.append((self._choices[set_id].draw_arm(random),))
                continue
            if eligible:
                pair_indices.append(len(draws))
                pair_sets.append(eligible)
            draws.append(())
        if pair_sets:
            self._has_drawn_pairs = True
            pairs = self._eligible_draws.draw_pairs(pair_sets, random)
            for index, draw in zip(pair_indices, pairs, strict=True):
                draws[index] = (draw,)
        return draws

    @cached_property
    def _eligible_draws(self) -> EligibleDraws:
        return EligibleDraws(self._posterior.sample_scores(self._rng), self._uniform_share)

    def _build_choice(self, eligible: frozenset[int], set_id: int) -> WeightedChoice:
        arms = np.array(sorted(eligible))
        p_best = self._posterior.compute_p_best(arms) if set_id else self._posterior.p_best[arms]
        return WeightedChoice(arms, mix_uniform_share(p_best, self._uniform_share), set_id)
