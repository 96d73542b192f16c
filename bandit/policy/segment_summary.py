"""What the log-linear model has learned: its best policy, and how far to trust it."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bandit.features import Term
from bandit.frozen_policy import FrozenPolicy
from bandit.policy.arrays import Floats, Ints, sum_by_index
from bandit.policy.segment_counts import index_distinct_rows
from bandit.policy.segment_model import SegmentPosterior

# The policy uses a term if it adds this share of the reward, or if one of its effects is this many
# standard errors from zero. The second matters for a rare value, and for an eligible list.
_MIN_RELATIVE_GAIN = 0.005
_MIN_Z_SCORE = 3.0
_SCORE_RESOLUTION = 10_000  # integer steps up to a frozen policy's largest score
_MAX_LISTED_CELLS = 100
_MIN_TRIALS = 10  # an arm with fewer has only its prior, so it ranks last unless it is control


@dataclass(frozen=True)
class TermSummary:
    """How much a segment, or a pair of segments, matters."""

    segments: Term  # indices into `personalize_by`
    is_used: bool  # by the policy
    gain: float  # per request, lost by ignoring this term alone


@dataclass(frozen=True)
class CellWinner:
    """The policy's choice for one combination of the segments that it uses."""

    cell: dict[int, int]  # index into `personalize_by` -> segment index
    traffic_share: float
    arms: list[int]  # one for each position
    p_best: float  # that the first of `arms` is the best arm in this cell


@dataclass(frozen=True)
class SegmentSummary:
    """Rewards are per request and in the metric's units. A gain is positive if it is better."""

    terms: list[TermSummary]  # by descending gain
    winners: list[CellWinner]  # the busiest cells, by descending traffic
    policy_mean: float
    unpersonalized_arms: list[int]  # the best single arm or slate for all traffic
    unpersonalized_mean: float
    gain: float  # of the policy over `unpersonalized_arms`
    gain_interval: tuple[float, float]  # holds 95% of the posterior


@dataclass(frozen=True)
class PolicyComparison:
    """The policy against control in the traffic so far. Rewards are per request."""

    mean: float
    control_mean: float
    p_beats_control: float
    is_control: bool  # whether both show the same arms in every cell with traffic
    arm_shares: Floats  # the policy's, at position 0


