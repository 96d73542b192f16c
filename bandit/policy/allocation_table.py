"""The table that requests draw from. The work that draws need is done when it is built."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from bandit.features import Cell
from bandit.frozen_policy import FrozenPolicy
from bandit.policy.arrays import Floats
from bandit.policy.beta_model import fit_beta_posterior
from bandit.policy.counts import CohortCounts
from bandit.policy.effective_counts import compute_effective_counts
from bandit.policy.model import (
    Draw,
    DrawRequest,
    Posterior,
    RandomFloat,
    Sampler,
    mix_uniform_share,
)
from bandit.policy.pooled_sampler import PooledSampler, WeightedChoice
from bandit.policy.segment_model import SegmentPosterior, fit_segment_posterior
from bandit.policy.segment_sampler import SegmentSampler
from bandit.policy.segment_summary import LearnedPolicy, PolicyComparison, SegmentSummary
from bandit.policy.settings import ModelSettings


class AllocationTable:
    """A model's `posterior` and `sampler`. Arrays are indexed by arm, and include retired arms."""

    def __init__(self, posterior: Posterior, sampler: Sampler, settings: ModelSettings) -> None:
        self.posterior, self.sampler, self.settings = posterior, sampler, settings

    @property
    def alpha(self) -> Floats:
        return self.posterior.alpha

    @property
    def beta(self) -> Floats:
        return self.posterior.beta

    @property
    def mean(self) -> Floats:
        return self.posterior.mean

    @property
    def p_best(self) -> Floats:
        return self.posterior.p_best

    @cached_property
    def weights(self) -> Floats:
        """Each arm's share of the requests that have no eligible list, at position 0."""
        active, weights = self.settings.active, np.zeros(len(self.settings.active))
        weights[active] = mix_uniform_share(self.p_best[active], self.settings.uniform_share)
        return weights

    @cached_property
    def draw_plain(self) -> Callable[[RandomFloat], Draw]:
        """Draws for a request that has no cell, no eligible list and no slate."""
        active = np.flatnonzero(self.settings.active)
        return WeightedChoice(active, self.weights[active]).draw_arm

    @cached_property
    def regret_per_trial(self) -> Floats:
        """Each arm's expected loss against the best active arm, in the metric's units."""
        return self.posterior.compute_regret(self.settings.active)

    @cached_property
    def serving_regret(self) -> float:
        """The expected loss of a trial that is drawn from this table, in the metric's units."""
        return float(self.weights @ self.regret_per_trial)

    def draw_arms(self, requests: list[DrawRequest], random: RandomFloat) -> list[Sequence[Draw]]:
        """Return a draw per position for each of `requests`; none if no arm is eligible."""
        return self.sampler.draw_arms(requests, random)


class SegmentTable(AllocationTable):
    """The table of a personalised experiment or a slate, whose policy can be frozen."""

    posterior: SegmentPosterior
    sampler: SegmentSampler

    @property
    def position_levels(self) -> Floats:
        """The factor on an item's rate at each position, relative to position 0."""
        return self.posterior.position_levels

    @cached_property
    def serving_regret(self) -> float:
        """Unlike `regret_per_trial`, this follows where each arm is shown now."""
        return self.posterior.compute_serving_regret()

    def get_best_arms(self, cell: Cell) -> list[int]:
        """Return the best active arm of `cell` for each position."""
        return self.freeze_policy().get_best_arms(cell)

    def freeze_policy(self) -> FrozenPolicy:
        """Return the current best policy, in a form that can be stored."""
        return self._learned_policy.frozen

    def compare_policy(self, control: FrozenPolicy | list[int]) -> PolicyComparison:
        """Compare the current best policy with `control`: a policy, or arms by position."""
        return self._learned_policy.compare_with(control)

    def summarize_segments(self) -> SegmentSummary:
        """Return which segments matter, which arms win where, and the gain from personalising."""
        return self._learned_policy.summary

    @cached_property
    def _learned_policy(self) -> LearnedPolicy:
        return LearnedPolicy(self.posterior)


def build_allocation_table(
    counts: CohortCounts,
    settings: ModelSettings,
    rng: np.random.Generator,
    previous: AllocationTable | None = None,
) -> AllocationTable:
    """Fit the model that `settings` selects to `counts`.

    The table keeps `rng` for its joint draws. `previous` is the same round's last table, from which
    the frequent eligible sets and a `SegmentTable`'s coefficients carry over.
    """
    effective = compute_effective_counts(counts, settings)
    if settings.segment_sizes or settings.slate_size > 1:
        start = previous if isinstance(previous, SegmentTable) else None
        segment_posterior = fit_segment_posterior(
            effective, settings, rng, start.posterior if start else None
        )
        segment_sampler = SegmentSampler(segment_posterior, start.sampler if start else None)
        return SegmentTable(segment_posterior, segment_sampler, settings)
    posterior = fit_beta_posterior(effective, settings, previous.posterior if previous else None)
    previous_sampler = previous.sampler if previous else None
    sampler = PooledSampler(
        posterior, rng, previous_sampler if isinstance(previous_sampler, PooledSampler) else None
    )
    table = AllocationTable(posterior, sampler, settings)
    _ = table.draw_plain  # built here, off the event loop
    return table
