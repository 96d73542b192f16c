from contextlib import nullcontext

import pytest

from bandit.errors import InvalidInput
from bandit.experiment import DAY, HOUR, Experiment
from bandit.validation import parse


def build_experiment(**fields):
    return parse(Experiment, {"name": "shop", "arms": ["a", "b"]} | fields)


def test_only_a_name_and_arms_are_required():
    shop = build_experiment()
    assert (shop.control, shop.sticky, shop.anonymous) == ("a", True, False)
    assert (shop.primary.name, shop.primary.kind) == (shop.optimize, "binary")
    assert (shop.optimize, shop.uniform_share) == ("conversion", 0.01)
    assert (shop.surface, shop.traffic, shop.lateness_seconds) == ("shop", (0, 1), 48 * HOUR)
    assert Experiment.model_validate_json(shop.model_dump_json()) == shop


@pytest.mark.parametrize(
    ("fields", "window"),
    [
        ({}, 7 * DAY),
        ({"sticky": False}, HOUR),
        ({"anonymous": True}, HOUR),
        ({"window_seconds": 1}, 1),
        ({"window_seconds": 1, "metrics": [{"name": "click", "window_seconds": 2}]}, 2),
    ],
)
def test_a_window_is_the_metrics_the_experiments_or_its_trials_default(fields, window):
    shop = build_experiment(**fields)
    assert shop.get_window_seconds(shop.primary) == window


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"name": "../up"}, "name"),
        ({"name": "shop\n"}, "name"),
        ({"arms": []}, "arms"),
        ({"arms": ["a"]}, "arms"),
        ({"arms": ["a", "a"]}, "arms"),
        ({"arms": ["a", ""]}, "arms.1.name"),
        ({"arms": ["a", {"name": "b", "payload": float("nan")}]}, "arms.1.payload"),
        ({"arms": ["a", {"name": "b", "prior": {"alpha": 0}}]}, "arms.1.prior.alpha"),
        ({"control": "z"}, "control"),
        ({"sticky": "no"}, "sticky"),
        ({"stiky": False}, "stiky"),
        ({"uniform_share": 1.1}, "uniform_share"),
        ({"window_seconds": 0}, "window_seconds"),
        ({"lateness_seconds": -1}, "lateness_seconds"),
        ({"metrics": [{"name": "x"}, {"name": "x"}]}, "metrics"),
        ({"metrics": [{"name": "revenue", "kind": "mean"}]}, "optimize"),
        ({"metrics": [{"name": "slow", "role": "guardrail", "margin": 0.01}]}, "metrics.0.goal"),
        ({"traffic": [0.5, 0.5]}, "traffic"),
        ({"overrides": {"qa": "z"}}, "overrides"),
        ({"plan": {}}, "plan.mde"),
        ({"personalize_by": ["os"]}, "personalize_by"),
        ({"segments": {"days": {"boundaries": [7, 7]}}}, "segments.days.boundaries"),
        ({"segments": {"os": []}}, "segments.os"),
        ({"slate_size": 3}, "slate_size"),
        ({"slate_size": 2, "sticky": True}, "sticky"),
        ({"slate_size": 2, "control_slate": ["a", "a"]}, "control_slate"),
        ({"slate_size": 2, "control_slate": ["a"]}, "control_slate"),
        ({"slate_size": 2, "arms": ["a", "policy"]}, "arms"),
        ({"holdout_share": 0.6}, "holdout_share"),
        ({"warm_start": {"z": {"trials": 1, "successes": 0}}}, "warm_start"),
        ({"warm_start": {"a": {"trials": 1, "successes": 2}}}, "warm_start.a.successes"),
        ({"metrics": [{"name": "click", "cap": 1}]}, "metrics.0.cap"),
        ({"metrics": [{"name": "click", "percentile": 95}]}, "metrics.0.percentile"),
    ],
)
def test_a_bad_definition_names_its_field(fields, field):
    with pytest.raises(InvalidInput, match=field) as raised:
        build_experiment(**fields)
    assert raised.value.field == field


def test_a_slate_has_its_own_defaults():
    shop = build_experiment(arms=list("abcd"), slate_size=2)
    assert (shop.sticky, shop.control_slate, shop.sticky_seconds) == (False, ["a", "b"], None)
    assert (
        build_experiment(arms=list("abcd"), slate_size=2, control_slate=["d", "b"]).control == "d"
    )


@pytest.mark.parametrize(
    ("fields", "seconds"),
    [
        ({}, 7 * DAY),
        ({"window_seconds": 9, "metrics": [{"name": "sales", "kind": "sum"}]}, 9),
        ({"sticky_seconds": 5}, 5),
        ({"sticky_seconds": None}, None),
    ],
)
def test_sticky_seconds_defaults_to_the_window_and_null_survives_storage(fields, seconds):
    shop = Experiment.model_validate_json(build_experiment(**fields).model_dump_json())
    assert shop.get_sticky_seconds() == seconds


def test_a_plain_test_of_a_sum_keeps_a_null_optimize():
    fields = {"metrics": [{"name": "sales", "kind": "sum"}], "plan": {"mde": 1}}
    assert (
        build_experiment(**fields).optimize,
        build_experiment(**fields, optimize=None).optimize,
    ) == ("sales", None)


def test_segment_values_have_stable_indices():
    shop = build_experiment(segments={"os": ["ios", "7"], "days": {"boundaries": [-0.5, 7, 30]}})
    labels = ["<-0.5", "[-0.5, 7)", "[7, 30)", ">=30"]
    assert shop.segment_labels["days"] == labels
    for name, values, indices in (
        ("os", [None, "web", "ios", 7], [0, 1, 2, 3]),
        ("days", [None, "nan", "text", -1, -0.5, 6.99, 7, "7", 30], [0, 0, 1, 2, 3, 3, 4, 4, 5]),
        ("days", labels, [2, 3, 4, 5]),
    ):
        assert [shop.get_segment_index(name, value) for value in values] == indices


@pytest.mark.parametrize(
    ("arm_count", "sizes", "is_valid"),
    [(100, [5] * 10, True), (20, [300], True), (100, [300], False), (4_000, [5], False)],
)
def test_a_personalised_model_has_a_size_limit(arm_count, sizes, is_valid):
    segments = {f"s{n}": [*map(str, range(size))] for n, size in enumerate(sizes)}
    fields = {"arms": [*map(str, range(arm_count))], "segments": segments}
    with nullcontext() if is_valid else pytest.raises(InvalidInput, match=r"personalize_by.*most"):
        assert build_experiment(**fields, personalize_by=[*segments]).has_policy
