"""Whether the primary metric's gain falls: by enrolment, within a window, or with exposure.

A fall is tested on the relative gain, because units that enrol early are the most active and most
units are busiest at first. The tests are fixed-sample under either design, as they can only hold
a challenger back. Results are [look, challenger].
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import combinations_with_replacement

import numpy as np

from bandit.analysis.aggregates import AGE_STEPS, Progress
from bandit.analysis.metric_analysis import AnalysisContext, MetricAnalysis, Reading
from bandit.stats.covariates import adjust_for_covariates
from bandit.stats.estimate import Estimate
from bandit.stats.heterogeneity import find_second_half_start
from bandit.stats.multiplicity import adjust_rows
from bandit.stats.summary import Flags, Floats
from bandit.stats.totals import Average, Indices, Totals

_MIN_LATER_EVENTS = 10  # in two arms together, for the normal approximation
_MIN_EXPECTED_REPEATS = 5


@dataclass(frozen=True)
class JointMeans:
    """Several averages of each arm, with their covariances."""

    context: AnalysisContext
    mean: Floats  # [look, arm, average]; 0 for an average of nothing
    covariance: Floats  # [look, arm, average, average]
    df: Floats  # [look, challenger]

    @classmethod
    def from_averages(
        cls,
        context: AnalysisContext,
        running: Totals,
        averages: Sequence[tuple[Average, Indices]],
    ) -> JointMeans:
        """Join `averages`, each with the number of periods that it covers at each look.

        `running` is [periods covered, arm]. Two averages share the draws of the shorter one.
        """
        gradients = [np.nan_to_num(average.gradient, posinf=0, neginf=0) for average, _ in averages]
        mean = np.stack([average.mean for average, _ in averages], axis=-1)
        mean = np.nan_to_num(mean)
        covariance = np.zeros((*mean.shape, len(averages)))
        for i, j in combinations_with_replacement(range(len(averages)), 2):
            shared = running[np.minimum(averages[i][1], averages[j][1])]
            covariance[..., i, j] = covariance[..., j, i] = (
                shared.compute_variance(gradients[i])
                if i == j
                else shared.compute_covariance(gradients[i], gradients[j])
            )
        sizes = [np.where(average.n > 0, average.n, np.nan) for average, _ in averages]
        n = np.fmin.reduce(sizes)
        df = np.minimum(n[:, context.control], n[:, context.challengers]) - 1
        return cls(context, mean, covariance, df)

    def combine_averages(self, weights: Floats) -> JointMeans:
        """Return the linear combinations whose `weights` are [look, combination, average]."""
        matrix = weights[:, None]
        mean = (matrix @ self.mean[..., None])[..., 0]
        return replace(self, mean=mean, covariance=matrix @ self.covariance @ matrix.mT)

    def get_control_mean(self, index: int) -> Floats:
        """Return control's value of the average at `index`."""
        return self.mean[:, self.context.control, index]

    def estimate_gain(self, index: int) -> Estimate:
        """Return each challenger minus control on the average at `index`."""
        control, arms = self.context.control, self.context.challengers
        mean, variance = self.mean[..., index], self.covariance[..., index, index]
        effect = mean[:, arms] - mean[:, control]
        return Estimate(
            effect=effect, variance=variance[:, arms] + variance[:, control], df=self.df
        )

    def estimate_fall(self, early: int, late: int) -> Estimate:
        """Return the relative gain at `early` minus that at `late`.

        It is multiplied by both of control's means, since either may be zero.
        """
        control, arms, pair = self.context.control, self.context.challengers, [early, late]
        base = self.mean[:, control][..., pair]
        gain, scale = self.mean[:, arms][..., pair] - base, np.abs(base)
        in_challenger = scale[..., ::-1] * [1, -1]
        in_control = gain[..., ::-1] * np.sign(base) * [-1, 1] - in_challenger
        covariance = self.covariance[..., pair, :][..., pair]
        variance = sum(
            (gradient[..., None, :] @ covariance[:, indices] @ gradient[..., None])[..., 0, 0]
            for gradient, indices in ((in_challenger, arms), (in_control, control))
        )
        effect = (gain * in_challenger).sum(axis=-1)
        return Estimate(effect=effect, variance=np.asarray(variance), df=self.df)


