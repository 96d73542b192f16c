"""The growth of distinct units in explore, and the end of a test that a dry run derives from it."""

import asyncio
import math
from datetime import UTC, datetime

import numpy as np
import pytest

from bandit.engine.management import unit_growth
from bandit.engine.management.unit_growth import SampledUnit, UnitGrowth, fit_unit_growth
from bandit.experiment import DAY
from tests.support.journey import PLAN, build_requests, create_experiment, get_explore_totals

STICKY_DAYS = 7


def simulate_explore(explore_days, newcomers_per_day, sticky_days=STICKY_DAYS):
    """Return explore's units, and the sorted days of all first visits over 200 days."""
    rng = np.random.default_rng(1)
    newcomer_days = rng.uniform(0, 200, 200 * newcomers_per_day)
    visit_rates = rng.gamma(0.5, 2 / 7, 20_000 + len(newcomer_days))
    first_days = np.r_[rng.exponential(1 / visit_rates[:20_000]), newcomer_days]
    days, last_days, counts = first_days, first_days, np.zeros(len(first_days), int)
    while (has_trial := days < explore_days).any():
        counts, last_days = counts + has_trial, np.where(has_trial, days, last_days)
        days = days + sticky_days + rng.exponential(1 / visit_rates)
    units = [SampledUnit(n, day * DAY) for n, day in zip(counts, last_days, strict=True) if n]
    return units, np.sort(first_days)


@pytest.mark.parametrize("explore_days", [14, 28, 56])
@pytest.mark.parametrize("newcomers_per_day", [100, 400])
@pytest.mark.parametrize("size_ratio", [1, 1.25, 1.5])
def test_the_estimate_matches_the_enrolment_time_of_returning_units(
    explore_days, newcomers_per_day, size_ratio
):
    units, first_days = simulate_explore(explore_days, newcomers_per_day)
    trial_count = sum(unit.trial_count for unit in units)
    growth = fit_unit_growth(units[::4], trial_count, explore_days * DAY, STICKY_DAYS * DAY)
    required_count = int(size_ratio * len(units))
    assert growth.unit_count == pytest.approx(len(units), rel=0.03)
    expected_days = pytest.approx(first_days[required_count], rel=0.25)
    assert growth.estimate_seconds(required_count) / DAY == expected_days


@pytest.mark.parametrize("newcomers_per_day", [100, 400])
def test_the_estimate_holds_with_a_sticky_seconds_of_one_hour(newcomers_per_day):
    units, first_days = simulate_explore(14, newcomers_per_day, sticky_days=1 / 24)
    trial_count = sum(unit.trial_count for unit in units)
    growth = fit_unit_growth(units[::8], trial_count, 14 * DAY, 3_600)
    required_count = int(1.25 * len(units))
    expected_days = pytest.approx(first_days[required_count], rel=0.25)
    assert growth.estimate_seconds(required_count) / DAY == expected_days


def test_units_that_never_return_grow_linearly():
    units = [SampledUnit(1, seconds) for seconds in np.linspace(0, 28 * DAY, 1_000)]
    growth = fit_unit_growth(units, 5_000, 28 * DAY, 7 * DAY)
    assert growth.estimate_seconds(15_000) == pytest.approx(84 * DAY, rel=0.01)


def test_a_decline_in_traffic_within_sticky_seconds_is_not_extrapolated():
    units = [SampledUnit(1, DAY * share**3) for share in np.linspace(0, 1, 1_000)]
    assert fit_unit_growth(units, 1_000, DAY, 7 * DAY) == UnitGrowth(1_000, DAY, 1)


def test_an_empty_sample_counts_each_trial_as_a_unit():
    assert fit_unit_growth([], 3, DAY, 7 * DAY) == UnitGrowth(3, DAY, 1)


@pytest.mark.parametrize("exponent", [0, 1e-9])
def test_a_closed_population_never_exceeds_its_size(exponent):
    growth = UnitGrowth(1_000, DAY, exponent)
    assert (growth.estimate_seconds(1_000), growth.estimate_seconds(2_000)) == (DAY, math.inf)


@pytest.mark.anyio
async def test_a_dry_run_counts_a_returning_unit_once(engine, monkeypatch):
    growths = []

    def record_growth(sample, *arguments):
        growths.append((sample, fit_unit_growth(sample, *arguments)))
        return growths[-1][1]

    monkeypatch.setattr(unit_growth, "fit_unit_growth", record_growth)
    monkeypatch.setattr(unit_growth, "_MAX_SAMPLE_BUCKETS", 2**15)
    monkeypatch.setattr(unit_growth, "_MIN_UNITS_FOR_EXPONENT", 1)
    await create_experiment(engine, sticky_seconds=1, segments={"device": ["tv"]})
    requests = [each | {"segments": {"device": "tv"}} for each in build_requests(200)]
    await engine.choose_batch("shop", requests)
    await asyncio.sleep(1.05)
    await engine.choose_batch("shop", requests)
    assert await get_explore_totals(engine) == (400, 0)

    preview = await engine.freeze("shop", PLAN, dry_run=True)

    ((sample, growth),) = growths
    assert {unit.trial_count for unit in sample} == {2}
    assert all(1 < unit.last_trial_seconds <= growth.seconds for unit in sample)
    assert (growth.unit_count, growth.exponent) == (200, 0)
    assert preview.dry_run.units_per_second == 200 / growth.seconds
    assert preview.dry_run.total_units > 200
    assert preview.expected_end is None


@pytest.mark.anyio
async def test_a_dry_run_counts_a_slate_once_per_request(engine):
    created = await create_experiment(engine, arms="abcd", slate_size=3)
    await engine.choose_batch("shop", build_requests(100))
    preview = await engine.freeze("shop", PLAN | {"winner": "policy"}, dry_run=True)
    seconds = (preview.plan.frozen_at - created.history[0].at).total_seconds()
    assert preview.dry_run.units_per_second * seconds == pytest.approx(100)
    assert preview.expected_end > datetime.now(UTC)
