from dataclasses import asdict, replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from pydantic import TypeAdapter

from bandit.analysis import Pause, Report, finalize_interim_report, revise_final_report
from bandit.experiment import Metric

PLAN = {"mde": 0.005, "required_units": {"control": 31_000, "new": 31_000}}


def list_alarms(report):
    return [(alarm.code, alarm.arm, alarm.metric) for alarm in report.alarms]


def build_winner(trial, n=20_000):
    test = trial(n, periods=4)
    return test.add_metric("conversion", "binary", test.draw_binary(0.05 + 0.03 * test.treated))


@pytest.mark.parametrize("design", ["fixed", "sequential"])
def test_an_arm_that_never_converts_alarms_from_open_windows_and_goes_on(trial, design):
    test = trial(1_200)
    test.add_metric("conversion", "binary", test.draw_binary(0.048 * ~test.treated))
    report = test.build_report(test.build_progress(0), design=design, on_harm="stop", **PLAN)
    assert (report.status, list_alarms(report)) == ("collecting", [("harm", "new", "conversion")])
    assert report.criteria[0].passed is None
    assert report.criteria[0].sentence.startswith("Open windows show new doing harm")


def test_percent_text_restates_the_figures_of_rates_and_no_others(trial):
    test = build_winner(trial)
    test.add_metric("revenue", "sum", np.full(test.n, 12.5), role="secondary")
    test.add_metric("up 0.5", "binary", np.ones(test.n), role="guardrail", goal="higher", limit=0.9)
    final, waiting = (test.build_report(each, **PLAN) for each in (None, test.build_progress(0)))
    assert final.percent_text[final.criteria[2].sentence].endswith("gain of 0.5\N{NBSP}pp.")
    assert final.guardrails[0].sentence.startswith("new has a mean up 0.5 of 1, ")
    assert "a mean up 0.5 of 100%, " in final.percent_text[final.guardrails[0].sentence]
    rate, amount, _ = (each.reason for each in waiting.comparisons)
    assert waiting.percent_text[rate].endswith("% for control.")
    assert "running mean is 12.5" in amount
    assert amount not in waiting.percent_text
    assert "\\x02" not in repr((final, waiting))


def test_open_windows_show_the_running_means_and_the_wait(trial):
    test = build_winner(trial)
    crashes = test.draw_binary(0.01)
    test.add_metric("crash", "binary", crashes, role="guardrail", goal="lower", margin=0.01)
    report = test.build_report(test.build_progress(0), **PLAN)
    mean = test.columns["conversion"]["value"][test.treated].mean()
    assert f"in about 4 days. The running mean is {mean:.4g}" in report.comparisons[0].reason
    assert "no data" not in str(report)
    assert [criterion.passed for criterion in report.criteria] == [None] * 5
    assert not report.alarms


@pytest.mark.parametrize("design", ["fixed", "sequential"])
@pytest.mark.parametrize(("on_harm", "verdict"), [("stop", "keep_control"), ("alert", None)])
def test_a_proven_breach_ends_the_test_unless_on_harm_is_alert(trial, design, on_harm, verdict):
    test = build_winner(trial, 200)
    unit = np.arange(test.n)
    test.add_events("latency", unit, test.rng.normal(50 + 1_950 * test.treated, 5), margin=5)
    report = test.build_report(test.build_progress(0), design=design, on_harm=on_harm, **PLAN)
    assert (report.verdict, list_alarms(report)) == (verdict, [("harm", "new", "latency")])
    assert "beyond its margin of 5" in report.reasons[0]


