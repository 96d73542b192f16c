"""Every declared metric by arm during explore, from the sums that the reward script keeps.

A bandit serves arms at different times and to different audiences, so their plain means are not
comparable. Arms are therefore compared only within a group: one cohort, stratum and pair of rivals.
"""

from dataclasses import dataclass
from datetime import datetime
from functools import cached_property

import numpy as np
from scipy.special import ndtr

from bandit.analysis import ArmSums, estimate_baseline, find_breaches
from bandit.analysis.figures import PercentText
from bandit.analysis.report import Alarm
from bandit.assignment.unit_mode import UnitMode
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.experiment import Metric
from bandit.frozen_policy import FrozenPolicy
from bandit.metric import get_goal_sign
from bandit.record import FORMAT
from bandit.store.explore_statistics import TOTALS_POSITION, Bools, ExploreCounts, Floats, Ints
from bandit.store.schema import ANY_RIVAL, CELL_BASE, NO_RIVAL, MetricSums

MIN_EVENTS = 30  # for a variance or a comparison
SIGNIFICANCE = 0.025  # one-sided
_EXACT_SIZE = 1e18  # the sample size that stands for a known mean


@dataclass(frozen=True, slots=True)
class MetricSummary:
    """One arm's metric so far. `mean` is per trial, or per event for a `mean` metric."""

    total: float
    mean: float | None


@dataclass(frozen=True)
class Moments:
    """A metric's mean by arm, and the variance and number of its independent observations."""

    mean: Floats
    variance: Floats
    size: Floats


