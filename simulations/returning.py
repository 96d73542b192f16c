"""A population whose users come back, some far more often than others.

Each user visits at random at their own rate, and enrols at the first visit, so the heavy users
enrol first. A user's history is a pattern: whether they convert in each of four weeks. Drawing the
count of each pattern gives the same cells as following every user, at a cost that ignores size.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import Literal, get_args

import numpy as np
import scipy

from bandit.analysis import Aggregates, CellMoments, Cells, Progress, Rules, compute_exposure_ends
from bandit.analysis.schedule import PLANNED_LOOKS, SEQUENTIAL_SIZE
from bandit.errors import InvalidInput
from bandit.experiment import DAY
from bandit.policy.arrays import Floats, Ints
from bandit.validation import format_choices
from simulations.world import require_range

Gain = Literal["lasting", "novelty", "sooner"]

_WINDOW_DAYS = 7
_LATENESS_DAYS = 2
_ACTIVITY_LEVELS = 64  # quantiles of the gamma distribution
_TIME_GRID = np.arange(1, 24 * 20 * PLANNED_LOOKS) / 24  # days, by the hour
_PATTERNS = (np.arange(16)[:, None] >> np.arange(4)) & 1  # [pattern, week]
_COLUMNS = ("value", "value:1", "value:2", "value:3", "repeat")
_VECTORS = np.column_stack([_PATTERNS, _PATTERNS[:, 0] * _PATTERNS[:, 1]]).astype(np.float64)


@dataclass(frozen=True, kw_only=True)
class Population:
    """Returning users. An arm's rate is the share of its units that convert in their first week.

    `gain` says what becomes of a challenger's difference from control. A `lasting` one holds at
    every visit, a `novelty` is gone after a user's first week, and a `sooner` one only brings
    forward conversions that control gets in the next three weeks.
    """

    visits_per_week: float = 1.0  # the mean over users
    activity_shape: float = 0.5  # of their gamma distribution; smaller is more uneven
    newcomer_share: float = 0.5  # of the planned units: users who first appear during the test
    gain: Gain = "lasting"
    converts_once: bool = False

    def __post_init__(self) -> None:
        require_range("visits_per_week", self.visits_per_week, 0.01, 1_000)
        require_range("activity_shape", self.activity_shape, 0.05, 1_000)
        require_range("newcomer_share", self.newcomer_share, 0.1, 1)
        if self.gain not in get_args(Gain):
            raise InvalidInput(f"no gain is named {self.gain!r} ({format_choices(get_args(Gain))})")

    @property
    def daily_visits(self) -> Floats:
        """The visit rate of each of the equally common activity levels."""
        levels = (np.arange(_ACTIVITY_LEVELS) + 0.5) / _ACTIVITY_LEVELS
        quantiles = scipy.special.gammaincinv(self.activity_shape, levels)
        return np.asarray(quantiles / quantiles.mean() * self.visits_per_week / 7)

    def compute_enrolled(self, days: Floats) -> Floats:
        """Return the share of the planned units that has enrolled by `days`, as [day, level].

        The population is as large as reaches the planned size at the minimum duration.
        """
        seen, planned = (-np.expm1(-np.outer(t, self.daily_visits)) for t in (days, PLANNED_LOOKS))
        newcomers = days[:, None] / PLANNED_LOOKS / _ACTIVITY_LEVELS
        share = self.newcomer_share
        return np.asarray((1 - share) * seen / planned.sum() + share * newcomers)


@dataclass(frozen=True)
class ReturningTest:
    """The drawn data of one test, to its last period."""

    rules: Rules
    counts: Ints  # [period, arm, pattern]
    period_ends: Floats  # in days

    @classmethod
    def draw_units(
        cls, population: Population, rules: Rules, rates: Floats, rng: np.random.Generator
    ) -> ReturningTest:
        """Draw a test under `rules` of arms with these first-week `rates`, control first."""
        assert rules.weights and rules.required_units  # noqa: S101
        size = SEQUENTIAL_SIZE if rules.design == "sequential" else 1
        ends, mix = _schedule_periods(population, size)
        arrivals = rng.poisson(mix.sum(axis=1) * sum(rules.required_units.values()))
        units = rng.multinomial(arrivals, list(rules.weights.values()))
        patterns = [_compute_patterns(population, size, rate, rates[0]) for rate in rates.tolist()]
        return cls(rules, rng.multinomial(units, np.stack(patterns, axis=1)), ends)

    def build_inputs(self, period_count: int) -> tuple[Aggregates, Progress]:
        """Return a report's inputs at the time when the first `period_count` periods mature."""
        counts = self.counts[:period_count].reshape(-1, len(_PATTERNS))
        units = counts.sum(axis=1)
        totals = counts @ _VECTORS
        mean = totals / np.maximum(units, 1)[:, None]
        scatter = (counts[:, None] * _VECTORS.T) @ _VECTORS - totals[:, :, None] * mean[:, None]
        period, arm = np.divmod(np.arange(len(units)), self.counts.shape[1])
        first_window = CellMoments(_COLUMNS[:1], mean[:, :1], scatter[:, :1, :1])
        aggregates = Aggregates(
            arms=tuple(self.rules.weights or ()),
            parts=(),
            cells=Cells(arm, period, np.zeros_like(arm), units),
            metrics={self.rules.metrics[0].name: first_window},
            follow_up=CellMoments(_COLUMNS, mean, scatter),
        )
        ends = tuple((DAY * self.period_ends[:period_count]).tolist())
        maturity = (_WINDOW_DAYS + _LATENESS_DAYS) * DAY
        return aggregates, Progress(
            elapsed_seconds=ends[-1] + maturity,
            period_ends=ends,
            matured_periods=period_count,
            enrolment_closed=period_count == len(self.counts),
            maturity_seconds=maturity,
            matures_in_seconds=0.0,
            exposure_ends=compute_exposure_ends(_WINDOW_DAYS * DAY, PLANNED_LOOKS * DAY),
            exposure_delay_seconds=_LATENESS_DAYS * DAY,
        )


