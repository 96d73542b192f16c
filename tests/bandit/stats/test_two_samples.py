import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from statsmodels.stats import proportion, weightstats

from bandit.errors import InvalidInput
from bandit.stats import (
    Summary,
    always_valid_test,
    chi_square_test,
    compare,
    equivalence_test,
    non_inferiority_test,
    z_test,
)

seeded = settings(derandomize=True, deadline=None, max_examples=80, database=None)
alternatives = st.sampled_from(["two-sided", "greater", "less"])
STATSMODELS = {"two-sided": "two-sided", "greater": "larger", "less": "smaller"}


@st.composite
def draw_counts(draw, max_count=100_000):
    n = draw(st.integers(1, max_count))
    return draw(st.integers(0, n) | st.integers(0, min(n, 20))), n


@st.composite
def draw_samples(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    return rng.normal(rng.normal(), rng.lognormal(), draw(st.integers(2, 200)))


def is_zero_excluded(ci):
    low, high = ci
    return (low is not None and low > 0) or (high is not None and high < 0)


def test_nist_handbook_student_t():
    usa, japan = Summary(249, 20.14458, 6.41470**2), Summary(79, 30.48101, 6.10771**2)
    result = compare(japan, usa, test="student")
    assert (result.statistic, result.df) == (pytest.approx(-12.62059, abs=1e-4), 326)


@seeded
@given(draw_samples(), draw_samples(), alternatives, st.sampled_from(["student", "welch"]))
def test_t_tests_agree_with_scipy(control, treatment, alternative, test):
    result = compare(control, treatment, test=test, alternative=alternative)
    known = stats.ttest_ind(
        treatment, control, equal_var=test == "student", alternative=alternative
    )
    ends = [end if np.isfinite(end) else None for end in known.confidence_interval()]
    assert (result.p_value, result.df) == pytest.approx((known.pvalue, known.df))
    assert list(result.ci) == pytest.approx(ends)
    summarised = map(Summary.of, (control, treatment))
    assert compare(*summarised, test=test, alternative=alternative) == result


@seeded
@given(draw_samples(), draw_samples(), alternatives)
def test_z_test_agrees_with_statsmodels(control, treatment, alternative):
    variances = (control.var(ddof=1), treatment.var(ddof=1))
    result = z_test(control, treatment, variances=variances, alternative=alternative)
    known = weightstats.CompareMeans.from_data(treatment, control).ztest_ind(
        STATSMODELS[alternative], usevar="unequal"
    )
    assert (result.statistic, result.p_value) == pytest.approx(known)


def test_known_variances_need_only_one_value():
    assert z_test([1.5], [4.5], variances=(4, 5)).statistic == pytest.approx(1)


@seeded
@given(draw_counts(), draw_counts(), alternatives)
@example((0, 2_210), (2_213, 12_184), "two-sided")
def test_rate_tests_agree_with_scipy_and_statsmodels(control, treatment, alternative):
    (x0, n0), (x1, n1) = control, treatment
    assume(0 < x0 + x1 < n0 + n1)
    table = [[x1, n1 - x1], [x0, n0 - x0]]
    pair = Summary.of_counts(*control), Summary.of_counts(*treatment)
    known = {
        "fisher": stats.fisher_exact(table, alternative).pvalue,
        "z": proportion.proportions_ztest([x1, x0], [n1, n0], 0, STATSMODELS[alternative])[1],
    }
    if alternative == "two-sided":
        known["chi-square"] = stats.chi2_contingency(table, correction=False).pvalue
    for test, p_value in known.items():
        result = compare(*pair, test=test, alternative=alternative)
        assert result.p_value == pytest.approx(p_value, rel=1e-6, abs=1e-250)


@settings(seeded, max_examples=400)
@given(
    draw_counts(60) | draw_counts(),
    draw_counts(60) | draw_counts(),
    alternatives,
    st.sampled_from(["fisher", "z"]),
)
def test_a_rate_interval_agrees_with_its_p_value(control, treatment, alternative, test):
    pair = Summary.of_counts(*control), Summary.of_counts(*treatment)
    result = compare(*pair, test=test, alternative=alternative)
    assume(result.p_value is not None and abs(result.p_value - 0.05) > 1e-9)
    assert is_zero_excluded(result.ci) == (result.p_value < 0.05)
    if result.relative_ci and None not in result.relative_ci:
        assert is_zero_excluded(result.relative_ci) == (result.p_value < 0.05)


@seeded
@given(draw_counts(30) | draw_counts(), draw_counts(30) | draw_counts())
@example((1, 1), (1, 160))
@example((1, 65_535), (1, 1))
@example((2, 26_804), (1, 1))
def test_the_score_interval_ends_where_the_score_is_critical(control, treatment):
    (x0, n0), (x1, n1) = control, treatment
    assume(0 < x0 + x1 < n0 + n1)
    result = compare(Summary.of_counts(*control), Summary.of_counts(*treatment), test="z")
    for end in (end for end in result.ci if abs(end) < 1):

        def compute_loss(p, end=end):
            return -stats.binom.logpmf([x0, x1], [n0, n1], np.clip([p, p + end], 0, 1)).sum()

        bounds = (max(0, -end), min(1, 1 - end))
        interior = optimize.minimize_scalar(compute_loss, bounds=bounds, options={"xatol": 1e-13}).x
        # The search stops about 1e-8 short of a bound, which matters to a sample of one unit.
        maximum_likelihood = min(*bounds, interior, key=compute_loss)
        rates = np.array([maximum_likelihood, maximum_likelihood + end])
        score = (result.effect - end) / np.sqrt((rates * (1 - rates) / [n0, n1]).sum())
        assert abs(score) == pytest.approx(1.959964, rel=2e-3)


def test_newcombes_example_of_mees_interval():
    result = compare(Summary.of_counts(48, 80), Summary.of_counts(56, 70), test="z")
    assert result.ci == pytest.approx((0.0533, 0.3377), abs=1e-4)


@seeded
@given(st.integers(2, 5), st.integers(2, 5), st.integers(0, 1000))
def test_chi_square_agrees_with_scipy(rows, columns, seed):
    table = np.random.default_rng(seed).integers(10, 30, (rows, columns))
    result = chi_square_test(table)
    assert result.p_value == pytest.approx(stats.chi2_contingency(table, correction=False).pvalue)
    assert result.effect == pytest.approx(stats.contingency.association(table))
    assert is_zero_excluded(result.ci) == (result.p_value < 0.05)


@seeded
@given(st.integers(0, 1000), st.floats(0.05, 1))
def test_margins_agree_with_statsmodels(seed, margin):
    control, treatment = np.random.default_rng(seed).normal(size=(2, 50))
    both, above, below = weightstats.ttost_ind(treatment, control, -margin, margin, "unequal")
    equivalent = equivalence_test(control, treatment, margin=margin)
    assert equivalent.p_value == pytest.approx(both)
    assert (max(map(abs, equivalent.ci)) < margin) == (both < 0.05)
    for lower, known in ((False, above), (True, below)):
        result = non_inferiority_test(control, treatment, margin=margin, lower_is_better=lower)
        assert result.p_value == pytest.approx(known[1])


def test_no_events_in_many_units_is_not_inferior():
    none = Summary.of_counts(0, 10_000)
    result = non_inferiority_test(none, none, margin=0.001, lower_is_better=True)
    assert result.p_value < 0.001
    assert result.ci == (None, pytest.approx(1.645**2 / 10_000, rel=0.01))


@pytest.mark.parametrize(
    ("control", "treatment", "test"),
    [
        (Summary.of_counts(500, 10_000), Summary.of_counts(550, 10_000), "z"),
        (Summary.of_counts(2, 1_000), Summary.of_counts(7, 1_000), "fisher"),
        (Summary.of_counts(180, 180_000), Summary.of_counts(25, 20_000), "fisher"),
        (Summary(1_000, 5, 9), Summary(1_000, 5, 4), "welch"),
        (Summary(9_000, 5, 9), Summary(1_000, 5, 4), "student"),
        (Summary(9_000, 5, 4), Summary(1_000, 5, 9), "welch"),
    ],
)
def test_the_choice_follows_the_data(control, treatment, test):
    result = compare(control, treatment)
    assert result.test == test
    assert result.test_reason


@pytest.mark.parametrize(
    ("control", "treatment", "reason"),
    [
        ([], [1.5, 2], "no data"),
        ([3.0], [1.5, 2], "single observation"),
        ([0.1] * 7, [0.1] * 9, "do not vary"),
        ([0.1] * 7, [0.3] * 9, "do not vary"),
        ([0] * 50, [0] * 50, "do not vary"),
    ],
)
def test_thin_or_constant_data_gives_a_reason(control, treatment, reason):
    for result in compare(control, treatment), always_valid_test(control, treatment, tau=1):
        assert (result.p_value, result.ci) == (None, None)
        assert reason in result.reason


def test_large_close_values_keep_their_variance():
    control, treatment = np.random.default_rng(0).normal(size=(2, 500))
    shifted = compare(control + 1e9, treatment + 1e9)
    assert shifted.p_value == pytest.approx(compare(control, treatment).p_value, rel=1e-4)


def test_the_always_valid_p_value_is_the_normal_mixture():
    result = always_valid_test(Summary(1e7, 0, 4), Summary(1e7, 0.003, 4), tau=0.002)
    ratio = stats.norm.pdf(0.003, scale=np.sqrt(8e-7 + 0.002**2)) / stats.norm.pdf(
        0.003, 0, 8e-7**0.5
    )
    assert result.p_value == pytest.approx(1 / ratio, rel=1e-4)


@seeded
@given(draw_samples(), draw_samples(), st.floats(0.01, 10))
def test_a_confidence_sequence_agrees_with_its_p_value(control, treatment, tau):
    result = always_valid_test(control, treatment, tau=tau)
    if result.ci is None:
        assert result.p_value is None
        assert "too little data" in result.reason
    else:
        assert is_zero_excluded(result.ci) == (result.p_value < 0.05)


def test_an_early_look_has_no_bounds():
    for pair in ([1.0, 2.0], [2.0, 4.0]), (Summary.of_counts(1, 900), Summary.of_counts(3, 100)):
        result = always_valid_test(*pair, tau=0.01)
        assert result.ci is None
        assert result.reason


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: compare([1, np.nan], [1, 2]), "position 1"),
        (lambda: compare(["a"], [1, 2]), "array of numbers"),
        (lambda: compare([1, 2], [1, 2], test="fisher"), "0 or 1"),
        (lambda: compare([1, 2], [1, 2], test="t"), "test must be"),
        (lambda: compare([1, 2], [1, 2], significance=5), "significance"),
        (lambda: compare([1, 2], [1, 2], alternative="up"), "alternative"),
        (lambda: Summary.of_counts(11, 10), "not possible"),
        (lambda: chi_square_test([[1, 2], [3]]), "rows of counts"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InvalidInput, match=message):
        call()
