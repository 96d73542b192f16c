import itertools

import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.stats import multitest, proportion, weightstats

from bandit.errors import InvalidInput
from bandit.stats import cuped_test, ratio_test


def split_by_arm(test, *columns):
    return [tuple(column[test.arm == arm] for column in columns) for arm in (0, 1)]


def test_figures_agree_with_statsmodels(trial):
    test = trial(40_000, periods=9)
    test.add_segment("device", "mobile", "desktop")
    converted, spend = test.draw_binary(0.1 + 0.01 * test.treated), test.rng.normal(1e9, 5, test.n)
    test.add_metric("conversion", "binary", converted).add_metric("spend", "sum", spend)
    rate, mean = test.build_report().comparisons
    (control,), (new,) = split_by_arm(test, converted)
    counts = (new.sum(), len(new), control.sum(), len(control))
    expected = proportion.proportions_ztest(counts[::2], counts[1::2])[1]
    assert (rate.test, rate.p_value) == ("z", pytest.approx(expected))
    assert rate.ci == pytest.approx(proportion.confint_proportions_2indep(*counts), abs=1e-5)
    (control,), (new,) = split_by_arm(test, spend)
    expected = weightstats.CompareMeans.from_data(new, control).tconfint_diff(usevar="unequal")
    assert (mean.test, mean.ci) == ("welch", pytest.approx(expected, abs=1e-5))


def test_ratios_and_cuped_are_those_of_the_library(trial):
    test = trial(5_000, periods=5)
    views, before = 1 + test.rng.poisson(5, test.n), test.rng.normal(size=test.n)
    clicks, spend = test.rng.binomial(views, 0.2), before + test.rng.normal(size=test.n)
    before[::7] = np.nan
    test.add_metric("click", "binary", clicks, events=views).add_metric(
        "spend", "sum", spend, covariate=before
    )
    ratio, adjusted = test.build_report().comparisons
    assert ratio.ci == pytest.approx(ratio_test(*split_by_arm(test, clicks, views)).ci)
    expected = cuped_test(*split_by_arm(test, spend, before))
    assert adjusted.ci == pytest.approx(expected.ci)
    assert adjusted.variance_reduction == pytest.approx(expected.variance_reduction)


def test_clusters_that_span_periods_and_lone_units_agree_with_robust_regression(trial):
    test = trial(20_000, periods=6)
    groups = np.where(
        test.draw_binary(0.8), test.rng.integers(0, 2_000, test.n), 2_000 + np.arange(test.n)
    )
    test.cluster, test.arm = np.where(groups < 2_000, groups, -1), groups % 2
    spend = test.rng.normal(size=22_000)[groups] + test.rng.normal(size=test.n)
    report = test.add_metric("spend", "sum", spend).build_report()
    late = test.period >= 3
    for actual, rows in (
        (report.comparisons[0], late | ~late),
        (report.novelty[0].second_half, late),
    ):
        model = sm.OLS(spend[rows], sm.add_constant(test.arm[rows]))
        expected = model.fit(cov_type="cluster", cov_kwds={"groups": groups[rows]}).conf_int()[1]
        assert actual.ci == pytest.approx(tuple(expected), abs=2e-4)
    assert sum(report.srm.observed.values()) == len(set(groups))


def test_holm_runs_across_arms_and_across_secondary_metrics_with_segments(trial):
    test = trial(9_000, weights={"a": 1, "control": 1, "b": 1})
    test.add_segment("device", "mobile", "desktop")
    for name in "xyz":
        test.add_metric(name, "sum", test.rng.normal(0.04 * test.arm))
    report = test.build_report()
    parts = [effect for segment in report.segments for effect in segment.effects]
    for family in report.comparisons[:2], [*report.comparisons[2:], *parts]:
        expected = multitest.multipletests([each.p_value for each in family], method="holm")[1]
        assert [each.p_adjusted for each in family] == pytest.approx(expected)


def test_charigs_kidney_stones_are_a_simpson_reversal(trial):
    test, sizes = trial(700), [234, 36, 55, 25, 81, 6, 192, 71]
    test.arm = np.repeat([0, 1], 350)
    test.segments["stone"] = np.repeat(["small", "small", "large", "large"] * 2, sizes)
    report = test.add_metric("cured", "binary", np.repeat([1, 0] * 4, sizes)).build_report()
    assert report.segments[0].simpson_reversal
    assert "Simpson" in report.notes[0]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("student", stats.ttest_ind),
        ("welch", lambda a, b: stats.ttest_ind(a, b, equal_var=False)),
        ("ks", stats.ks_2samp),
        ("mann-whitney", stats.mannwhitneyu),
    ],
)
def test_a_named_test_is_used(trial, name, expected):
    test = trial(300)
    spend = test.rng.lognormal(0.2 * test.arm)
    (actual,) = test.add_metric("spend", "sum", spend).build_report(test=name).comparisons
    (control,), (new,) = split_by_arm(test, spend)
    assert (actual.test, actual.p_value) == (name, pytest.approx(expected(new, control).pvalue))