class ExploreMetrics:
    """The metrics of `snapshot` in `counts`. `now` decides which windows have closed."""

    def __init__(self, snapshot: ExperimentSnapshot, counts: ExploreCounts, now: datetime) -> None:
        self._snapshot, self._now_ms = snapshot, 1000 * now.timestamp()
        self._arm_count = len(snapshot.variants.arms)
        self._counts, self._optimized = counts, snapshot.experiment.optimize
        self._all_counts = counts
        # Format 1 counted only the optimised metric, so the others start with the next cohort.
        upgraded_at = snapshot.record.upgraded_at or now
        if snapshot.record.created_format < FORMAT and snapshot.round.started_at < upgraded_at:
            is_later = counts.last_trial_ms >= 1000 * upgraded_at.timestamp()
            straddling = counts.cohort[is_later].min(initial=counts.cohort.max(initial=0))
            self._counts = counts.select_rows(counts.cohort > straddling)

    def get_sums(self, metric: Metric, closed_only: bool = False) -> tuple[Floats, MetricSums]:
        """Return each arm's trials and its sums of `metric`, of closed windows if `closed_only`."""
        is_successes = metric.kind == "binary" and metric.name == self._optimized
        counts = self._all_counts if is_successes else self._counts
        window_ms = 1000 * self._snapshot.experiment.get_window_seconds(metric)
        rows = counts.last_trial_ms + window_ms < self._now_ms if closed_only else True
        trials, successes = counts.sum_by_arm(self._arm_count, rows).T.astype(float)
        if is_successes:
            return trials, MetricSums(*[successes] * len(MetricSums._fields))
        number = self._snapshot.metrics[metric.name].number
        return trials, counts.sum_metric(number, self._arm_count, rows)

    @np.errstate(all="ignore")
    def compute_moments(self, metric: Metric, closed_only: bool = False) -> Moments:
        """Return the plain moments of `metric`: per trial, or per event for a `mean`."""
        trials, sums = self.get_sums(metric, closed_only)
        if metric.kind != "mean":
            mean = sums.total / trials
            return Moments(mean, np.maximum(sums.square_total / trials - mean**2, 0), trials)
        # A trial's events are correlated, so this is the delta method over trials.
        mean = sums.total / sums.events
        residual = sums.square_total - 2 * mean * sums.product + mean**2 * sums.square_events
        variance = np.maximum(residual, 0) / sums.square_events
        return Moments(mean, variance, sums.events**2 / sums.square_events)

    def estimate_rate(self, metric: Metric, arm: int) -> float | None:
        """Return `arm`'s rate of the binary `metric` in closed windows, if they are enough."""
        trials, sums = self.get_sums(metric, closed_only=True)
        if self._snapshot.unit_mode is UnitMode.PER_REQUEST and metric.name != self._optimized:
            return None  # the test counts it by unit, and explore by decision
        return estimate_baseline(np.column_stack([trials, sums.total]).astype(np.int64), arm)

    def scale_to_closed_windows(self, metric: Metric, rate: float) -> float | None:
        """Scale `rate` by the binary `metric` in closed windows over that in all windows."""
        trials, sums = self.get_sums(metric)
        closed_trials, closed_sums = self.get_sums(metric, closed_only=True)
        closed = np.array([[closed_trials.sum(), closed_sums.total.sum()]], np.int64)
        if (closed_rate := estimate_baseline(closed, 0)) is None:
            return None
        scaled = float(rate * closed_rate * trials.sum() / sums.total.sum())
        return scaled if scaled < 1 else closed_rate

    def estimate_variance(self, metric: Metric, arms: list[int]) -> float | None:
        """Return the mean variance of a trial's `metric` in the closed windows of `arms`.

        An arm with too few events takes the variance of all arms together.
        """
        trials, sums = self.get_sums(metric, closed_only=True)
        is_by_unit = self._snapshot.unit_mode is UnitMode.PER_REQUEST
        if sums.events.sum() < MIN_EVENTS or (is_by_unit and metric.name != self._optimized):
            return None
        pooled = sums.square_total.sum() / trials.sum() - (sums.total.sum() / trials.sum()) ** 2
        arm_variances = self.compute_moments(metric, closed_only=True).variance
        variances = np.where(sums.events >= MIN_EVENTS, arm_variances, pooled)[arms]
        return max(float(variances.mean() if arms else pooled), 0) or None

    def has_negative_totals(self, metric: Metric) -> bool:
        """Return whether the optimised `metric` has totals below 0, which the bandit reads as 0."""
        counts, sums = self._counts, self.get_sums(metric)[1]
        optimized_total = counts.sums[counts.is_total, 2].sum()  # the column of ValueSums.total
        return bool(optimized_total - sums.total.sum() > 1e-9 * np.sqrt(sums.square_total.sum()))

    def describe_arms(self) -> list[dict[str, MetricSummary]]:
        """Return each arm's plain figures to date, by metric."""
        arms: list[dict[str, MetricSummary]] = [{} for _ in range(self._arm_count)]
        for name, numbered in self._snapshot.metrics.items():
            metric = numbered.definition
            sums, mean = self.get_sums(metric)[1], self.compute_moments(metric).mean
            means = np.where(np.isfinite(mean) & sums.events.any(), mean, None)  # type: ignore[call-overload]
            for arm, total, arm_mean in zip(arms, sums.total.tolist(), means.tolist(), strict=True):
                arm[name] = MetricSummary(total, arm_mean)
        return arms

    @np.errstate(all="ignore")
    def compare_arms(self, metric: Metric, reference: int | FrozenPolicy) -> Moments:
        """Return each arm's difference in `metric` from the arm or policy `reference`.

        It is taken within groups, and only in those where `reference` does not show that arm.
        """
        counts, (groups, group_count) = self._counts, self._groups
        is_metric = counts.metric_number == self._snapshot.metrics[metric.name].number
        is_trials = counts.metric_number == 0
        row_reference, is_shown = self._find_reference_arms(reference)
        rows = (groups >= 0) & (is_metric | is_trials) & (~is_shown | (counts.arm == row_reference))
        cells, cell_index = np.unique(
            groups[rows] * CELL_BASE + counts.arm[rows], return_inverse=True
        )
        cell_group, arm = np.divmod(cells, CELL_BASE)
        sums = counts.sums[rows]
        # The first column is the events of a metric's row, and the trials of the other kind.
        is_size = (is_metric if metric.kind == "mean" else is_trials)[rows]
        size = np.bincount(cell_index, sums[:, 0] * is_size)
        totals = np.where(is_metric[rows], sums[:, 1], 0)
        if metric.kind == "binary" and metric.name == self._optimized:
            totals = sums[:, 1]
        mean = np.bincount(cell_index, totals) / size

        reference_size, reference_mean = np.zeros((2, group_count))
        reference_arm = np.zeros_like(arm)
        reference_arm[cell_index] = row_reference[rows]
        is_reference = arm == reference_arm
        reference_size[cell_group[is_reference]] = size[is_reference]
        reference_mean[cell_group[is_reference]] = mean[is_reference]
        other_size = reference_size[cell_group]
        weight = size * other_size / (size + other_size) * ~is_reference

        def sum_weighted(values: Floats) -> Floats:
            return np.bincount(arm, np.where(weight > 0, weight * values, 0), self._arm_count)

        total_weight = sum_weighted(np.ones_like(weight))
        difference = sum_weighted(mean - reference_mean[cell_group]) / total_weight
        plain_moments = self.compute_moments(metric)
        trials, all_sums = self.get_sums(metric)
        observation_share = plain_moments.size / (
            all_sums.events if metric.kind == "mean" else trials
        )
        own_size = observation_share * total_weight**2 / sum_weighted(weight / size)
        other_share = sum_weighted(observation_share[reference_arm]) / total_weight
        other_size = other_share * total_weight**2 / sum_weighted(weight / other_size)
        # An arm with few events understates its own variance, so each gets the larger one.
        other_variance = sum_weighted(plain_moments.variance[reference_arm]) / total_weight
        variance = np.maximum(plain_moments.variance, other_variance)
        size = np.minimum(own_size, other_size)
        return Moments(difference, size * variance * (1 / own_size + 1 / other_size), size)

    @np.errstate(all="ignore")
    def find_better_arm(self, metric: Metric, reference: int | FrozenPolicy) -> int | None:
        """Return an active arm that is significantly better than `reference` on `metric`."""
        variants, difference = self._snapshot.variants, self.compare_arms(metric, reference)
        sign = get_goal_sign(metric.goal)
        p_values = ndtr(-sign * difference.mean / np.sqrt(difference.variance / difference.size))
        # Control is what a test compares with. The others share a Bonferroni correction.
        levels = np.zeros(self._arm_count)
        levels[list(variants.active_arms)] = SIGNIFICANCE / len(variants.active_arms)
        levels[variants.control_arm] = SIGNIFICANCE
        is_better = (p_values < levels) & (difference.size >= MIN_EVENTS)
        return int(np.where(is_better, p_values, 1).argmin()) if is_better.any() else None

    def find_breaches(self, percent_text: PercentText | None = None) -> list[Alarm]:
        """Return a `harm` alarm for each arm that is proven to breach a guardrail."""
        variants, policy, checks = self._snapshot.variants, self._snapshot.round.control_policy, {}
        for metric in (each.definition for each in self._snapshot.metrics.values()):
            if metric.margin is not None and metric.percentile is None:
                difference = self.compare_arms(
                    metric, policy.frozen if policy else variants.control_arm
                )
                difference.mean[variants.control_arm] = difference.variance[
                    variants.control_arm
                ] = 0
                difference.size[variants.control_arm] = _EXACT_SIZE
                checks[metric.model_copy(update={"limit": None})] = _build_arm_sums(difference)
            if metric.limit is not None and (sums := self._build_limit_sums(metric)):
                checks[metric.model_copy(update={"margin": None})] = sums
        names = variants.names[: self._arm_count]
        return find_breaches(checks, names, variants.control_arm, percent_text=percent_text)

    def _find_reference_arms(self, reference: int | FrozenPolicy) -> tuple[Ints, Bools]:
        """Return `reference`'s arm at each row's position, and whether it shows the row's arm."""
        strata, arm = self._counts.strata, self._counts.arm
        if not isinstance(reference, FrozenPolicy):
            return np.full_like(arm, reference), arm == reference
        cells, cell_index = np.unique(strata[:, 2:], axis=0, return_inverse=True)
        slates = reference.rank_cells(cells)[cell_index]
        positions = np.minimum(strata[:, 0], slates.shape[1] - 1)  # a row of totals has none
        return slates[np.arange(len(arm)), positions], (slates == arm[:, None]).any(1)

    def _build_limit_sums(self, metric: Metric) -> ArmSums | None:
        if metric.percentile is not None:
            sums, size = self.get_sums(metric)[1], self.compute_moments(metric).size
            return ArmSums(sums.events, sums.total, sums.square_total, size, sums.exceeding)
        # An open window, or a reward sent by unit in per-request explore, lowers a total.
        may_be_understated = metric.kind != "mean" and metric.goal == "higher"
        if may_be_understated and self._snapshot.unit_mode is UnitMode.PER_REQUEST:
            return None
        return _build_arm_sums(self.compute_moments(metric, closed_only=may_be_understated))

    @cached_property
    def _groups(self) -> tuple[Ints, int]:
        """Each row's group, or -1 for a row of totals, and the number of groups."""
        counts = self._counts
        has_rival = counts.rival != NO_RIVAL
        pair = np.sort([counts.arm, counts.rival], axis=0) * has_rival
        keys = np.column_stack([counts.cohort, has_rival, *pair, counts.strata])
        distinct, groups = np.unique(keys, axis=0, return_inverse=True)
        is_total: Bools = (counts.rival == ANY_RIVAL) | (counts.strata[:, 0] == TOTALS_POSITION)
        return np.where(is_total, -1, groups), len(distinct)


def _build_arm_sums(moments: Moments) -> ArmSums:
    size, mean = np.nan_to_num(moments.size), moments.mean
    return ArmSums(size, mean * size, (moments.variance + mean**2) * size, size)