class FadeChecks:
    """The three checks of the metric `analysis`, whose `reading` was taken at `looks`."""

    def __init__(self, analysis: MetricAnalysis, reading: Reading, looks: Indices) -> None:
        self.analysis, self.context = analysis, analysis.context
        self.reading, self.looks = reading, looks
        self.running = self._sum_running(analysis)
        self.baseline = np.abs(reading.raw.mean[:, 0, self.context.control])
        self.has_repeated_events = analysis.has_ages and (
            analysis.is_ratio or analysis.metric.kind != "binary"
        )

        enrolled = self.running.units.sum(axis=-1)
        self.second_starts = np.minimum(
            find_second_half_start(np.append(enrolled[1:], np.inf), enrolled[looks]), looks
        )
        first_half = enrolled[self.second_starts]
        self.is_halved: Flags = (first_half > 0) & (first_half < enrolled[looks])
        self.second_effect, self.by_enrolment = self._check_enrolment()
        self.within_window = self.by_exposure = np.zeros_like(self.by_enrolment)
        if self.has_repeated_events:
            self.within_window = self._check_window()

        self.follow_up: MetricAnalysis | None = None
        self.followed_periods = np.zeros((0, len(looks)), np.int64)  # [step, look]
        self.later_effect = np.full(self.by_enrolment.shape, np.nan)  # relative, after the window
        progress, moments = self.context.progress, self.context.data.follow_up
        if progress and progress.exposure_ends and progress.period_ends and moments:
            self.follow_up = replace(analysis, moments=moments)
            self.followed_periods = _count_followed_periods(progress, looks)
            self.later_effect, self.by_exposure = self._check_exposure(progress.exposure_ends)

    @cached_property
    def running_follow_up(self) -> Totals:
        assert self.follow_up  # noqa: S101
        return self._sum_running(self.follow_up)

    def compute_step_average(self, step: int) -> Average:
        """Return the mean in `step` of the follow-up as [look, arm]. Step 0 is the first window."""
        assert self.follow_up  # noqa: S101
        totals = self.running_follow_up[self.followed_periods[step]]
        suffix = f":{step}" if step else ""
        weight = totals.select_column(f"events{suffix}" if self.follow_up.is_ratio else "units")
        value = totals.select_column(f"value{suffix}")
        return totals.compute_average(value, weight, self.follow_up.moments.origin)

    def _sum_running(self, analysis: MetricAnalysis) -> Totals:
        """Return the totals as [periods covered, arm], from none to those of the last look."""
        covered = np.arange(self.looks[-1] + 1)
        return analysis.sum_cells(self.context.overall_cells, looks=covered, ages=True)[:, 0]

    def _compute_target(self, control_mean: Floats, windows: Floats | float = np.inf) -> Floats:
        """Return the practical gain for a slice where control has `control_mean`.

        It keeps its share of control's mean, but is at most that of so many `windows`.
        """
        practical = self.context.practical_effect or 0.0
        return np.asarray(practical * np.fmin(np.abs(control_mean) / self.baseline, windows))

    def _is_significant(self, estimate: Estimate, sign: int, null: Floats | float = 0.0) -> Flags:
        return estimate.compute_directional_p(sign, null) < self.context.rules.significance

    def _check_enrolment(self) -> tuple[Floats, Flags]:
        """Return the effect in the later half of the units, and whether it has faded."""
        analysis, context, slopes = self.analysis, self.context, self.reading.slopes

        def compute_average(totals: Totals) -> Average:
            average = analysis.compute_average(totals[:, None])
            if slopes is not None:
                average = adjust_for_covariates(totals[:, None], average, slopes)
            return Average(average.mean[:, 0], average.gradient[:, 0], average.n[:, 0])

        early, overall = self.running[self.second_starts], self.running[self.looks]
        later = compute_average(overall.with_products(overall.products - early.products)).mean
        control = later[:, context.control]
        effect = later[:, context.challengers] - control
        effect[np.abs(effect) < 1e-12 * np.abs(control)] = 0  # rounding error of the subtraction
        # The later half has no products of its own where clusters span both halves. Its fall is
        # the same hypothesis as a fall from the first half to the whole.
        averages = (
            (compute_average(early), self.second_starts),
            (compute_average(overall), self.looks),
        )
        fall = JointMeans.from_averages(context, self.running, averages).estimate_fall(0, 1)
        is_small = analysis.sign * effect < self._compute_target(control, 1)
        return effect, self.is_halved[:, None] & is_small & self._is_significant(
            fall, analysis.sign
        )

    def _check_window(self) -> Flags:
        """Return whether the gain falls after some quarter of the window, and is then too small."""
        analysis, rules, totals = self.analysis, self.context.rules, self.running[self.looks]
        p_values, is_small = [], []
        for quarter in range(1, AGE_STEPS):
            early = analysis.compute_average(totals, stop=quarter), self.looks
            late = analysis.compute_average(totals, quarter), self.looks
            means = JointMeans.from_averages(self.context, self.running, (early, late))
            p_values.append(means.estimate_fall(0, 1).compute_directional_p(analysis.sign))
            gain = analysis.sign * means.estimate_gain(1).effect
            is_small.append(gain < self._compute_target(means.get_control_mean(1)))
        falls = adjust_rows(np.stack(p_values, axis=1), rules.correction) < rules.significance
        return np.asarray((falls & np.stack(is_small, axis=1)).any(axis=1))

    def _check_exposure(self, ends: Sequence[float]) -> tuple[Floats, Flags]:
        """Return the relative effect after the first window, and whether the gain is shown gone."""
        sign, ratio, periods = self.analysis.sign, self.analysis.is_ratio, self.followed_periods
        averages = [
            (self.compute_step_average(step), covered) for step, covered in enumerate(periods)
        ]
        steps = JointMeans.from_averages(self.context, self.running_follow_up, averages)

        # Each step is weighted by its data. The later half alone would often have too little to
        # show anything, so all of the exposure after the first window is tested too.
        sizes = np.stack([average.n.min(axis=-1) for average, _ in averages], axis=-1)
        weights = sizes[:, None] * np.array([[1, 0, 0, 0], [0, 1, 1, 1], [0, 0, 1, 1]])
        weights = np.nan_to_num(weights / weights.sum(axis=-1, keepdims=True))
        means = steps.combine_averages(weights)
        windows = weights @ (np.ones(len(ends)) if ratio else np.diff(ends, prepend=0) / ends[0])
        is_practical = sign * means.estimate_gain(0).effect >= (
            self.context.practical_effect or 0.0
        )
        has_faded = np.zeros(is_practical.shape, bool)
        for index in (1, 2):
            gain, control = means.estimate_gain(index), means.get_control_mean(index)
            target = self._compute_target(control, windows[:, [index]])
            falls = self._is_significant(means.estimate_fall(0, index), sign)
            falls |= is_practical & self._is_significant(gain, -sign, sign * target)
            if index == 1:
                falls |= is_practical & self._is_lost(gain, target)
            level = np.abs(control) + np.abs(control + gain.effect)
            has_events = level**2 >= _MIN_LATER_EVENTS * gain.variance
            has_faded |= has_events & falls & (sign * gain.effect < target)
        if not ratio:
            has_faded = np.where(
                self._is_once_only(steps), self._is_repaid(steps, means), has_faded
            )
        return means.estimate_gain(1).effect / np.abs(means.get_control_mean(1)), has_faded

    def _is_lost(self, gain: Estimate, target: Floats) -> Flags:
        """Return whether `gain` is no longer significant, and is shown to be under twice `target`.

        A small first gain cannot fall by much, so the test of a fall would often miss its loss.
        """
        sign, significance = self.analysis.sign, self.context.rules.significance
        level = significance / 2 if self.context.always_valid else significance  # many looks
        is_shown = gain.compute_one_sided_p(sign) < level
        return ~is_shown & self._is_significant(gain, -sign, 2 * sign * target)

    def _is_once_only(self, steps: JointMeans) -> Flags:
        """Return whether a unit that converts in its first window all but never converts again."""
        totals = self.running_follow_up[self.followed_periods[1]]
        units, products = totals.units, steps.mean[..., 0] * steps.mean[..., 1]
        repeats = totals.compute_average(
            totals.select_column("repeat"), totals.select_column("units")
        ).mean
        # The share of units with a value is estimated from its moments, to suit sums too.
        counts = np.stack([self.running.units[self.looks], units], axis=-1)
        variances = np.diagonal(steps.covariance, axis1=-2, axis2=-1)[..., :2] * counts
        shares = steps.mean[..., :2] ** 2 / (steps.mean[..., :2] ** 2 + variances)
        is_testable = np.nansum(units * shares.prod(axis=-1), axis=-1) >= _MIN_EXPECTED_REPEATS
        is_rare = np.nansum(units * repeats, axis=-1) < (units * products).sum(axis=-1) / 4
        return np.asarray(is_testable & is_rare)[:, None]

    def _is_repaid(self, steps: JointMeans, means: JointMeans) -> Flags:
        """Return whether control catches up later, leaving no proven gain over all the exposure.

        A conversion that happens once uses up the units that can convert, fastest in the better
        arm. Its later gain therefore shrinks even where the arm is better throughout.
        """
        sign, practical = self.analysis.sign, self.context.practical_effect or 0.0
        total = steps.combine_averages(np.ones((1, 1, steps.mean.shape[-1]))).estimate_gain(0)
        catches_up = self._is_significant(steps.estimate_gain(1), -sign)
        catches_up |= self._is_significant(means.estimate_gain(1), -sign)
        return catches_up & ~self._is_significant(total, sign, sign * practical)


def _count_followed_periods(progress: Progress, looks: Indices) -> Indices:
    """Return, as [step, look], the periods whose units had all completed the step at that look."""
    ends = np.array(progress.period_ends)
    enrolments = np.array(progress.last_enrolments or ends)
    last = np.clip(looks - 1, 0, len(ends) - 1)
    matured_at = enrolments[last] + progress.maturity_seconds
    read_at = np.maximum(ends[last], matured_at)
    ages = np.array(progress.exposure_ends) + progress.exposure_delay_seconds
    cutoffs = read_at - ages[:, None]
    periods = np.searchsorted(enrolments, cutoffs, "right")
    periods = np.minimum(periods, looks)
    periods[0] = looks
    return np.asarray(periods)
