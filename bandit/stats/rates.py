"""Estimates for binary data: the score test, its interval, and Fisher's exact p-values."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy

from bandit.stats.estimate import Alternative, Difference, Estimate
from bandit.stats.summary import Flags, Floats, Summaries, ignore_float_errors


@dataclass(frozen=True, kw_only=True)
class Rate(Estimate):
    """One rate, with Wilson's interval."""

    n: Floats

    @ignore_float_errors
    def compute_null_variance(self, null: Floats | float) -> Floats:
        return null * (1 - null) / self.n

    @ignore_float_errors
    def compute_limits(self, criticals: Floats) -> Floats:
        pull = criticals**2 / self.n
        reach = np.sqrt(pull * self.effect * (1 - self.effect) + pull**2 / 4)
        limits: Floats = (self.effect + pull / 2 + self.sides * reach) / (1 + pull)
        return limits


@dataclass(frozen=True, kw_only=True)
class RateDifference(Difference):
    """A difference of rates, by the score test of Mee (1984) and Farrington and Manning (1990).

    Against no effect this is the pooled z test, and so Pearson's chi-square. Where `exact` is
    set the p-value is Fisher's. If the score interval would then contradict it about zero, the
    end that faces zero moves until they agree.
    """

    exact: Flags

    @ignore_float_errors
    def compute_null_variance(self, null: Floats | float) -> Floats:
        n1, n0 = self.treatment.n, self.control.n
        p1, p0 = self.treatment.mean, self.control.mean
        share = n1 / (n1 + n0)
        pooled = share * p1 + (1 - share) * p0
        if np.ndim(null) == 0 and null == 0:
            return pooled * (1 - pooled) * (1 / n1 + 1 / n0)
        # The likeliest treatment rate under the null is the middle root of a cubic.
        b = -(1 + pooled + null * (1 + share)) / 3
        c = (share * null**2 + null * (2 * share * p1 + 1) + pooled) / 3
        d = -share * p1 * null * (1 + null)
        discriminant = np.maximum(b * b - c, 1e-30)
        radius = np.sqrt(discriminant)
        cosine: Floats = (b * b * b - 1.5 * b * c + d / 2) / radius**3
        angle = (np.pi + np.arccos(cosine.clip(-1, 1))) / 3
        root: Floats = 2 * radius * np.cos(angle) - b
        # Near a double root that loses digits. A Newton step on the factored cubic restores them.
        other, slope = root - null, 3 * (root * (root + 2 * b) + c)
        value = share * (p1 - root) * other * (1 - other)
        value += (1 - share) * (p0 - other) * root * (1 - root)
        root = root - np.where(slope < -1e-7, value / slope, 0)
        lowest, highest = np.maximum(null, 0), np.minimum(1 + null, 1)
        rate = root.clip(lowest, highest)
        variance: Floats = rate * (1 - rate) / n1 + (rate - null) * (1 - rate + null) / n0
        return np.maximum(variance, 0)

    @ignore_float_errors
    def compute_limits(self, criticals: Floats) -> Floats:
        """By the secant method, from beyond each end, where the gap is convex in the width."""
        sides = self.sides

        def compute_residual(width: Floats) -> Floats:
            variance = self.compute_null_variance(self.effect + sides * width)
            residual: Floats = width - criticals * np.sqrt(variance)
            return residual

        widest = criticals * np.sqrt(0.25 / self.treatment.n + 0.25 / self.control.n)
        room = 1 - sides * self.effect
        before = np.minimum(widest, room)
        width, gap_before = 0.99 * before, compute_residual(before)
        for _ in range(30):
            gap_now = compute_residual(width)
            step = gap_now * (width - before) / (gap_now - gap_before)
            moving = (np.abs(step) > 1e-10 * width) & np.isfinite(step)
            if not moving.any():
                break
            before, gap_before = width, gap_now
            width = np.where(moving, np.clip(width - step, width / 100, room), width)
        limits: Floats = self.effect + sides * width
        return limits

    @cached_property
    def _fisher(self) -> Floats:
        """The p-values for less, two-sided and greater, on the first axis."""
        counts = np.broadcast_arrays(
            self.treatment.successes, self.treatment.n, self.control.successes, self.control.n
        )
        selected = self.exact & (self.compute_null_variance(0.0) > 0)
        p_values = np.full((3, *self.effect.shape), np.nan)
        if selected.any():
            p_values[:, selected] = _compute_fisher_p_values(*(count[selected] for count in counts))
        return p_values

    def compute_one_sided_p(self, sign: int, null: Floats | float = 0.0) -> Floats:
        score = super().compute_one_sided_p(sign, null)
        if not self.exact.any() or np.any(null):
            return score
        return np.where(self.exact, self._fisher[1 + sign], score)

    def compute_p_value(self, alternative: Alternative = "two-sided", null: float = 0.0) -> Floats:
        score = super().compute_p_value(alternative, null)
        if not self.exact.any() or alternative != "two-sided" or null:
            return score
        return np.where(self.exact, self._fisher[1], score)

    @ignore_float_errors
    def compute_criticals(self, significance: float, alternative: Alternative) -> Floats:
        criticals = super().compute_criticals(significance, alternative)
        if not self.exact.any():
            return criticals
        score = -self.sides * self.compute_statistic()
        exact = -scipy.special.ndtri(
            self.compute_p_value(alternative) / (2 if alternative == "two-sided" else 1)
        )
        disagree = self.exact & (score > 0) & ((score > criticals) != (exact > criticals))
        return np.where(disagree, criticals * score / np.maximum(exact, criticals / 2), criticals)


