import pytest

from bandit.analysis import Rules, compute_required_units, describe_ship_chances, ship_chances
from bandit.errors import InvalidInput
from bandit.experiment import Plan
from bandit.stats import Design

PLAN = {
    "kind": "binary",
    "ratio": False,
    "baseline": 0.05,
    "variance": None,
    "mde": 0.005,
    "goal": "higher",
    "significance": 0.05,
    "power": 0.8,
    "weights": {"new": 0.5, "old": 0.5},
    "control": "old",
}


def test_a_rate_is_sized_from_its_baseline_and_a_sum_from_its_variance():
    assert compute_required_units(**PLAN) == {"new": 31_234, "old": 31_234}
    assert compute_required_units(**PLAN | {"kind": "sum", "variance": 1, "mde": 0.5})["old"] == 64


def test_the_smallest_challenger_has_its_power_at_the_shared_significance():
    units = compute_required_units(
        **PLAN | {"weights": {"a": 0.1, "old": 0.6, "b": 0.3}, "goal": "lower"}
    )
    design = Design(baseline=0.05, significance=0.025, weights=(6, 1))
    assert design.power(-0.005, units["old"]) == pytest.approx(0.8, abs=1e-4)
    assert units["b"] == pytest.approx(3 * units["a"], abs=3)


@pytest.mark.parametrize(
    ("change", "field"),
    [
        ({"baseline": None}, "baseline"),
        ({"baseline": 1.0}, "baseline"),
        ({"kind": "mean"}, "variance"),
        ({"goal": "lower", "mde": 0.1}, "mde"),
        ({"control": "other"}, "weights"),
    ],
)
def test_a_plan_that_cannot_be_sized_names_the_field(change, field):
    with pytest.raises(InvalidInput) as raised:
        compute_required_units(**PLAN | change)
    assert raised.value.field == field


def test_an_effect_of_exactly_the_practical_size_ships_about_half_the_time():
    """The estimate lands above the truth half the time, and 2.5% of those show a fall."""
    chances = ship_chances(mde=0.01, min_duration_seconds=0)
    assert chances[1] == pytest.approx(0.49, abs=0.015)
    assert f"{chances[2]:.0%} of the time" in describe_ship_chances(chances)


def test_without_a_practical_threshold_the_chance_is_the_power():
    assert ship_chances(mde=0.01, practical_effect=0, min_duration_seconds=0)[1] == pytest.approx(
        0.8, abs=0.02
    )


def test_a_live_plan_gives_the_rules_its_correction_and_its_policy():
    plan = dict(Plan(mde=0.01, correction="benjamini-hochberg")) | {"required_units": None}
    rules = Rules.from_plan("old", [], plan | {"policy": {"terms": []}}, "stop")
    assert (rules.correction, rules.policy_arms) == ("benjamini-hochberg", ("policy",))
