import numpy as np
import pytest

from bandit.analysis import build_report
from bandit.experiment import DAY

PLAN = {
    "mde": 0.02,
    "required_units": {"control": 4_000, "new": 4_000},
    "min_duration_seconds": 28 * DAY,
}


def build_converting_trial(trial, gain, n=16_000, periods=56):
    test = trial(n, periods=periods)
    return test.add_metric("conversion", "binary", test.draw_binary(0.1 + gain * test.arm))


def test_an_unfinished_test_says_how_many_units_and_days_remain(trial):
    test = build_converting_trial(trial, 0.02, n=2_000, periods=10)
    test.arm = np.arange(test.n) % 2
    report = test.build_report(test.build_progress(3), **PLAN)
    assert (report.status, report.verdict, report.arm_verdicts) == ("collecting", None, {})
    assert report.remaining.units == {"control": 3_000, "new": 3_000}
    assert report.remaining.days == pytest.approx(30 + 7)
    assert "6,000 more units" in report.reasons[0]


def test_a_collecting_test_compares_only_matured_units_except_on_mean_guardrails(trial):
    test = build_converting_trial(trial, 0.2, periods=8)
    one = np.ones(test.n)
    test.add_metric(
        "wait",
        "mean",
        test.rng.normal(9, 1, test.n),
        events=one,
        role="guardrail",
        goal="higher",
        margin=1,
    )
    report = test.build_report(test.build_progress(2, closed=True), **PLAN)
    assert report.status == "collecting"
    assert [each.n + each.n_control for each in report.comparisons] == [4_000, 16_000]
    assert {each.p_value_kind for each in report.comparisons} == {"always_valid"}
    assert all(each.provisional for each in report.means)
    assert (sum(report.units.values()), report.remaining.days) == (16_000, 3)


def test_a_finished_fixed_test_is_judged_as_a_file_is(trial):
    test = build_converting_trial(trial, 0.04)
    report = test.build_report(test.build_progress(), **PLAN)
    assert report == test.build_report(**PLAN)
    assert report.comparisons[0].p_value_kind == "fixed"


@pytest.mark.parametrize("clustered", [False, True])
def test_a_sequential_verdict_does_not_depend_on_when_it_is_read(trial, clustered):
    test = trial(16_000, periods=56)
    if clustered:
        test.cluster = test.rng.integers(0, 1_500, test.n)
        test.arm = test.cluster % 2
    test.add_metric("conversion", "binary", test.draw_binary(0.1 - 0.03 * test.arm))
    aggregates, rules = test.build_aggregates(), test.build_rules(design="sequential", **PLAN)
    final = build_report(aggregates, rules, test.build_progress(56))
    assert (final.verdict, 1 < final.periods < 55) == ("keep_control", True)
    first, before, at, after = (
        build_report(aggregates, rules, test.build_progress(matured))
        for matured in (0, final.periods - 1, final.periods, final.periods + 1)
    )
    assert (first.status, before.status, at, after) == ("collecting", "collecting", final, final)
    assert first.comparisons[0].p_value is None
    assert (before.comparisons[0].p_value or 1) >= 0.05


@pytest.mark.parametrize(("gain", "verdict"), [(0.2, "ship"), (-0.09, "keep_control")])
def test_only_harm_ends_a_sequential_test_before_its_minimum_duration(trial, gain, verdict):
    test = build_converting_trial(trial, gain)
    report = test.build_report(test.build_progress(), design="sequential", **PLAN)
    assert report.verdict == verdict
    assert report.periods == 28 if gain > 0 else report.periods < 10


def test_looks_judged_in_batches_give_the_same_report(trial, monkeypatch):
    test = build_converting_trial(trial, 0.03)
    test.add_segment("device", "mobile", "desktop")
    whole = test.build_report(test.build_progress(), design="sequential", **PLAN)
    monkeypatch.setattr("bandit.analysis.schedule._MAX_BATCH_GROUPS", 30)
    assert test.build_report(test.build_progress(), design="sequential", **PLAN) == whole


def test_the_last_look_ends_a_sequential_test(trial):
    test = build_converting_trial(trial, 0.01, n=1_000)
    assert (
        test.build_report(test.build_progress(56), design="sequential", **PLAN).status
        == "collecting"
    )
    assert (
        test.build_report(test.build_progress(), design="sequential", **PLAN).verdict
        == "inconclusive"
    )