def test_a_named_test_leaves_alone_the_metrics_that_it_cannot_judge(trial):
    test = trial(3_000)
    test.add_metric("spend", "sum", test.rng.normal(size=test.n))
    with pytest.raises(InvalidInput, match="0 or 1"):
        test.build_report(test="fisher")
    report = test.add_metric("click", "binary", test.draw_binary(0.3)).build_report(test="fisher")
    assert [each.test for each in report.comparisons] == ["welch", "fisher"]


def test_without_an_mde_nothing_ships_and_the_report_says_why(trial):
    test = trial(10_000)
    report = test.add_metric(
        "click", "binary", test.draw_binary(0.1 + 0.1 * test.arm)
    ).build_report()
    assert report.verdict == "inconclusive"
    assert "needs an mde" in report.reasons[0]
    assert len(report.notes) == 2


def test_a_one_sided_test_looks_one_way(trial):
    test = trial(10_000)
    test.add_metric("click", "binary", test.draw_binary(0.1 + 0.05 * test.arm))
    both, up, down = (
        test.build_report(mde=0.01, alternative=side) for side in ("two-sided", "greater", "less")
    )
    assert up.comparisons[0].p_value == pytest.approx(both.comparisons[0].p_value / 2)
    assert up.comparisons[0].ci[1] is None
    assert (up.verdict, down.verdict) == ("ship", "inconclusive")


def test_a_lopsided_exact_test_does_not_ship_on_its_one_tail(trial):
    test = trial(10_000, weights={"control": 9, "new": 1})
    test.arm = np.repeat([0, 1], [9_000, 1_000])
    report = test.add_metric(
        "order", "binary", np.repeat([1, 0, 1, 0], [16, 8_984, 5, 995])
    ).build_report(mde=0.001, significance=0.06)
    assert 0.03 < report.comparisons[0].p_value < 0.06
    assert report.verdict == "inconclusive"


def test_a_gain_confined_to_each_units_first_days_rarely_ships_at_the_planned_size(trial):
    verdicts, base_rates = [], np.array([0.05, 0.025, 0.015, 0.01])
    for seed in range(30):
        test = trial(7_850, periods=4, seed=seed)
        orders = test.rng.poisson(np.outer(test.arm, [5, 0, 0, 0]) / 100 + base_rates)
        verdicts.append(test.add_metric("orders", "sum", orders).build_report(mde=0.02).verdict)
    assert verdicts.count("ship") <= 2


def test_one_event_in_a_tiny_segment_breaches_no_guardrail(trial):
    test = trial(10_000)
    test.segments["plan"] = np.where(np.arange(test.n) < 6, "rare", "usual")
    test.arm[:6] = [1, 1, 1, 0, 0, 0]
    test.add_metric("click", "binary", test.draw_binary(0.1 + 0.1 * test.arm))
    test.add_metric(
        "crash", "binary", np.arange(test.n) == 0, role="guardrail", goal="lower", limit=0.01
    )
    assert test.build_report(mde=0.01).verdict == "ship"


@pytest.mark.parametrize("n", [0, 1, 2, 3, 5, 80])
@pytest.mark.parametrize("constant", [False, True])
def test_thin_or_constant_data_gives_valid_json_with_reasons(trial, n, constant):
    designs, stages = ("fixed", "sequential"), (None, 0, 1)
    for clustered, design, matured in itertools.product((False, True), designs, stages):
        test = trial(n, periods=min(n, 3), seed=n)
        test.add_segment("device", "mobile", "desktop")
        test.cluster = test.arm + 2 * (np.arange(n) % 3) if clustered else None
        value = np.full((n, 4), 0.1) if constant else test.rng.exponential(1, (n, 4))
        test.add_metric("spend", "sum", value, covariate=np.full(n, 0.7))
        test.add_metric("click", "binary", test.draw_binary(0 if constant else 0.5))
        events = test.rng.poisson(1, n)
        test.add_metric(
            "wait",
            "mean",
            value[:, 0] * events,
            events=events,
            role="guardrail",
            goal="higher",
            margin=1,
        )
        report = test.build_report(test.build_progress(matured), mde=0.1, design=design)
        assert report.verdict != "ship"
        for each in report.comparisons:
            assert each.reason or None not in (each.p_value, each.ci)
            if constant:
                assert (each.p_value, each.ci) == (None, None)
        for sentence in [*report.reasons, *(each.sentence for each in report.criteria)]:
            assert "None" not in sentence
            assert "nan" not in sentence