@pytest.mark.parametrize(("late", "verdict"), [(100, "ship"), (101, "invalid")])
def test_over_a_tenth_of_the_rewards_late_is_invalid(trial, late, verdict):
    test = build_winner(trial)
    counts = {"on_time_rewards": {"conversion": 900}, "late_rewards": {"conversion": late}}
    report = test.build_report(test.build_progress(**counts), **PLAN)
    assert (report.verdict, bool(report.criteria)) == (verdict, verdict == "ship")
    assert list_alarms(report) == [("late_rewards", None, "conversion")] * (late > 100)
    interim = finalize_interim_report(test.build_report(test.build_progress(1, **counts), **PLAN))
    assert (interim.verdict == "invalid") == (late > 100)

    metrics, progress = [Metric(name="conversion")], test.build_progress(**counts)
    stored = test.build_report(test.build_progress(), **PLAN)
    assert revise_final_report(stored, metrics, progress) == report
    stored = finalize_interim_report(test.build_report(test.build_progress(1), **PLAN))
    assert revise_final_report(stored, metrics, progress) == interim


@pytest.mark.parametrize("fault", ["shifted", "missing", None])
def test_a_covariate_that_the_arm_affects_is_not_used(trial, fault):
    test = trial(10_000)
    before = test.rng.normal(size=test.n)
    spend = before + test.rng.normal(0.15 * test.treated, 0.5)
    covariates = {"shifted": before + 0.3 * test.treated, None: before}
    covariates["missing"] = np.where(test.treated, np.nan, before)
    test.add_metric("spend", "sum", spend, covariate=1e3 + covariates[fault])
    report = test.build_report(mde=0.05)
    (comparison,) = report.comparisons
    is_unadjusted = comparison.effect == pytest.approx(comparison.mean - comparison.mean_control)
    assert (report.verdict, is_unadjusted) == ("ship", bool(fault))
    assert list_alarms(report) == [("covariate_imbalance", "new", "spend")] * bool(fault)


def test_a_dominant_unit_is_named_with_the_effect_without_it(trial):
    test = trial(19_000)
    spend = test.draw_binary(0.1 + 0.04 * test.treated) * test.rng.exponential(20, test.n)
    assert not test.add_metric("spend", "sum", spend).build_report(mde=0.3).alarms
    row = int(np.flatnonzero(~test.treated)[0])
    test.columns["spend"]["value"][row] = 15_000
    report = test.build_report(mde=0.3)
    others = np.arange(test.n) != row
    expected = spend[test.treated].mean() - spend[~test.treated & others].mean()
    assert list_alarms(report) == [("dominant_unit", "new", "spend")]
    assert f"row {row}, in control" in report.reasons[0]
    assert f"{expected:+.4g} without it" in report.reasons[0]
    assert "more units" not in " ".join(report.reasons).lower()


def test_pauses_and_retracted_units_are_stated(trial):
    test, start = build_winner(trial), datetime(2026, 3, 1, tzinfo=UTC)
    pauses = (Pause(start, start + timedelta(days=6)),)
    progress = test.build_progress(pauses=pauses, retracted_units={"new": 3})
    report = test.build_report(progress, **PLAN)
    assert (report.pauses, report.retracted_units) == (pauses, {"new": 3})
    assert "paused for 6 days from 2026-03-01" in report.notes[0]
    assert "3 in new" in report.notes[1]


def test_the_wait_of_a_paused_test_starts_when_it_resumes(trial):
    test, pause = build_winner(trial), Pause(datetime(2026, 3, 1, tzinfo=UTC), None)
    report = test.build_report(test.build_progress(0, pauses=(pause,)), **PLAN)
    assert report.reasons[-1].endswith("once the paused test is resumed.")


def test_a_report_stored_without_the_newer_fields_parses(trial):
    report = build_winner(trial).build_report(**PLAN)
    stored = asdict(report)
    for name in ("alarms", "pauses", "retracted_units"):
        del stored[name]
    del stored["srm"]["worst_period_label"], stored["srm"]["worst_period_observed"]
    del stored["novelty"][0]["by_exposure"], stored["novelty"][0]["fades_with_exposure"]
    srm = replace(report.srm, worst_period_label=None, worst_period_observed=None)
    assert TypeAdapter(Report).validate_python(stored) == replace(report, srm=srm)
