"""Each way that an experiment can mislead, under both designs."""

import numpy as np
import pytest

from bandit.analysis import compute_required_units
from bandit.experiment import DAY

MDE = 0.02


@pytest.fixture(params=["fixed", "sequential"])
def scenario(request, trial):
    """A test at its planned size, for a rate of 10% or a sum with the same variance."""
    size = 1 if request.param == "fixed" else 2

    class Scenario(trial):
        def __init__(self, weights=None, times=1):
            weights = weights or {"control": 1, "new": 1}
            planned = compute_required_units(
                kind="binary",
                ratio=False,
                baseline=0.1,
                variance=None,
                mde=MDE,
                goal="higher",
                significance=0.05,
                power=0.8,
                weights=weights,
                control="control",
            )
            self.required = planned
            n = times * size * sum(planned.values())
            super().__init__(n, weights=weights, periods=28 * size, seed=1)

        def build_final_report(self):
            return self.build_report(
                self.build_progress(),
                mde=MDE,
                design=request.param,
                required_units=self.required,
                min_duration_seconds=28 * DAY,
            )

        def add_conversion(self, gain, **settings):
            return self.add_metric(
                "conversion", "binary", self.draw_binary(0.1 + gain * self.treated), **settings
            )

        def add_latency(self, cost, **bounds):
            events = self.rng.poisson(3, self.n)
            level = self.rng.normal(100 + cost * self.treated, 10)
            settings = {"role": "guardrail", "goal": "lower", **(bounds or {"margin": 5})}
            return self.add_metric("latency", "mean", events * level, events=events, **settings)

    return Scenario


def list_failed(report):
    return [each.name for each in report.criteria if each.passed is False]


def test_a_winner_ships_despite_many_metrics_segments_and_a_small_latency_cost(scenario):
    test = scenario().add_conversion(2 * MDE).add_latency(2)
    test.add_segment("device", "mobile", "desktop")
    test.add_segment("region", "north", "south", "east", "west")
    for name in "abcd":
        test.add_metric(name, "sum", test.rng.exponential(1, test.n))
    report = test.build_final_report()
    assert (report.status, report.verdict, report.winner) == ("final", "ship", "new")
    assert all(each.passed for each in report.criteria)


def test_equal_arms_do_not_ship(scenario):
    assert scenario().add_conversion(0).build_final_report().verdict in (
        "keep_control",
        "inconclusive",
    )


@pytest.mark.parametrize("primary", ["click", "revenue"])
def test_more_clicks_but_less_revenue_keeps_control(scenario, primary):
    test = scenario()
    role = {"click": "secondary", "revenue": "secondary", primary: "primary"}
    test.add_metric(
        "click", "binary", test.draw_binary(0.1 + 0.05 * test.treated), role=role["click"]
    )
    revenue = test.draw_binary(0.3 - 0.1 * test.treated) * test.rng.exponential(1, test.n)
    report = test.add_metric("revenue", "sum", revenue, role=role["revenue"]).build_final_report()
    assert report.verdict == "keep_control"
    assert "significantly worse than control on revenue" in report.reasons[0]


@pytest.mark.parametrize("bounds", [{"margin": 5}, {"limit": 105}])
def test_a_broken_guardrail_keeps_control(scenario, bounds):
    report = scenario().add_conversion(2 * MDE).add_latency(10, **bounds).build_final_report()
    assert report.verdict == "keep_control"
    assert [each.status for each in report.guardrails] == ["beyond"]


def test_a_guardrail_broken_in_one_segment_keeps_control(scenario):
    test = scenario().add_conversion(2 * MDE)
    slow = test.add_segment("region", "north", "south", "east", "west") == "east"
    report = test.add_latency(12 * slow).build_final_report()
    assert report.verdict == "keep_control"
    assert [each.value for each in report.guardrails if each.status == "beyond"] == ["east"]
    assert {"no_harm", "safe"} <= set(list_failed(report))
    assert "where region is east" in report.reasons[0]


def test_a_guardrail_without_data_does_not_pass(scenario):
    test = scenario().add_conversion(3 * MDE)
    zeros = np.zeros(test.n)
    report = test.add_metric(
        "latency", "mean", zeros, events=zeros, role="guardrail", goal="higher", margin=5
    ).build_final_report()
    assert (report.verdict, list_failed(report)) == ("inconclusive", ["safe"])


def test_guardrails_that_never_vary_pass(scenario):
    test = scenario().add_conversion(3 * MDE)
    requests = 1 + test.rng.poisson(2, test.n)
    guard = {"role": "guardrail", "goal": "lower"}
    test.add_metric(
        "latency", "mean", requests * (80.1 + test.treated), events=requests, margin=5, **guard
    )
    test.add_metric("crash", "binary", np.zeros(test.n), margin=0.01, limit=0.01, **guard)
    test.add_metric("coverage", "coverage", requests, events=requests, role="guardrail", limit=0.99)
    report = test.build_final_report()
    assert (report.verdict, report.coverage) == ("ship", {"control": 1, "new": 1})


def test_a_gain_that_harms_mobile_users_keeps_control(scenario):
    test = scenario()
    mobile = test.add_segment("device", "mobile", "desktop") == "mobile"
    report = test.add_conversion(np.where(mobile, -0.05, 0.15)).build_final_report()
    assert report.verdict == "keep_control"
    assert "where device is mobile" in report.reasons[0]