class LearnedPolicy:
    """The best policy under `posterior`, without the terms that make no difference."""

    def __init__(self, posterior: SegmentPosterior) -> None:
        self._posterior, self._layout = posterior, posterior.layout
        self._active = np.flatnonzero(posterior.settings.active)
        self._slate_size = min(posterior.settings.slate_size, len(self._active))
        self._rates = posterior.sample_rates()[:, self._active]
        self._mean_rates = self._rates.mean(2, keepdims=True)
        self._scores = posterior.goal_sign * posterior.coefficients[:, self._active]
        self._errors = posterior.goal_sign * posterior.errors[:, self._active]
        counts, settings, sample = posterior.counts, posterior.settings, posterior.sample
        trials = sum_by_index(counts.arm, counts.served_trials, len(settings.active))
        self._is_untried = (trials[self._active] < _MIN_TRIALS) & (self._active != settings.control)
        shares = sample.shares.repeat(len(self._layout.terms))
        self._feature_shares = sum_by_index(sample.features.ravel(), shares, len(self._scores))

        self._used = used = list(range(1, len(self._layout.terms)))
        full_value = self._estimate_value(used)
        self._term_gains = {
            term: full_value - self._estimate_value([other for other in used if other != term])
            for term in used
        }
        # Terms go one at a time, because two correlated segments can each replace the other.
        for term in sorted(used, key=self._term_gains.__getitem__):
            others = [other for other in self._used if other != term]
            loss = self._estimate_value(self._used) - self._estimate_value(others)
            if loss <= _MIN_RELATIVE_GAIN * abs(full_value) and not self._is_significant(term):
                self._used = others

    @cached_property
    def frozen(self) -> FrozenPolicy:
        """The policy in the form that is stored and served."""
        spans = [self._layout.term_slices[term] for term in self._used]
        intercept = self._average_unused_terms(self._scores, self._used)
        scores = np.vstack([intercept, *(self._scores[span] for span in spans)])
        scores -= scores.mean(1, keepdims=True)
        scores *= _SCORE_RESOLUTION / max(np.abs(scores).max(), 1e-9)
        scores[0, self._is_untried] -= 3 * _SCORE_RESOLUTION * (1 + len(spans))
        return FrozenPolicy(
            arms=self._active.tolist(),
            slate_size=self._posterior.settings.slate_size,
            segment_sizes=list(self._layout.segment_sizes),
            terms=[[], *(list(self._layout.terms[term]) for term in self._used)],
            scores=np.rint(scores).astype(int).tolist(),
        )

    @cached_property
    def summary(self) -> SegmentSummary:
        """Which segments matter, which arms win where, and the gain from personalising."""
        ranking, unpersonalized_ranking = self._rank_arms(self._used), self._rank_arms([])
        policy = self._compute_values(ranking, self._rates)
        unpersonalized = self._compute_values(unpersonalized_ranking, self._rates)
        gains = self._posterior.goal_sign * (policy - unpersonalized)
        lower, upper = np.percentile(gains, [2.5, 97.5]).tolist()
        terms = [
            TermSummary(self._layout.terms[term], term in self._used, max(gain, 0.0))
            for term, gain in self._term_gains.items()
        ]
        return SegmentSummary(
            terms=sorted(terms, key=lambda term: -term.gain),
            winners=self._list_winners(),
            policy_mean=float(policy.mean()),
            unpersonalized_arms=self._active[unpersonalized_ranking[0]].tolist(),
            unpersonalized_mean=float(unpersonalized.mean()),
            gain=float(gains.mean()),
            gain_interval=(lower, upper),
        )

    def compare_with(self, control: FrozenPolicy | list[int]) -> PolicyComparison:
        """Compare the policy with `control`: another policy, or active arms by position."""
        posterior, sample = self._posterior, self._posterior.sample
        cells = np.zeros((1, len(self._layout.segment_sizes)), np.int64)
        if len(sample.indices):
            cells = posterior.counts.cells[sample.indices]
        arms = self.frozen.rank_cells(cells)
        control_arms = np.broadcast_to(
            control if isinstance(control, list) else control.rank_cells(cells), arms.shape
        )
        values, control_values = (
            self._compute_values(self._active.searchsorted(each), self._rates)
            for each in (arms, control_arms)
        )
        return PolicyComparison(
            mean=float(values.mean()),
            control_mean=float(control_values.mean()),
            p_beats_control=float(np.mean(posterior.goal_sign * (values - control_values) > 0)),
            is_control=np.array_equal(arms, control_arms),
            arm_shares=sum_by_index(arms[:, 0], sample.shares, len(posterior.settings.active)),
        )

    def _list_winners(self) -> list[CellWinner]:
        segments = self.frozen.used_segments
        cells, trials = self._posterior.counts.cells, self._posterior.cell_trials
        group, rows = index_distinct_rows(np.zeros(len(cells), np.int64), *cells[:, segments].T)
        shares = sum_by_index(group, trials, len(rows)) / max(trials.sum(), 1e-300)
        is_complete = (cells[rows] < self._layout.segment_sizes)[:, segments].all(1)
        listed_groups = np.flatnonzero(is_complete & (shares > 0))
        listed_groups = listed_groups[
            np.argsort(-shares[listed_groups], kind="stable")[:_MAX_LISTED_CELLS]
        ]
        draws = self._scores[:, :, None] + self._errors
        intercept = self._average_unused_terms(draws, self._used)
        winners = []
        for cell, share in zip(
            cells[rows[listed_groups]], shares[listed_groups].tolist(), strict=True
        ):
            features = self._layout.encode_cells(cell[None])[0, self._used]
            best = self._active[(intercept + draws[features].sum(0)).argmax(0)]
            arms = self.frozen.get_best_arms(tuple(cell.tolist()))
            indices = {segment: int(cell[segment]) for segment in segments}
            winners.append(CellWinner(indices, share, arms, float(np.mean(best == arms[0]))))
        return winners

    def _average_unused_terms(self, by_feature: Floats, used: list[int]) -> Floats:
        """Return the intercept of `by_feature` plus the traffic's mean of the terms not `used`."""
        shares = self._feature_shares.copy()
        for term in used:
            shares[self._layout.term_slices[term]] = 0
        return np.tensordot(shares, by_feature, 1)

    def _rank_arms(self, used: list[int]) -> Ints:
        """Return each sampled cell's slate under the terms `used`, as offsets into active arms."""
        scores = self._scores[self._posterior.sample.features[:, used]].sum(1)
        scores += self._average_unused_terms(self._scores, used)
        scores[:, self._is_untried] = -np.inf
        return np.argsort(-scores, kind="stable")[:, : self._slate_size]

    def _compute_values(self, ranking: Ints, rates: Floats) -> Floats:
        """Return the reward per request of `ranking` in each draw of `rates`."""
        posterior = self._posterior
        served = np.take_along_axis(rates, ranking[:, :, None], axis=1)
        by_cell = posterior.position_levels[: self._slate_size] @ served
        return np.asarray(posterior.value_per_rate * posterior.sample.shares @ by_cell)

    def _estimate_value(self, used: list[int]) -> float:
        """Return the expected reward of the policy with the terms `used`, oriented to the goal."""
        value = self._compute_values(self._rank_arms(used), self._mean_rates)[0]
        return self._posterior.goal_sign * float(value)

    def _is_significant(self, term: int) -> bool:
        """Return whether an arm's advantage at some value of `term` differs from its average."""
        span = self._layout.term_slices[term]
        scores, shares = self._scores[span, :, None], self._feature_shares[span]
        draws: Floats = scores + self._errors[span]
        arm_average = draws.mean(1, keepdims=True)
        draws -= arm_average
        value_average = np.tensordot(shares, draws, 1)
        draws -= value_average
        means, errors = draws.mean(2), draws.std(2)
        is_significant = np.abs(means) > _MIN_Z_SCORE * errors + 1e-6
        return bool(is_significant.any())
