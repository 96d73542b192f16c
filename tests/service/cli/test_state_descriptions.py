import pytest

from service.cli.rendering.policy_descriptions import describe_learning
from service.cli.rendering.report_text import select_time_unit
from service.cli.rendering.state_descriptions import describe_plan, format_arm_row, format_regret


@pytest.mark.parametrize(
    ("regret", "expected"),
    [
        (0.0419, "0.0419 of revenue, expected; now 0.000419 per 1,000 trials"),
        (41_900_000, "41,900,000 of revenue, expected; now 419,000 per 1,000 trials"),
    ],
)
def test_regret_keeps_its_digits_at_any_scale(regret, expected):
    state = {
        "phase": "explore",
        "arms": [{"trials": 1}],
        "metrics": [{"name": "revenue", "kind": "sum"}],
        "optimize": "revenue",
        "regret": regret,
        "regret_per_trial": regret / 1e5,
    }
    assert format_regret(state) == expected


@pytest.mark.parametrize(
    ("baseline", "variance", "expected"),
    [(0.05, None, "0.5 on a baseline of 0.05000;"), (None, 412.3, "0.5 at a variance of 412.3;")],
)
def test_a_plan_states_the_value_that_sized_it(baseline, variance, expected):
    plan = {
        **{"baseline": baseline, "variance": variance, "mde": 0.5, "practical_effect": 0.5},
        **{"weights": {}, "required_units": {}, "min_duration_seconds": 0, "burn_in_seconds": 0},
        **{"design": "fixed", "significance": 0.05, "power": 0.8},
    }
    assert dict(describe_plan(plan))["Detects"].startswith(expected)


def test_every_arm_of_a_control_slate_has_the_control_role():
    state = {"plan": None, "control": "a", "control_slate": ["a", "b"]}
    arm = {"active": True, "trials": 0, "successes": 0, "p_best": 0, "weight": 0}
    roles = [format_arm_row(state, arm | {"name": name})[1] for name in "abc"]
    assert roles == ["control", "control", ""]


@pytest.mark.parametrize(
    ("sticky", "anonymous", "expected"),
    [(True, False, "per unit"), (False, False, "per request"), (True, True, "per request")],
)
def test_a_policy_mean_names_its_denominator(sticky, anonymous, expected):
    state = {
        **{"sticky": sticky, "anonymous": anonymous, "optimize": "revenue", "position_bias": None},
        "arms": [{"successes": 1}],
        "personalization": {"terms": []},
        "learned_policy": {"mean": 4, "control_mean": 3, "p_beats_control": 0.9},
    }
    assert f"revenue {expected}," in dict(describe_learning(state))["Policy"]


@pytest.mark.parametrize(
    ("seconds", "expected"), [(8, "second"), (600, "minute"), (7_200, "hour"), (2e6, "day")]
)
def test_a_duration_selects_its_largest_time_unit(seconds, expected):
    assert select_time_unit(seconds)[0] == expected