def test_a_gain_carried_by_one_segment_does_not_ship(scenario):
    test = scenario(times=4)
    seen = test.add_segment("seen_in_explore", "true", "false") == "true"
    report = test.add_conversion(0.1 * seen).build_final_report()
    assert (report.verdict, list_failed(report)) == ("inconclusive", ["consistent"])
    assert [each.value for each in report.segments[0].effects if each.carries_effect] == ["true"]


def test_a_loss_is_not_called_a_gain_that_may_not_last(scenario):
    report = scenario().add_conversion(-2 * MDE).build_final_report()
    (consistent,) = (each for each in report.criteria if each.name == "consistent")
    assert "gain" not in consistent.sentence


def test_an_effect_that_fades_over_the_calendar_does_not_ship(scenario):
    test = scenario(times=3)
    report = test.add_conversion(0.2 * np.exp(-test.period / 4)).build_final_report()
    assert report.verdict != "ship"
    assert "consistent" in list_failed(report)
    assert abs(report.novelty[0].steady_state.effect) < MDE


@pytest.mark.parametrize("base_rates", [[0.04, 0.02, 0.02, 0.02], [0, 0.03, 0.03, 0.04]])
def test_an_effect_that_fades_over_each_window_does_not_ship(scenario, base_rates):
    test = scenario(times=2)
    rates = base_rates + np.outer(test.treated, [0.06, 0, 0, 0])
    report = test.add_metric("orders", "sum", test.rng.poisson(rates)).build_final_report()
    assert (report.verdict, list_failed(report)) == ("inconclusive", ["consistent"])
    assert report.novelty[0].start_carries_effect
    assert report.novelty[0].by_age[0].effect == pytest.approx(0.06, abs=0.01)


@pytest.mark.parametrize("base_rates", [[0.07, 0.01, 0.01, 0.01], [0.1, 0, 0, 0]])
def test_a_steady_gain_ships_though_units_are_busiest_at_first(scenario, base_rates):
    test = scenario()
    orders = test.rng.poisson(np.outer(1 + 0.6 * test.treated, base_rates))
    assert test.add_metric("orders", "sum", orders).build_final_report().verdict == "ship"


def test_a_significant_but_trivial_effect_does_not_ship(scenario):
    report = scenario(times=40).add_conversion(MDE / 3).build_final_report()
    assert (report.verdict, list_failed(report)[0]) == ("keep_control", "practical")
    assert report.comparisons[0].p_value < 0.05


def test_an_arm_that_only_converts_sooner_does_not_ship(scenario):
    test = scenario()
    quarter = np.where(test.treated, 0, test.rng.integers(0, 4, test.n))
    report = test.add_metric(
        "conversion", "binary", np.eye(4)[quarter] * test.draw_binary(0.1)[:, None]
    ).build_final_report()
    assert report.verdict != "ship"
    assert report.novelty[0].by_age[0].effect > 2 * MDE


def test_a_split_that_loses_a_tenth_of_one_arm_is_invalid(scenario):
    test = scenario(times=2).add_conversion(2 * MDE)
    test.kept = test.draw_binary(1 - 0.1 * test.treated) > 0
    report = test.build_final_report()
    assert (report.verdict, report.winner, report.srm.alarm) == ("invalid", None, True)
    assert (report.criteria, [alarm.code for alarm in report.alarms]) == ((), ["sample_ratio"])


def test_a_split_broken_in_one_period_is_invalid(scenario):
    test = scenario(times=4).add_conversion(2 * MDE)
    test.kept = test.draw_binary(1 - 0.35 * test.treated * (test.period == 3)) > 0
    report = test.build_final_report()
    assert (report.verdict, report.srm.worst_period) == ("invalid", 3)


def test_a_clustered_test_is_judged_by_its_clusters(scenario):
    test = scenario(times=2)
    sizes = test.rng.lognormal(0, 1, 400)
    test.cluster = test.rng.choice(400, test.n, p=sizes / sizes.sum())
    test.arm = test.rng.integers(0, 2, 400)[test.cluster]
    report = test.add_conversion(3 * MDE).build_final_report()
    assert (report.verdict, report.srm.counted) == ("ship", "clusters")
    assert sum(report.srm.observed.values()) <= 400


def test_the_best_of_several_challengers_ships_on_uneven_weights(scenario):
    test = scenario({"control": 5, "bad": 2, "good": 1, "best": 2})
    report = test.add_conversion(np.array([0, -0.04, 0.05, 0.09])[test.arm]).build_final_report()
    assert (report.verdict, report.winner) == ("ship", "best")
    assert report.arm_verdicts == {"bad": "keep_control", "good": "ship", "best": "ship"}


@pytest.mark.parametrize(("change", "verdict"), [(-0.05, "ship"), (0.05, "keep_control")])
def test_lower_can_be_better(scenario, change, verdict):
    assert scenario().add_conversion(change, goal="lower").build_final_report().verdict == verdict


@pytest.mark.parametrize(("desktop_gain", "verdict"), [(0, "ship"), (-0.05, "keep_control")])
def test_a_policy_may_gain_in_one_segment_but_not_harm_another(trial, desktop_gain, verdict):
    test = trial(40_000, weights={"control": 1, "policy": 1})
    is_mobile = test.add_segment("device", "mobile", "desktop") == "mobile"
    gain = np.where(is_mobile, 0.15, desktop_gain)
    test.add_metric("conversion", "binary", test.draw_binary(0.1 + gain * test.treated))
    assert test.build_report(mde=MDE, policy_arms=("policy",)).verdict == verdict
    assert test.build_report(mde=MDE).verdict != "ship"