@ignore_float_errors
def estimate_rate(sample: Summaries) -> Rate:
    effect = sample.successes / sample.n
    return Rate(effect=effect, variance=_compute_wald_variance(sample), n=sample.n)


@ignore_float_errors
def estimate_rate_difference(
    control: Summaries, treatment: Summaries, *, exact: Flags | bool = False, name: str = "z"
) -> RateDifference:
    control, treatment = (
        Summaries(arm.n, arm.successes / arm.n, arm.variance) for arm in (control, treatment)
    )
    effect = treatment.mean - control.mean
    return RateDifference(
        effect=effect,
        variance=_compute_wald_variance(control) + _compute_wald_variance(treatment),
        test=np.where(exact, "fisher", name),
        control=control,
        treatment=treatment,
        exact=np.broadcast_to(exact, effect.shape),
    )


def _compute_wald_variance(sample: Summaries) -> Floats:
    """With a success and a failure added (Agresti and Caffo 2000), so that it is never zero."""
    smoothed = (sample.successes + 1) / (sample.n + 2)
    return smoothed * (1 - smoothed) / sample.n


@ignore_float_errors
def _compute_fisher_p_values(x1: Floats, n1: Floats, x0: Floats, n0: Floats) -> Floats:
    """As `scipy.stats.fisher_exact`, for all of a report's tables in one pass."""
    x1, n1, x0, n0 = (count[:, None] for count in (x1, n1, x0, n0))
    ones, total = x1 + x0, n1 + n0
    centre = ones * n1 / total
    variance = centre * (1 - ones / total) * n0 / total
    spread, distance = np.sqrt(variance), np.abs(x1 - centre)
    # Tables further out than this add nothing that a float can hold, even in a skewed tail.
    reach = np.minimum(1.5 * distance, 60 * spread + 300) + 9 * spread + 15
    lowest, highest = np.maximum(ones - n0, 0), np.minimum(ones, n1)
    first, last = np.floor(centre - reach), np.ceil(centre + reach)
    first, last = np.maximum(lowest, first), np.minimum(highest, last)
    k = first + np.arange((last - first).max() + 1)
    numerator, denominator = (ones - k + 1) * (n1 - k + 1), k * (n0 - ones + k)
    steps = np.log(numerator / denominator)
    steps[:, 0] = 0
    log_mass = np.where(k <= last, steps, -np.inf).cumsum(axis=1)
    mass = np.exp(log_mass - log_mass.max(axis=1, keepdims=True))
    observed = (mass * (k == x1)).sum(axis=1, keepdims=True)
    tails = np.stack([k <= x1, mass <= observed * (1 + 1e-9), k >= x1])
    p_values: Floats = np.minimum((mass * tails).sum(axis=2) / mass.sum(axis=1), 1)
    return p_values
