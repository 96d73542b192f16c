import numpy as np
import pytest

from bandit.analysis import compute_exposure_ends, count_step_windows
from bandit.experiment import DAY, HOUR
from service.cli.rendering.report_plot import plot_report
from service.cli.rendering.report_text import print_report

PLAN = {"mde": 0.0125, "min_duration_seconds": 28 * DAY}


def draw_weeks(test, lifts, rates=0.1):
    """Return conversions as [unit, week], where the challenger's rate is multiplied by `lifts`."""
    chances = np.reshape(rates, (-1, 1)) * np.where(test.treated[:, None], lifts, 1)
    return test.rng.random((test.n, 4)) < chances


def build_final_report(test, **rules):
    return test.build_report(test.build_progress(), **PLAN | rules)


@pytest.mark.parametrize("design", ["fixed", "sequential"])
@pytest.mark.parametrize(
    ("later", "verdict"), [(0.75, "inconclusive"), (1, "inconclusive"), (1.25, "ship")]
)
def test_a_gain_ships_only_if_it_lasts_past_the_first_window(trial, design, later, verdict):
    test = trial(40_000, periods=28)
    test.add_weeks(draw_weeks(test, [1.25, later, later, later]))
    report = build_final_report(test, design=design)
    assert report.comparisons[0].effect == pytest.approx(0.025, abs=0.008)
    assert (report.verdict, report.novelty[0].fades_with_exposure) == (verdict, later <= 1)
    assert (report.novelty[0].steady_state is None) == (later <= 1)
    assert ("not seen to last" in report.reasons[0]) == (later <= 1)


def test_each_step_holds_the_units_that_had_completed_it(trial):
    test = trial(28_000, periods=28)
    weeks = draw_weeks(test, [1.25, 1, 1, 1])
    steps = build_final_report(test.add_weeks(weeks)).novelty[0].by_exposure
    assert [(step.start_days, step.end_days, step.n + step.n_control) for step in steps] == [
        (0, 7, 28_000),
        (7, 14, 21_000),
        (14, 21, 14_000),
        (21, 28, 7_000),
    ]
    rows = test.period < 14
    expected = weeks[rows & test.treated, 2].mean() - weeks[rows & ~test.treated, 2].mean()
    assert steps[2].effect == pytest.approx(expected)


def test_the_text_and_the_plot_show_the_effect_by_exposure(trial, capsys, tmp_path):
    test = trial(8_000, periods=28)
    report = build_final_report(test.add_weeks(draw_weeks(test, [1.25] * 4)))
    print_report(report)
    assert "21 to 28" in capsys.readouterr().out
    plot_report(report, tmp_path / "report.svg")
    assert "by days of exposure" in (tmp_path / "report.svg").read_text()


def test_rewards_in_unfinished_steps_do_not_change_the_report(trial):
    first, second = trial(8_000, periods=28), trial(8_000, periods=28)
    weeks = draw_weeks(first, [1.25] * 4)
    later = weeks.copy()
    later[second.period >= 14, 2:] = True
    report, other = map(build_final_report, (first.add_weeks(weeks), second.add_weeks(later)))
    assert report.verdict == other.verdict
    for step, counterpart in zip(
        report.novelty[0].by_exposure, other.novelty[0].by_exposure, strict=True
    ):
        assert step.ci == pytest.approx(counterpart.ci)


@pytest.mark.parametrize(("later", "verdict"), [(1, "inconclusive"), (1.25, "ship")])
def test_a_rate_per_decision_is_followed_too(trial, later, verdict):
    test = trial(10_000, periods=28)
    views = 1 + test.rng.poisson(3, (test.n, 4))
    rates = 0.1 * np.where(test.treated[:, None], [1.25, later, later, later], 1)
    test.add_weeks(test.rng.binomial(views, rates), events=views)
    assert build_final_report(test).verdict == verdict


def test_a_constant_relative_lift_ships_though_heavy_users_enrol_first(trial):
    test = trial(60_000, periods=28)
    test.add_weeks(draw_weeks(test, [1.25] * 4, 0.01 + 0.4 * np.exp(-test.period / 6)))
    report = build_final_report(test)
    assert report.novelty[0].second_half.effect < PLAN["mde"]
    assert report.verdict == "ship"


@pytest.mark.parametrize(
    ("window", "ends", "windows"),
    [
        (7 * DAY, (7, 14, 21, 28), (1, 1, 1)),
        (DAY, (1, 14, 21, 28), (13, 7, 7)),
        (HOUR, (1 / 24, 14, 21, 28), (32, 32, 32)),
        (22 * DAY, (22, 24, 26, 28), (1, 1, 1)),
        (28 * DAY, (), ()),
    ],
)
def test_the_steps_of_exposure_run_to_the_minimum_duration(window, ends, windows):
    steps = compute_exposure_ends(window, 28 * DAY)
    assert [end / DAY for end in steps] == pytest.approx(ends)
    assert count_step_windows(steps) == windows
