"""What a live test counts, and what it refuses."""

import time

import pytest
from scipy import stats

from bandit.assignment.split import Split, hash_key
from tests.support.confirm import (
    build_interleaved_units,
    compute_point,
    iter_unit_ids,
    read_export,
    send_events,
    wait_for_report,
)
from tests.support.server import EXPERIMENTS

ARMS = ("old", "new")
LARGE_PLAN = {"mde": 0.001, "baseline": 0.2, "variance": 100}
METRICS = [
    {"name": "order", "role": "primary"},
    {"name": "revenue", "kind": "sum", "covariate": "past"},
    {"name": "ms", "kind": "mean", "role": "guardrail", "goal": "lower", "limit": 100},
]


def read_means(server, name, metric):
    report = server.get(f"{name}/report")
    return {each["arm"]: each["mean"] for each in report["means"] if each["metric"] == metric}


def compute_welch_interval(units, values):
    old, new = (
        [float(values[key]) for key, unit_arm, _ in units if unit_arm == arm] for arm in ARMS
    )
    return list(stats.ttest_ind(new, old, equal_var=False).confidence_interval())


def enrol_units(server, name, plan, size, **request):
    units = build_interleaved_units(plan, dict.fromkeys(plan["weights"], size))
    server.post_batch(f"{name}/choose", [{"unit_id": key, **request} for key, _, _ in units])
    return units


@pytest.mark.parametrize(
    ("salt", "key", "bits", "arm"),
    [
        ("3f9a1c07d2b84e65", "user-1", "1dd27443087d", "a"),
        ("3f9a1c07d2b84e65", "user-2", "dd0ebdee682d", "c"),
        ("3f9a1c07d2b84e65", "user-8", "ab90621050d6", "b"),
        ("3f9a1c07d2b84e65", "42", "1b42e70e5488", "a"),
        ("3f9a1c07d2b84e65", "zoë", "2313a0808d60", "a"),
    ],
)
def test_the_split_hash_is_fixed(salt, key, bits, arm):
    assert hash_key(salt, key) * 2**48 == int(bits, 16)
    assert Split(salt, {"a": 0.5, "b": 0.3, "c": 0.2}).assign_key(key) == arm


@pytest.mark.parametrize(
    ("route", "body", "named"),
    [
        ("reward", '"metric": "ordre"', "ordre"),
        ("reward", '"value": 1', "metric"),
        ("reward", '"metric": "revenue", "value": 3', "event_id"),
        ("reward", '"metric": "ms", "value": 3', "event_id"),
        ("reward", '"metric": "revenue", "event_id": "e"', "value"),
        ("reward", '"metric": "order", "value": 2', "value"),
        *(
            ("reward", f'"metric": "revenue", "event_id": "e", "value": {value}', "value")
            for value in ("NaN", "Infinity", "-Infinity", "1e999", '"NaN"')
        ),
        ("choose", '"segments": {"planet": "mars"}', "planet"),
        ("choose", '"segments": {"seen_in_explore": "true"}', "seen_in_explore"),
        ("choose", '"covariates": {"future": 1}', "future"),
        ("choose", '"covariates": {"past": NaN}', "past"),
    ],
)
def test_a_bad_request_is_named_and_counts_for_nothing(server, name, route, body, named):
    server.create(name, ARMS, metrics=METRICS, segments={"device": ["mobile"]}, plan=LARGE_PLAN)
    server.post(f"{name}/choose", unit_id="reward")
    before = read_export(server, name)
    response = server.http.post(
        f"{EXPERIMENTS}/{name}/{route}",
        content=f'{{"unit_id": "{route}", {body}}}',
        headers={"content-type": "application/json"},
    )
    assert response.status_code == 422
    assert named in response.json()["detail"]
    assert read_export(server, name).equals(before)


