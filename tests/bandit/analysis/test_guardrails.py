import numpy as np
import pytest

from bandit.analysis import ArmSums, find_breaches
from bandit.experiment import Metric


def build_latency_trial(trial, slow_share, **settings):
    """Return a winner with control's mean latency, and `slow_share` of events 200 ms slower."""
    test = trial(20_000, periods=4)
    test.add_metric("conversion", "binary", test.draw_binary(0.05 + 0.03 * test.treated))
    unit = np.repeat(np.arange(test.n), 1 + test.rng.poisson(2, test.n))
    extra = 200 * ((test.rng.random(len(unit)) < slow_share) - slow_share) * test.treated[unit]
    return test.add_events("latency", unit, test.rng.normal(50, 10, len(unit)) + extra, **settings)


@pytest.mark.parametrize("design", ["fixed", "sequential"])
@pytest.mark.parametrize("bound", [{"margin": 10}, {"limit": 100}])
@pytest.mark.parametrize(
    ("slow_share", "percentile", "verdict"),
    [(0.02, None, "ship"), (0.02, 99, "keep_control"), (0, 99, "ship")],
)
def test_a_percentile_sees_a_tail_that_the_mean_hides(
    trial, design, bound, slow_share, percentile, verdict
):
    test = build_latency_trial(trial, slow_share, percentile=percentile, **bound)
    report = test.build_report(test.build_progress(), mde=0.01, design=design)
    assert (report.verdict, report.guardrails[0].percentile) == (verdict, percentile)
    assert ("p99 latency" in report.guardrails[0].sentence) == bool(percentile)


def test_a_percentile_without_a_histogram_is_unproven(trial):
    test = build_latency_trial(trial, 0, percentile=99, margin=10)
    test.histograms.clear()
    report = test.build_report(mde=0.01)
    assert (report.verdict, report.guardrails[0].status) == ("inconclusive", "unproven")


def test_figures_on_either_side_of_a_limit_print_apart(trial):
    test = trial(1_000)
    test.add_metric("conversion", "binary", test.draw_binary(0.1))
    test.add_events("latency", np.arange(test.n), np.full(test.n, 1500.3), limit=1499.6)
    sentence = test.build_report().guardrails[0].sentence
    assert "of 1,500.3, significantly beyond its limit of 1,499.6" in sentence


def sum_events(events, units=None):
    counts, totals, squares = np.array([[len(e), e.sum(), e @ e] for e in events]).T
    return ArmSums(counts, totals, squares, counts if units is None else np.array(units))


def build_guardrail(**settings):
    return Metric(name="latency", kind="mean", role="guardrail", goal="lower", **settings)


@pytest.mark.parametrize("bound", [{"margin": 5}, {"limit": 100}])
@pytest.mark.parametrize("spread", [0, 5])
def test_explore_names_the_slow_arm_and_never_control(bound, spread):
    rng = np.random.default_rng(0)
    events = [rng.normal(mean, spread, n) for mean, n in ((50, 50), (2_000, 50), (52, 50), (0, 0))]
    guardrails = {build_guardrail(**bound): sum_events(events)}
    assert [alarm.arm for alarm in find_breaches(guardrails, "abcd", 0)] == ["b"]
    assert find_breaches(guardrails, "abcd", 1) == []


def test_many_events_of_a_few_units_prove_nothing():
    events = np.random.default_rng(0).normal([[50], [2_000]], 5, (2, 500))
    assert find_breaches({build_guardrail(margin=5): sum_events(events, [500, 3])}, "ab", 0) == []


def test_explore_judges_a_percentile_by_the_share_beyond_its_limit():
    counts = np.full(3, 5_000.0)
    sums = ArmSums(counts, 50 * counts, 2_600 * counts, counts, np.array([10.0, 50, 150]))
    (alarm,) = find_breaches({build_guardrail(limit=100, percentile=99): sums}, "abc", 0)
    assert alarm.message == "c has a p99 latency significantly beyond its limit of 100."
