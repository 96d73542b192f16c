import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from statsmodels.stats.power import TTestIndPower
from statsmodels.stats.proportion import samplesize_proportions_2indep_onetail

from bandit.errors import InvalidInput
from bandit.stats import Design, days_needed
from bandit.stats.differences import estimate_difference, is_skewed
from bandit.stats.summary import Summaries

seeded = settings(derandomize=True, deadline=None, max_examples=50, database=None)


def test_the_examples_of_r_power_prop_test():
    assert Design(baseline=0.5).power(0.25, 50) == pytest.approx(0.740, abs=5e-4)
    assert Design(baseline=0.5).sample_size(0.25, 0.9) == pytest.approx(76.7, abs=0.05)
    strict = Design(baseline=0.5, significance=0.001)
    assert round(strict.sample_size(0.001, 0.9)) == 10_451_937


def test_five_to_five_and_a_half_percent_needs_31_234_units_an_arm():
    design = Design(baseline=0.05)
    assert design.units(design.sample_size(0.005)) == (31_234, 31_234)


@seeded
@given(st.floats(0.001, 0.8), st.floats(0.01, 0.2), st.floats(0.1, 9), st.floats(0.5, 0.99))
def test_rates_agree_with_statsmodels(baseline, lift, ratio, power):
    design, effect = Design(baseline=baseline, weights=(1, ratio)), baseline * lift
    n = design.sample_size(effect, power)
    known = samplesize_proportions_2indep_onetail(effect, baseline, power, ratio=1 / ratio)
    assume(not is_skewed(baseline, 0.9 * known / ratio, 0.9 * known))
    assume(not is_skewed(baseline + effect, 0.9 * known / ratio, 0.9 * known))
    assert n * ratio == pytest.approx(known)
    assert design.detectable_effect(n, power) == pytest.approx(effect)


@seeded
@given(st.floats(0.005, 0.8), st.floats(0.2, 5), st.floats(0.5, 0.99), st.integers(1, 4))
def test_means_agree_with_statsmodels(size, ratio, power, challengers):
    design = Design(variance=9, weights=(1, *[ratio] * challengers))
    n = design.sample_size(-3 * size, power)
    known = TTestIndPower().power(size, n, 0.025 / challengers, ratio, alternative="larger")
    assert known == pytest.approx(power)
    assert design.detectable_effect(n, power, lower=True) == pytest.approx(-3 * size)


def test_a_plan_that_will_take_fishers_test_has_its_power():
    design, rng = Design(baseline=0.001, weights=(9, 1)), np.random.default_rng(0)
    sizes = design.units(design.sample_size(0.0005))
    arms = [
        Summaries(np.full(40_000, n), rng.binomial(n, rate, 40_000) / n, np.nan)
        for n, rate in zip(sizes, (0.001, 0.0015), strict=True)
    ]
    assert (
        estimate_difference(*arms, binary=True).compute_p_value() < 0.05
    ).mean() == pytest.approx(0.8, abs=0.008)


def test_cuped_saves_its_share_of_the_units():
    plain, adjusted = Design(baseline=0.1), Design(baseline=0.1, variance_reduction=0.4)
    assert adjusted.sample_size(0.01) == pytest.approx(0.6 * plain.sample_size(0.01))


def test_days_are_whole():
    assert days_needed(10_001, 1_000) == 11


@pytest.mark.parametrize(
    ("call", "field"),
    [
        (lambda: Design(baseline=0), "baseline"),
        (lambda: Design(variance=-1), "variance"),
        (lambda: Design(baseline=0.5, weights=(1, 0)), "weights"),
        (lambda: Design(baseline=0.9).sample_size(0.2), "mde"),
        (lambda: Design(baseline=0.5).sample_size(1e-12), "mde"),
        (lambda: Design(baseline=0.5).sample_size(0.1, 80), "power"),
        (lambda: Design(baseline=0.9).detectable_effect(3), "n"),
    ],
)
def test_an_impossible_plan_names_its_field(call, field):
    with pytest.raises(InvalidInput) as raised:
        call()
    assert raised.value.field == field