@lru_cache
def _schedule_periods(population: Population, size: int) -> tuple[Floats, Floats]:
    """Return the periods of a test of `size` times the planned units, by the server's rule.

    They are given as each one's end in days, and its share of the planned units by activity level.
    """
    enrolled = population.compute_enrolled(_TIME_GRID).sum(axis=1)
    close = float(np.interp(size, enrolled, _TIME_GRID))
    ends = [0.0]
    while ends[-1] < close:
        full = np.interp(ends[-1], _TIME_GRID, enrolled, left=0) + 1 / PLANNED_LOOKS
        ends.append(min(max(ends[-1] + 1, float(np.interp(full, enrolled, _TIME_GRID))), close))
    days = np.array(ends).round(6)
    return days[1:], np.diff(population.compute_enrolled(days), axis=0)


@lru_cache
def _compute_patterns(population: Population, size: int, rate: float, control: float) -> Floats:
    """Return the probabilities [period, pattern] in an arm with `rate`, beside `control`'s."""
    is_sooner = population.gain == "sooner" and rate > control
    first = _compute_weekly_rates(population, control if is_sooner else rate)[:, :1]
    is_lasting = population.gain != "novelty" and not is_sooner
    later = _compute_weekly_rates(population, rate if is_lasting else control)[:, 1:]
    weekly = np.concatenate([first, later], axis=1)[:, None]
    patterns = np.where(_PATTERNS, weekly, 1 - weekly).prod(axis=-1)  # [level, pattern]
    index = np.arange(len(_PATTERNS))
    earliest = index & -index
    if population.converts_once:
        patterns = patterns @ np.eye(len(index))[earliest]
    if is_sooner:
        advanced = patterns @ np.eye(len(index))[np.where(index, index - earliest + 1, 0)]
        highest = _get_planned_mix(population) @ advanced @ _PATTERNS[:, 0]
        if rate > highest:
            raise InvalidInput(f"converting sooner gives a rate of {highest:.3g} at most: {rate:g}")
        patterns += (advanced - patterns) * (rate - control) / (highest - control)
    _, mix = _schedule_periods(population, size)
    return np.asarray(mix / mix.sum(axis=1, keepdims=True) @ patterns)


def _get_planned_mix(population: Population) -> Floats:
    return np.asarray(_schedule_periods(population, 1)[1].sum(axis=0))


def _compute_weekly_rates(population: Population, rate: float) -> Floats:
    """Return the chance to convert as [level, week], given the first week's overall `rate`."""
    visits, mix = _WINDOW_DAYS * population.daily_visits[:, None], _get_planned_mix(population)
    is_first_week = np.arange(4) == 0  # it also has the visit that enrols the user

    def compute_rates(per_visit: float) -> Floats:
        return np.asarray(1 - np.exp(-per_visit * visits) * (1 - per_visit * is_first_week))

    def compute_excess(per_visit: float) -> float:
        return float(np.average(compute_rates(per_visit)[:, 0], weights=mix) - rate)

    return compute_rates(scipy.optimize.brentq(compute_excess, 0, 1))
