"""Estimates how explore's count of distinct units grows, from a sample of its stored trials.

A unit that returns after `sticky_seconds` is a new trial, but enrols in a test only once.
"""

import math
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from bandit.assignment.unit_mode import UnitMode
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.experiment import DAY
from bandit.store.assignments import read_current_trials
from bandit.store.keys import BUCKET_COUNT
from bandit.store.redis.connection import Connection

_SAMPLE_TRIAL_COUNT = 4_000
_MAX_SAMPLE_BUCKETS = 8_192
_MIN_UNITS_FOR_EXPONENT = 100
_MIN_RECENT_UNITS = 50
_WEEK = 7 * DAY


class SampledUnit(NamedTuple):
    trial_count: int
    last_trial_seconds: float  # from the start of the round


class UnitGrowth(NamedTuple):
    """The curve `unit_count * (t / seconds) ** exponent` of distinct units after t seconds."""

    unit_count: float
    seconds: float
    exponent: float = 1.0

    def estimate_seconds(self, unit_count: int) -> float:
        """Return the time to reach `unit_count` distinct units, which may be infinite."""
        ratio = unit_count / self.unit_count
        if ratio <= 1:  # the curve is concave, so its chord is an upper bound
            return self.seconds * ratio
        try:
            return self.seconds * math.pow(ratio, 1 / self.exponent)
        except ZeroDivisionError, OverflowError:
            return math.inf


async def read_unit_growth(
    connection: Connection, snapshot: ExperimentSnapshot, trial_count: int, now: datetime
) -> UnitGrowth | None:
    """Return the growth until `now` of the round with `trial_count` trials, or None if it has none.

    Per-request explore stores no units, so each of its requests counts as one: an upper bound.
    """
    seconds = (now - snapshot.round.started_at).total_seconds()
    if not trial_count or seconds <= 0:
        return None
    if snapshot.unit_mode is not UnitMode.STICKY:
        return UnitGrowth(trial_count / snapshot.variants.slate_size, seconds)
    sample = await _read_sample(connection, snapshot, trial_count)
    return fit_unit_growth(sample, trial_count, seconds, snapshot.experiment.sticky_seconds)


def fit_unit_growth(
    sample: Sequence[SampledUnit], trial_count: int, seconds: float, sticky_seconds: float | None
) -> UnitGrowth:
    """Fit the growth over `seconds` to a uniform `sample` of the units of `trial_count` trials."""
    if not sample:
        return UnitGrowth(trial_count, seconds)
    unit_count = trial_count * len(sample) / sum(unit.trial_count for unit in sample)
    end = max(unit.last_trial_seconds for unit in sample)
    # A shorter explore cannot distinguish returning units from a daily or weekly cycle.
    span = min(sticky_seconds or _WEEK, _WEEK)
    if end <= span or len(sample) < _MIN_UNITS_FOR_EXPONENT:
        return UnitGrowth(unit_count, seconds)
    if span < DAY or len(sample) * span / end < _MIN_RECENT_UNITS:
        # The latest `span` is too short to measure. By Good-Turing, the next trial is of a new
        # unit with the share of trials that are their unit's only one.
        single_count = sum(unit.trial_count == 1 for unit in sample)
        return UnitGrowth(unit_count, seconds, single_count / len(sample))
    # A unit that was first seen within `sticky_seconds` of `end` still has its first trial.
    start = end - min(span, end / 2)
    earlier_count = sum(unit.trial_count > 1 or unit.last_trial_seconds <= start for unit in sample)
    exponent = math.log(len(sample) / max(earlier_count, 1)) / math.log(end / start)
    return UnitGrowth(unit_count, seconds, min(exponent, 1.0))


async def _read_sample(
    connection: Connection, snapshot: ExperimentSnapshot, trial_count: int
) -> list[SampledUnit]:
    """Read the units of the first buckets. A keyed digest selects a unit's bucket uniformly."""
    bucket_count = math.ceil(BUCKET_COUNT * _SAMPLE_TRIAL_COUNT / trial_count)
    trials = await read_current_trials(
        connection, snapshot.keys, min(bucket_count, _MAX_SAMPLE_BUCKETS)
    )
    round_start = snapshot.round.started_at.timestamp()
    return [
        SampledUnit(trial.generation + 1, trial.started_ms / 1000 - round_start) for trial in trials
    ]
