"""The posterior of a personalised experiment or a slate: a rate for each cell and arm."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bandit.features import FeatureLayout, build_additive_layout
from bandit.metric import get_goal_sign
from bandit.policy.arrays import Bools, Floats, Ints, sum_by_index
from bandit.policy.effective_counts import EffectiveCounts
from bandit.policy.model import JOINT_DRAW_COUNT
from bandit.policy.segment_counts import SegmentCounts, build_segment_counts
from bandit.policy.segment_fit import Coefficients, SegmentFit, fit_coefficients
from bandit.policy.segment_pairs import list_candidate_pairs, select_pair
from bandit.policy.segment_prior import build_initial_variances
from bandit.policy.settings import ModelSettings

# Serving draws have this share of the posterior's spread. Thompson Sampling over-explores when it
# has many parameters, and the uniform share still reaches every arm.
_SERVING_SPREAD = 0.6
_PAIRS_TESTED_PER_REFIT = 6
_MAX_SAMPLE_ENTRIES = 4_000  # cells times arms in the sample of cells that stands for all traffic
_MIN_SAMPLE_CELLS = 32
_MAX_RATE = 1 - 1e-6  # a log-linear rate has no upper bound of its own


@dataclass(frozen=True)
class CellSample:
    """Cells that stand for all traffic, with the share that each one stands for."""

    indices: Ints  # into `SegmentCounts.cells`; empty before any traffic
    features: Ints  # shaped (cells, terms)
    shares: Floats
    rates: Floats  # multiplies exp(coefficients)


class SegmentPosterior:
    """The Laplace approximation at `fit`, and joint draws from it made with `rng`.

    Summaries by arm are averages over the traffic's cells, at position 0.
    """

    def __init__(
        self,
        counts: SegmentCounts,
        fit: SegmentFit,
        settings: ModelSettings,
        value_per_rate: float,
        rng: np.random.Generator,
    ) -> None:
        self.counts, self.fit, self.settings = counts, fit, settings
        self.layout, self.value_per_rate = fit.coefficients.layout, value_per_rate
        self.goal_sign = get_goal_sign(settings.goal)
        self.cell_trials = sum_by_index(counts.cell, counts.served_trials, len(counts.cells))
        # Both end with the null feature. Antithetic draws halve the cost and have an exact mean.
        shape = (self.layout.feature_count + 1, len(settings.active))
        self.coefficients = np.zeros(shape)
        self.coefficients[:-1] = (fit.coefficients.shared + fit.coefficients.effects).T
        errors = fit.curvature.sample_errors(JOINT_DRAW_COUNT // 2, rng).swapaxes(0, 1)
        self.errors = np.zeros((*shape, JOINT_DRAW_COUNT), np.float32)
        np.concatenate([errors, -errors], axis=2, out=self.errors[:-1])

    @property
    def position_levels(self) -> Floats:
        """The factor on an item's rate at each position, relative to position 0."""
        return np.exp(self.fit.coefficients.position_offsets)

    @cached_property
    def mean(self) -> Floats:
        return self.value_per_rate * self._rate_moments[0]

    @cached_property
    def alpha(self) -> Floats:
        mean, variance = self._rate_moments
        return np.asarray(mean * np.maximum(mean * (1 - mean) / variance - 1, 2))

    @cached_property
    def beta(self) -> Floats:
        return np.asarray(self.alpha * (1 / self._rate_moments[0] - 1))

    @cached_property
    def p_best(self) -> Floats:
        """The share of serving draws that each arm wins, so weights follow the expected traffic."""
        active = np.flatnonzero(self.settings.active)
        scores = self.goal_sign * self._sample_log_rates(self._serving_spreads)[:, active]
        shares = self.sample.shares.repeat(JOINT_DRAW_COUNT) / JOINT_DRAW_COUNT
        return sum_by_index(active[scores.argmax(1)].ravel(), shares, len(self.settings.active))

    @cached_property
    def sample(self) -> CellSample:
        """Every cell with traffic, or a systematic sample in proportion to traffic."""
        trials = self.cell_trials
        if not trials.any():
            missing = self.layout.encode_cells(np.zeros((1, self.counts.cells.shape[1]), np.int64))
            no_cells = np.zeros(0, np.int64)
            return CellSample(no_cells, missing, np.ones(1), np.full(1, self.fit.base_rate))
        size = max(_MAX_SAMPLE_ENTRIES // len(self.settings.active), _MIN_SAMPLE_CELLS)
        if len(trials) > size:
            quantiles = (np.arange(size) + 0.5) / size * trials.sum()
            trials = sum_by_index(trials.cumsum().searchsorted(quantiles), np.ones(size), 0)
        indices = np.flatnonzero(trials)
        features = self.layout.encode_cells(self.counts.cells[indices])
        shares = trials[indices] / trials.sum()
        return CellSample(indices, features, shares, self.fit.cell_rates[indices])

    def sample_rates(self) -> Floats:
        """Return posterior draws of the sampled cells' rates, shaped (cells, arms, draws)."""
        rates = np.exp(self._sample_log_rates(1.0))
        rates *= self.sample.rates[:, None, None].astype(np.float32)
        return np.minimum(rates, _MAX_RATE, out=rates)

    def compute_serving_scores(self, arms: Ints) -> Floats:
        """Return draws of the coefficients of `arms`, shaped (features + 1, arms, draws).

        A cell's scores are the sum over its features, and the highest score is the best.
        """
        scores = self.errors[:, arms] * (self.goal_sign * self._serving_spreads[arms])
        scores += self.goal_sign * self.coefficients[:, arms, None]
        return np.asarray(scores)

    def compute_regret(self, active: Bools) -> Floats:
        """Return each arm's mean loss over the trials that it got, in the metric's units.

        A trial is compared with the arm in the mask `active` that belongs at its position in its
        cell. So an arm that was shown below its true rank in a slate can have a negative loss.
        """
        counts, sample, scores = self.counts, self.sample, self.goal_sign * self.sample_rates()
        ideal = self._select_top_scores(scores[:, active])
        means = scores.mean(2)
        entries = np.flatnonzero(np.isin(counts.cell, sample.indices))
        cell = sample.indices.searchsorted(counts.cell[entries])
        arm, position = counts.arm[entries], counts.position[entries]
        losses = ideal[cell, np.minimum(position, ideal.shape[1] - 1)] - means[cell, arm]
        weights = counts.served_trials[entries] / self.cell_trials[counts.cell[entries]]
        weights *= sample.shares[cell]
        totals = sum_by_index(arm, weights * losses * self.position_levels[position], len(active))
        arm_weights = sum_by_index(arm, weights, len(active))
        regret = sample.shares @ (ideal[:, :1] - means)  # for an arm without trials
        np.divide(totals, arm_weights, out=regret, where=arm_weights > 0)
        return np.asarray(self.value_per_rate * regret)

    def compute_serving_regret(self) -> float:
        """Return the expected loss of the next trial, averaged over a slate's positions."""
        active, uniform_share = self.settings.active, self.settings.uniform_share
        scores = self.goal_sign * self.sample_rates()[:, active]
        ideal, means = self._select_top_scores(scores), scores.mean(2, keepdims=True)
        draws = self.goal_sign * self._sample_log_rates(self._serving_spreads)[:, active]
        slates = np.argsort(-draws, axis=1)[:, : ideal.shape[1]]
        drawn = np.take_along_axis(means, slates, axis=1).mean(2)
        losses = ideal - (1 - uniform_share) * drawn - uniform_share * means.mean(1)
        by_position = self.sample.shares @ losses * self.position_levels[: ideal.shape[1]]
        return max(self.value_per_rate * float(by_position.mean()), 0.0)

    def _select_top_scores(self, scores: Floats) -> Floats:
        """Return the expected score of each position's best arm in `scores`, by cell."""
        return np.asarray(np.sort(scores, axis=1)[:, ::-1][:, : self.settings.slate_size].mean(2))

    @cached_property
    def _serving_spreads(self) -> Floats:
        """Each arm's share of the posterior's spread, as a column.

        An arm that is far less known than the median arm gets the full spread. Otherwise a new arm
        would almost never outrank the best of many established ones.
        """
        active = self.settings.active
        expected_successes = sum_by_index(self.counts.arm, self.fit.expected_successes, len(active))
        remaining_variance = 1 / (1 + self.fit.coefficients.variances[0] * expected_successes)
        relative_uncertainty = np.clip(
            2 * (remaining_variance - np.median(remaining_variance[active])), 0, 1
        )
        spreads = _SERVING_SPREAD + (1 - _SERVING_SPREAD) * relative_uncertainty
        return np.asarray(spreads.astype(np.float32)[:, None])

    @cached_property
    def _rate_moments(self) -> tuple[Floats, Floats]:
        rates = np.einsum("c,ckd->kd", self.sample.shares, self.sample_rates())
        return rates.mean(1), rates.var(1) + 1e-300

    def _sample_log_rates(self, spread: Floats | float) -> Floats:
        features = self.sample.features
        means = self.coefficients[features].sum(1)[:, :, None].astype(np.float32)
        return np.asarray(means + spread * self._sample_errors)

    @cached_property
    def _sample_errors(self) -> Floats:
        return np.asarray(sum(self.errors[column] for column in self.sample.features.T))


def fit_segment_posterior(
    effective: EffectiveCounts,
    settings: ModelSettings,
    rng: np.random.Generator,
    previous: SegmentPosterior | None = None,
) -> SegmentPosterior:
    """Fit the model to `effective`, starting from the same round's `previous` posterior.

    A pair of segments gets a term once the residuals call for one. Without `previous` every pair
    is tested; with it, a few that are chosen with `rng`.
    """
    counts = build_segment_counts(effective.rows)
    start = previous.fit.coefficients if previous else None
    if start and start.layout.segment_sizes != settings.segment_sizes:
        start = None
    layout = start.layout if start else build_additive_layout(settings.segment_sizes)
    while True:
        fit = fit_coefficients(counts, settings, _extend_coefficients(start, layout, settings))
        candidates = list_candidate_pairs(layout, len(settings.active))
        if previous:
            candidates = [candidates[index] for index in rng.permutation(len(candidates))]
            del candidates[_PAIRS_TESTED_PER_REFIT:]
        if (pair := select_pair(candidates, counts, fit)) is None:
            return SegmentPosterior(counts, fit, settings, effective.value_per_rate, rng)
        start, layout = fit.coefficients, layout.append_term(pair)


def _extend_coefficients(
    start: Coefficients | None, layout: FeatureLayout, settings: ModelSettings
) -> Coefficients:
    """Return `start` with prior values for the features and arms that it lacks."""
    shared, variances = np.zeros(layout.feature_count), build_initial_variances(layout)
    effects = np.zeros((len(settings.active), layout.feature_count))
    position_offsets = np.zeros(settings.slate_size)
    if start:
        arm_count, feature_count = start.effects.shape
        shared[:feature_count], variances[:feature_count] = start.shared, start.variances
        effects[:arm_count, :feature_count] = start.effects[: len(effects)]
        position_offsets[:] = start.position_offsets
    return Coefficients(layout, shared, effects, position_offsets, variances)
