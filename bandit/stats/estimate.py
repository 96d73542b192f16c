"""Estimated effects, as arrays. A p-value and its interval always come from the same statistic."""

from dataclasses import dataclass
from typing import Literal, get_args

import numpy as np
import scipy
from numpy.typing import NDArray

from bandit.errors import InvalidInput
from bandit.stats.mixture import compute_mixture_critical, compute_mixture_p_value
from bandit.stats.summary import Floats, Summaries, ignore_float_errors, require_probability

Alternative = Literal["two-sided", "greater", "less"]


@dataclass(frozen=True)
class Baseline:
    """The estimate by which an effect is divided to make it relative."""

    mean: Floats
    variance: Floats
    covariance: Floats  # with the effect


@dataclass(frozen=True, kw_only=True)
class Estimate:
    """Effects whose errors, in standard errors, follow Student's t with `df` degrees of freedom.

    With `mixing`, p-values and intervals are always valid: they may be read after every unit.
    """

    effect: Floats
    variance: Floats
    df: Floats | float = np.inf
    test: NDArray[np.str_] | str = "z"
    mixing: Floats | None = None

    def compute_null_variance(self, null: Floats | float) -> Floats:
        """The variance of the estimate, were the true effect `null`."""
        return self.variance

    @ignore_float_errors
    def compute_statistic(self, null: Floats | float = 0.0) -> Floats:
        variance = self.compute_null_variance(null)
        return np.where(variance > 0, (self.effect - null) / np.sqrt(variance), np.nan)

    def compute_one_sided_p(self, sign: int, null: Floats | float = 0.0) -> Floats:
        """The p-value for an effect above `null` (sign 1) or below it (sign -1)."""
        statistic = sign * self.compute_statistic(null)
        if self.mixing is not None:
            return compute_mixture_p_value(np.maximum(statistic, 0), self.df, self.mixing)
        p_value: Floats = scipy.special.stdtr(self.df, -statistic)
        return p_value

    def compute_directional_p(self, sign: int, null: Floats | float = 0.0) -> Floats:
        """A p-value on the two-sided scale, counting only an effect on that side of `null`."""
        return np.minimum(
            self.compute_one_sided_p(sign, null) * (2 if self.mixing is None else 1), 1
        )

    def compute_p_value(self, alternative: Alternative = "two-sided", null: float = 0.0) -> Floats:
        if alternative != "two-sided":
            return self.compute_one_sided_p(1 if alternative == "greater" else -1, null)
        if self.mixing is not None:
            return compute_mixture_p_value(self.compute_statistic(null), self.df, self.mixing)
        p_value: Floats = 2 * scipy.special.stdtr(self.df, -np.abs(self.compute_statistic(null)))
        return p_value

    def compute_criticals(self, significance: float, alternative: Alternative) -> Floats:
        """How many standard errors each end of the interval lies away, as [end, ...]."""
        if self.mixing is not None:
            critical = compute_mixture_critical(significance, self.df, self.mixing)
        else:
            tails = 2 if alternative == "two-sided" else 1
            critical = -scipy.special.stdtrit(self.df, significance / tails)
        ends = np.stack([np.broadcast_to(critical, self.effect.shape)] * 2)
        if alternative != "two-sided":
            ends[int(alternative == "greater")] = np.nan
        return ends

    def compute_interval(
        self, significance: float, alternative: Alternative = "two-sided"
    ) -> Floats:
        """The effects that the test does not reject, as [end, ...]. An open end is NaN."""
        return self.compute_limits(self.compute_criticals(significance, alternative))

    @ignore_float_errors
    def compute_limits(self, criticals: Floats) -> Floats:
        """The effects at which the statistic reaches `criticals`."""
        error = np.sqrt(np.where(self.variance > 0, self.variance, np.nan))
        return self.effect + self.sides * criticals * error

    @property
    def sides(self) -> Floats:
        return np.array([-1.0, 1.0]).reshape(2, *[1] * self.effect.ndim)


@dataclass(frozen=True, kw_only=True)
class Difference(Estimate):
    """Treatment minus control."""

    control: Summaries
    treatment: Summaries

    @property
    def baseline(self) -> Baseline:
        """Control's mean, where the effect is the plain difference from it."""
        own, other = (arm.variance / arm.n for arm in (self.control, self.treatment))
        variance = self.compute_null_variance(0.0) * own / (own + other)
        return Baseline(self.control.mean, variance, -variance)

    @ignore_float_errors
    def compute_relative_limits(self, criticals: Floats, baseline: Baseline) -> Floats:
        """Return Fieller's interval for the effect over `baseline`; NaN if that may be zero."""
        total = self.compute_null_variance(0.0)
        scale, lift = np.abs(baseline.mean), self.effect
        square = scale**2 - criticals**2 * baseline.variance
        linear = lift * scale - criticals**2 * baseline.covariance * np.sign(baseline.mean)
        root = np.sqrt(linear**2 - square * (lift**2 - criticals**2 * total))
        limits: Floats = (linear + self.sides * root) / square
        return np.where((square > 0) & (total > 0), limits, np.nan)


def require_level(significance: float, alternative: str = "two-sided") -> None:
    require_probability(significance, "significance")
    if alternative not in get_args(Alternative):
        raise InvalidInput(
            f"alternative must be two-sided, greater or less, not {alternative!r}",
            field="alternative",
        )
