"""Sample size, power and detectable effect, as R's `power.prop.test` and `power.t.test`."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import scipy

from bandit.errors import InvalidInput
from bandit.stats.differences import is_skewed
from bandit.stats.estimate import Alternative, require_level
from bandit.stats.summary import require_positive, require_probability

MOST_UNITS = 1e15


@dataclass(frozen=True, kw_only=True)
class Design:
    """An experiment, apart from its size and its effect.

    Give `variance` for a mean, or only `baseline` for a rate. `weights` are the arms' shares,
    control first. The challengers share `significance` by Bonferroni's correction, and the figures
    hold for the smallest of them. A size `n` is the units in control.
    `variance_reduction` is CUPED's saving: the squared correlation with the covariate.
    """

    baseline: float | None = None
    variance: float | None = None
    significance: float = 0.05
    alternative: Alternative = "two-sided"
    weights: Sequence[float] = (1.0, 1.0)
    variance_reduction: float = 0.0

    def __post_init__(self) -> None:
        require_level(self.significance, self.alternative)
        if self.variance is not None:
            require_positive(self.variance, "variance")
        elif self.baseline is None:
            raise InvalidInput("give the baseline of a rate or the variance of a mean")
        elif not 0 < self.baseline < 1:
            raise InvalidInput(
                f"the baseline of a rate must be above 0 and below 1, not {self.baseline:g}",
                field="baseline",
            )
        if len(self.weights) < 2:
            raise InvalidInput("give a weight for control and for each challenger", field="weights")
        for weight in self.weights:
            require_positive(weight, "weights")
        if max(self.weights) > 1e9 * min(self.weights):
            raise InvalidInput("weights may differ by a factor of 1e9 at most", field="weights")
        if not 0 <= self.variance_reduction < 1:
            raise InvalidInput(
                "the variance reduction must be at least 0 and below 1", field="variance_reduction"
            )

    @property
    def tail(self) -> float:
        """The chance of a false positive in one direction, for one comparison."""
        sides = 2 if self.alternative == "two-sided" else 1
        return self.significance / (len(self.weights) - 1) / sides

    @property
    def ratio(self) -> float:
        """The units in the smallest challenger for each one in control."""
        return min(self.weights[1:]) / self.weights[0]

    def units(self, n: float) -> tuple[int, ...]:
        """Whole units for each arm, when control has `n`."""
        return tuple(math.ceil(round(n * weight / self.weights[0], 6)) for weight in self.weights)

    def power(self, effect: float, n: float) -> float:
        """The chance of a significant result in the effect's direction, with `n` in control."""
        self._require_effect(effect)
        self._require_size(n)
        return self._compute_power(effect, n)

    def sample_size(self, effect: float, power: float = 0.8) -> float:
        """The units that control needs, before rounding up."""
        self._require_effect(effect)
        self._require_power(power)
        if self._compute_power(effect, MOST_UNITS) < power:
            raise InvalidInput(
                f"an effect of {effect:g} needs more than {MOST_UNITS:g} units", field="mde"
            )
        if self._compute_power(effect, self._fewest) >= power:
            return self._fewest
        return _find_root(
            lambda n: self._compute_power(effect, n) - power, self._fewest, MOST_UNITS
        )

    def detectable_effect(self, n: float, power: float = 0.8, *, lower: bool = False) -> float:
        """The smallest rise, or fall if `lower`, that is found with this power."""
        self._require_size(n)
        self._require_power(power)
        sign = -1 if lower or self.alternative == "less" else 1
        if self.variance is not None:
            largest = 1e3 * math.sqrt(self.variance)
        else:
            largest = (self._rate if sign < 0 else 1 - self._rate) * (1 - 1e-12)
        if self._compute_power(sign * largest, n) < power:
            raise InvalidInput(
                f"no effect reaches a power of {power:g} with {n:g} units", field="n"
            )
        return sign * _find_root(
            lambda e: self._compute_power(sign * e, n) - power, largest * 1e-20, largest
        )

    @property
    def _rate(self) -> float:
        return self.baseline or 0.0

    @property
    def _fewest(self) -> float:
        return max(2.0, 2 / self.ratio)

    def _compute_power(self, effect: float, n: float) -> float:
        scale = (1 - self.variance_reduction) / n
        if self.variance is not None:
            shift = abs(effect) / math.sqrt(self.variance * scale * (1 + 1 / self.ratio))
            df = min(n * (1 + self.ratio) - 2, 1e8)
            critical = -scipy.special.stdtrit(df, self.tail)
            miss = scipy.special.nctdtr(df, shift, critical)
            return 1.0 if math.isnan(miss) else 1 - float(miss)  # NaN is an underflow
        control, treatment = self._rate, self._rate + effect
        pooled = (control + self.ratio * treatment) / (1 + self.ratio)
        null = math.sqrt(scale * pooled * (1 - pooled) * (1 + 1 / self.ratio))
        true = math.sqrt(
            scale * (control * (1 - control) + treatment * (1 - treatment) / self.ratio)
        )
        bar = -scipy.special.ndtri(self.tail) * null
        if is_skewed(
            pooled, n, n * self.ratio
        ):  # Fisher's test will be used, at half an event's cost
            bar += (1 + 1 / self.ratio) / n / 2
        return float(scipy.special.ndtr((abs(effect) - bar) / true))

    def _require_effect(self, effect: float) -> None:
        if not math.isfinite(effect) or effect == 0:
            raise InvalidInput("the effect must be a finite number other than 0", field="mde")
        if self.alternative == ("less" if effect > 0 else "greater"):
            raise InvalidInput(
                f"a test for {self.alternative!r} cannot find an effect of {effect:g}", field="mde"
            )
        if self.variance is None and not 0 <= self._rate + effect <= 1:
            raise InvalidInput(
                f"an effect of {effect:g} takes a rate of {self._rate:g} outside 0 to 1",
                field="mde",
            )

    def _require_size(self, n: float) -> None:
        if not self._fewest <= n <= MOST_UNITS:
            raise InvalidInput(f"each arm needs from 2 to {MOST_UNITS:g} units", field="n")

    def _require_power(self, power: float) -> None:
        require_probability(power, "power")
        if power <= self.significance:
            raise InvalidInput("power must be above the significance level", field="power")


def days_needed(units: float, units_per_day: float) -> int:
    """Whole days to enrol `units`, counting all arms, when that many new ones arrive a day."""
    require_positive(units_per_day, "units_per_day")
    if units > MOST_UNITS * units_per_day:
        raise InvalidInput(f"that traffic needs over {MOST_UNITS:g} days", field="units_per_day")
    return math.ceil(units / units_per_day)


def _find_root(compute_residual: Callable[[float], float], low: float, high: float) -> float:
    """Where a rising `compute_residual` reaches zero. scipy.optimize is too slow to import."""
    while low < (middle := math.sqrt(low) * math.sqrt(high)) < high:
        low, high = (middle, high) if compute_residual(middle) < 0 else (low, middle)
    return high