def test_a_retried_reward_counts_once_and_a_silent_unit_counts_as_zero(server, name):
    plan = server.create(name, ARMS, metrics=METRICS, plan=LARGE_PLAN)["plan"]
    enrol_units(server, name, plan, 4)
    unit = next(iter_unit_ids(plan, "new"))
    decision = server.post(f"{name}/choose", unit_id=unit)["decision_id"]
    events = [
        {"metric": "order"},
        {"metric": "revenue", "value": 6, "event_id": "a"},
        {"metric": "revenue", "value": 6, "event_id": "b"},
        {"metric": "ms", "value": 30, "event_id": "a"},
    ]
    targets = [{"unit_id": unit}, {"unit_id": unit}, {"decision_id": decision}]
    receipts = server.post_batch(
        f"{name}/reward", [to | event for to in targets for event in events]
    )
    assert [each["status"] for each in receipts] == ["recorded"] * 4 + ["duplicate"] * 8
    assert read_means(server, name, "order") == {"old": 0, "new": 0.25}
    assert read_means(server, name, "revenue") == {"old": 0, "new": 3}
    assert read_means(server, name, "ms") == {"old": None, "new": 30}


def test_a_per_request_rate_is_analysed_by_unit(server, name):
    """Each unit clicks always or never, so its twenty requests say no more than one."""
    plan = {"mde": 0.5, "baseline": 0.25, "min_duration_seconds": 0}
    timing = {"window_seconds": 4, "lateness_seconds": 0}
    plan = server.create(name, ARMS, sticky=False, plan=plan, **timing)["plan"]
    units = build_interleaved_units(plan, plan["required_units"])
    decisions = server.post_batch(f"{name}/choose", [{"unit_id": key} for key, _, _ in units] * 20)
    is_clicker = {key: rank % (2 if arm == "new" else 3) == 0 for key, arm, rank in units}
    clicks = [
        {"decision_id": decision["decision_id"]}
        for (key, _, _), decision in zip(units * 20, decisions, strict=True)
        if is_clicker[key]
    ]
    server.post_batch(f"{name}/reward", clicks * 2)
    (comparison,) = wait_for_report(server, name)["comparisons"]
    assert comparison["ci"] == pytest.approx(compute_welch_interval(units, is_clicker))
    table = read_export(server, name)
    assert (set(table["conversion:events"]), set(table["conversion"])) == ({20}, {0, 20})


def test_coverage_is_reported_and_can_be_a_guardrail(server, name):
    served = {"name": "served", "kind": "coverage", "role": "guardrail", "limit": 0.9}
    plan = LARGE_PLAN | {"mde": 0.05}
    plan = server.create(name, ARMS, metrics=[METRICS[0], served], plan=plan)["plan"]
    units = enrol_units(server, name, plan, 100)
    later = [{"unit_id": key, "eligible": ["old"]} for key, _, rank in units if rank % 2]
    newcomer = {"unit_id": "newcomer", "eligible": ["old"]}
    assert {each["arm"] for each in server.post_batch(f"{name}/choose", [*later, newcomer])} == {
        "old"
    }
    report = server.get(f"{name}/report")
    assert report["units"] == {"old": 100, "new": 100}
    assert report["coverage"] == pytest.approx({"old": 1, "new": 100 / 150})
    assert [each["status"] for each in report["guardrails"]] == ["beyond"]
    assert "beyond its limit of 0.9" in report["reasons"][0]


def test_burn_in_and_a_metrics_own_window_decide_what_counts(server, name):
    metrics = [METRICS[0] | {"window_seconds": 1}, METRICS[1]]
    plan = LARGE_PLAN | {"burn_in_seconds": 0.5, "min_duration_seconds": 0}
    server.create(name, ARMS, metrics=metrics, window_seconds=1.5, plan=plan)
    server.post(f"{name}/choose", unit_id="u")
    ages = [("order", 0.4), ("order", 1.6), ("order", 1.4)]
    ages += [("revenue", 0.4), ("revenue", 2.1), ("revenue", 1.9), ("revenue", 0.6)]
    statuses = send_events(server, name, [("u", metric, 1, age) for metric, age in ages])
    assert statuses == ["expired", "expired", "recorded"] * 2 + ["recorded"]
    assert read_export(server, name).select("order", "revenue").row(0) == (1, 2)


def test_explore_data_stays_out_and_its_units_form_a_segment(server, name):
    server.create(name, ARMS)
    server.post_batch(f"{name}/choose", [{"unit_id": unit} for unit in range(100)])
    server.post_batch(f"{name}/reward", [{"unit_id": unit} for unit in range(100)])
    server.post(f"{name}/freeze", winner="new", mde=0.01, baseline=0.2)
    assert server.get(f"{name}/report")["units"] == {"old": 0, "new": 0}
    server.post_batch(f"{name}/choose", [{"unit_id": unit} for unit in range(60, 160)])
    table = read_export(server, name)
    seen = table.filter(table["segment:seen_in_explore"] == "true")
    assert sorted(map(int, seen["unit_id"])) == list(range(60, 100))
    assert (len(table), table["conversion"].sum()) == (100, 0)


