"""The arms' true rewards, and how they change during a run."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import rel_entr

from bandit import limits
from bandit.errors import InvalidInput
from bandit.metric import Goal
from bandit.policy.arrays import Floats

type PerArm = Sequence[float] | Sequence[Sequence[float]]

_LEVEL_SAMPLES = 256  # in one batch
_MAX_DELAY = 1e12
_MAX_SIGMA = 4.0


def seasonal_decline(progress: Floats) -> Floats:
    """Return three cycles of 30% around a level that falls from 1.5 to 0.5 over `progress`."""
    return (1 + 0.3 * np.sin(6 * np.pi * progress)) * (1.5 - progress)


def require_range(name: str, values: ArrayLike | None, minimum: float, maximum: float) -> None:
    """Raise InvalidInput unless the parameter `name` is None or has `values` within the bounds."""
    for value in () if values is None else np.ravel(values).tolist():
        if not minimum <= value <= maximum:
            bounds = f"between {minimum:,.12g} and {maximum:,.12g}"
            raise InvalidInput(f"{name} must be {bounds}, not {value:,.12g}")


@dataclass(frozen=True)
class World:
    """`rates` is one set of arms, or many sets that the runs take in turn.

    Unnamed arms are called "1", "2", ...: in the order given for one set, and best first for many.
    A success is worth 1, or with `values` a log-normal amount.
    """

    rates: PerArm
    names: Sequence[str] | None = None
    delay: float = 0  # mean steps from a trial to its reward, geometric
    drift: Callable[[Floats], Floats] | None = None  # progress from 0 to 1 -> factor on all rates
    swap_at: int | None = None  # the step at which the arms' ranking is reversed
    arrivals: Mapping[str, int] = field(default_factory=dict)  # late arm -> its first step
    goal: Goal = "higher"
    values: PerArm | None = None  # the mean value of a success, shaped like `rates`
    value_sigma: float | PerArm = 1.0  # the standard deviation of a value's logarithm

    def __post_init__(self) -> None:
        if self.goal not in ("higher", "lower"):
            raise InvalidInput(f"goal must be 'higher' or 'lower', not {self.goal!r}")
        for rates in self._split_sets(self.rates):
            if not 2 <= len(rates) <= limits.ARMS:
                raise InvalidInput(f"a world needs 2 to {limits.ARMS:,} arms, not {len(rates):,}")
        all_rates, values, sigmas = np.concatenate(self.parameter_sets, axis=1)
        require_range("rates", all_rates, 0, 1)
        require_range("values", values, 0, limits.VALUE)
        require_range("the value sigma", sigmas, 0, _MAX_SIGMA)
        require_range("the delay", self.delay, 0, _MAX_DELAY)
        arm_count = max(map(len, self.sets))
        if not len(set(self.arms)) == len(self.arms) == arm_count:
            raise InvalidInput(f"names must hold {arm_count} distinct names, one for each arm")
        for name in self.arrivals:
            if name not in self.arms:
                raise InvalidInput(f"the late arm {name!r} is none of {', '.join(self.arms[:20])}")
        if self.get_arrival_steps(min(map(len, self.sets))).min() > 0:
            raise InvalidInput("at least one arm must be present from the start")

    @cached_property
    def parameter_sets(self) -> list[Floats]:
        """For each set, the arms' rates, mean values and sigmas, shaped (3, arms)."""
        rate_sets = self._split_sets(self.rates)
        given = (1.0, 0.0) if self.values is None else (self.values, self.value_sigma)
        columns = [rate_sets]
        for name, column in zip(("values", "value_sigma"), given, strict=True):
            if isinstance(column, int | float):
                columns.append([np.full(len(rates), column) for rates in rate_sets])
                continue
            columns.append(self._split_sets(column))
            if list(map(len, columns[-1])) != list(map(len, rate_sets)):
                raise InvalidInput(f"{name} must have one number for each arm in rates")
        sets = [np.stack(rows) for rows in zip(*columns, strict=True)]
        if len(sets) == 1:
            return sets
        step = -1 if self.goal == "higher" else 1
        return [each[:, np.argsort(each[0] * each[1])[::step]] for each in sets]

    @cached_property
    def sets(self) -> list[Floats]:
        """For each set, the arms' rates."""
        return [parameters[0] for parameters in self.parameter_sets]

    @cached_property
    def arms(self) -> list[str]:
        if self.names is not None:
            return list(self.names)
        return [str(index + 1) for index in range(max(map(len, self.sets)))]

    @property
    def change_steps(self) -> list[int]:
        """The steps at which arms swap or arrive."""
        swaps = [] if self.swap_at is None else [self.swap_at]
        return sorted({*swaps, *self.arrivals.values()})

    def get_arrival_steps(self, arm_count: int) -> Floats:
        """Return the first step of each of the first `arm_count` arms."""
        return np.array([self.arrivals.get(name, 0) for name in self.arms[:arm_count]], np.float64)

    def compute_level(self, start: int, stop: int, horizon: int) -> float:
        """Return the mean factor on all rates from step `start` to `stop` of `horizon` steps."""
        if self.drift is None:
            return 1.0
        sample_count = min(stop - start, _LEVEL_SAMPLES)
        steps = start + (np.arange(sample_count) + 0.5) * ((stop - start) / sample_count)
        return float(np.mean(self.drift(steps / horizon)))

    def compute_lai_robbins(self, horizon: int) -> float | None:
        """Return the asymptotic bound on regret: log(horizon) * sum of gap / KL(arm, best arm).

        It is None unless there is one set of unchanging binary arms, and `horizon` holds the
        trials that the formula gives the worse arms.
        """
        if len(self.sets) > 1 or self.drift or self.change_steps or self.values is not None:
            return None
        rates = self.sets[0] if self.goal == "higher" else 1 - self.sets[0]
        best = rates.max()
        worse = rates[rates < best]
        divergence = rel_entr(worse, best) + rel_entr(1 - worse, 1 - best)
        trials = math.log(horizon) / np.maximum(divergence, 1e-300)
        return float(trials @ (best - worse)) if 0 < trials.sum() < horizon else None

    @staticmethod
    def _split_sets(column: PerArm) -> list[Floats]:
        has_many = len(column) > 0 and np.ndim(column[0]) > 0
        return [np.asarray(row, np.float64) for row in (column if has_many else [column])]
