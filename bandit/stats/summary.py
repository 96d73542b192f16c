"""A sample reduced to its size, mean and variance."""

import math
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from bandit.errors import InvalidInput

Floats = NDArray[np.float64]
Flags = NDArray[np.bool_]

# In arrays NaN stands for "cannot be computed". It becomes None before a caller sees it.
ignore_float_errors = np.errstate(all="ignore")


@dataclass(frozen=True)
class Summary:
    """One sample. `variance` divides by n - 1; `binary` says that every value is 0 or 1."""

    n: float
    mean: float
    variance: float
    binary: bool = False

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (self.n, self.mean, self.variance))):
            raise InvalidInput("a sample's size, mean and variance must be finite")
        if self.n < 0 or self.variance < 0:
            raise InvalidInput("a sample's size and variance cannot be negative")

    @classmethod
    def of(cls, sample: Sample) -> Summary:
        """The summary of an array of values."""
        if isinstance(sample, Summary):
            return sample
        values = as_values(sample)
        if not values.size:
            return cls(0, 0.0, 0.0, binary=True)
        if ((values == 0) | (values == 1)).all():
            return cls.of_counts(int(values.sum()), values.size)
        if values.min() == values.max():
            return cls(values.size, float(values[0]), 0.0)
        return cls(values.size, float(values.mean()), float(values.var(ddof=1)))

    @classmethod
    def of_counts(cls, successes: int, trials: int) -> Self:
        """The summary of `trials` values, of which `successes` are 1 and the others 0."""
        if not 0 <= successes <= trials or successes % 1 or trials % 1:
            raise InvalidInput(f"{successes} successes in {trials} trials is not possible")
        rate = successes / max(trials, 1)
        return cls(trials, rate, rate * (1 - rate) * trials / max(trials - 1, 1), binary=True)

    def __add__(self, other: Summary) -> Summary:
        """The summary of both samples together."""
        if not self.n or not other.n:
            return self if self.n else other
        n, gap = self.n + other.n, other.mean - self.mean
        within = (self.n - 1) * self.variance + (other.n - 1) * other.variance
        variance = (within + gap**2 * self.n * other.n / n) / (n - 1)
        return Summary(n, self.mean + gap * other.n / n, variance, self.binary and other.binary)


Sample = ArrayLike | Summary


@dataclass(frozen=True)
class Summaries:
    """Many samples at once, as arrays that broadcast together."""

    n: Floats
    mean: Floats
    variance: Floats

    @classmethod
    def from_samples(cls, *samples: Sample) -> Self:
        rows = [(each.n, each.mean, each.variance) for each in map(Summary.of, samples)]
        n, mean, variance = np.array(rows, dtype=float).reshape(-1, 3).T
        return cls(n, np.where(n > 0, mean, np.nan), np.where(n > 1, variance, np.nan))

    def __getitem__(self, index: Any) -> Summaries:
        return Summaries(self.n[index], self.mean[index], self.variance[index])

    @property
    def successes(self) -> Floats:
        """The number of ones in a binary sample."""
        return np.rint(self.n * self.mean)


def as_values(sample: ArrayLike, *, missing: bool = False) -> Floats:
    """A flat array of finite numbers, with NaN only if `missing` values are allowed."""
    try:
        values = np.asarray(sample, dtype=float)
    except (TypeError, ValueError) as error:
        raise InvalidInput(f"a sample must be an array of numbers: {error}") from None
    if values.ndim != 1:
        raise InvalidInput(f"a sample must have one dimension, not {values.ndim}")
    bad = np.isinf(values) if missing else ~np.isfinite(values)
    if bad.any():
        index = int(bad.argmax())
        raise InvalidInput(f"the value at position {index} is {values[index]}, not a finite number")
    return values


def to_finite(value: Any) -> float | None:
    """A Python float, or None in place of NaN and infinity."""
    number = float(value)
    return number if math.isfinite(number) else None


def require_positive(value: float, field: str) -> None:
    if not 0 < value < math.inf:
        raise InvalidInput(f"{field} must be a positive number, not {value:g}", field=field)


def require_probability(value: float, field: str) -> None:
    if not 0 < value < 1:
        raise InvalidInput(f"{field} must be above 0 and below 1, not {value:g}", field=field)