def test_a_collecting_report_says_what_remains_and_compares_no_open_window(server, name):
    plan = server.create(name, ARMS, plan={"mde": 0.05, "baseline": 0.2})["plan"]
    units = enrol_units(server, name, plan, 200)
    server.post_batch(f"{name}/reward", [{"unit_id": key} for key, arm, _ in units if arm == "new"])
    report = server.get(f"{name}/report")
    assert (report["status"], report["verdict"]) == ("collecting", None)
    assert report["remaining"]["units"] == {a: n - 200 for a, n in plan["required_units"].items()}
    assert report["remaining"]["days"] == pytest.approx(28 + 7 + 2, abs=0.01)
    (comparison,) = report["comparisons"]
    assert (comparison["n"], comparison["p_value"]) == (0, None)
    assert comparison["p_value_kind"] == "always_valid"
    assert [(m["mean"], m["provisional"]) for m in report["means"]] == [(0, True), (1, True)]


def test_a_pause_stops_the_plans_clock(server, name):
    plan = {"mde": 0.5, "baseline": 0.2, "min_duration_seconds": 4}
    plan = server.create(name, ARMS, window_seconds=1, lateness_seconds=0, plan=plan)["plan"]
    enrol_units(server, name, plan, 30)
    stopped = server.post(f"{name}/pause")["progress"]["elapsed_seconds"]
    time.sleep(max(4.2 - stopped, 0))
    assert server.post(f"{name}/choose", unit_id="paused")["reason"] == "paused"
    progress = server.get(name)["progress"]
    assert (progress["elapsed_seconds"], progress["enrolment_closed"]) == (stopped, stopped >= 4)
    resumed = time.monotonic()
    server.post(f"{name}/resume")
    assert wait_for_report(server, name)["units"] == {"old": 30, "new": 30}
    assert time.monotonic() - resumed >= 4 - stopped


def test_large_close_values_keep_their_variance(server, name):
    """Beside the same values without the billion, as a sum, a mean and a covariate."""
    shifts = {"large": 1e9, "small": 0}
    metrics = [
        {"name": f"{kind}-{size}", "kind": kind.partition("_")[0]}
        | ({"covariate": size} if "_" in kind else {})
        for size in shifts
        for kind in ("sum", "mean", "sum_cuped", "mean_cuped")
    ]
    plan = {"mde": 0.2, "variance": 1, "min_duration_seconds": 0}
    timing = {"window_seconds": 1, "lateness_seconds": 10}
    plan = server.create(name, ARMS, metrics=metrics, plan=plan, **timing)["plan"]
    units = build_interleaved_units(plan, plan["required_units"])
    past = {key: compute_point(rank + (arm == "new"), 1) for key, arm, rank in units}
    requests = [
        {"unit_id": key, "covariates": {size: shift + value for size, shift in shifts.items()}}
        for key, value in past.items()
    ]
    server.post_batch(f"{name}/choose", requests)
    values = {
        key: past[key] + compute_point(rank) + 0.3 * (arm == "new") for key, arm, rank in units
    }
    events = [
        (key, metric["name"], shifts[metric["name"].partition("-")[2]] + values[key], 0.9)
        for key, _, rank in units
        for metric in metrics
        for _ in range(1 + rank % 2 if metric["kind"] == "mean" else 1)
    ]
    assert set(send_events(server, name, events)) == {"recorded"}

    report = wait_for_report(server, name)
    comparison = {each["metric"]: each for each in report["comparisons"]}
    for kind in ("sum", "mean", "sum_cuped", "mean_cuped"):
        large, small = comparison[f"{kind}-large"], comparison[f"{kind}-small"]
        assert large["ci"] == pytest.approx(small["ci"], abs=1e-5)
        assert large["mean"] - 1e9 == pytest.approx(small["mean"], abs=1e-5)
        assert (large["variance_reduction"] or 0) == pytest.approx(0.5 * ("_" in kind), abs=0.1)
    assert comparison["sum-large"]["ci"] == pytest.approx(
        compute_welch_interval(units, values), abs=1e-5
    )
    assert report["verdict"] == "ship", report["reasons"]
