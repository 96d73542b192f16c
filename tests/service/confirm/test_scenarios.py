"""Each scenario runs through the real server, and is then judged again from its export."""

import json
import re
import time
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pytest
import statsmodels.api as sm
from statsmodels.stats.proportion import confint_proportions_2indep
from statsmodels.stats.weightstats import CompareMeans
from statsmodels.tools.sm_exceptions import DomainWarning
from typer import Typer
from typer.testing import CliRunner

from service.cli.commands.analyze import analyze
from tests.service.confirm.scenarios import LATENESS, ORDER, SCENARIOS, WINDOW
from tests.support.confirm import (
    build_interleaved_units,
    download_export,
    read_export,
    send_events,
    wait_for_report,
)
from tests.support.documents import approximate_document
from tests.support.server import wait_until

LAST_UNIT_COUNT = 8


def build_units(scenario, plan):
    """Return each unit's request, arm and rank."""
    size_factor = 2 if plan["design"] == "sequential" else 1
    sizes = {arm: size_factor * units for arm, units in plan["required_units"].items()}
    if scenario.cluster_size:
        cluster_count = -(-sizes["old"] // scenario.cluster_size(False, 0))
        return [
            ({"unit_id": f"{key}-{n}", "cluster_id": key}, arm, 20 * rank + n)
            for key, arm, rank in build_interleaved_units(plan, dict.fromkeys(sizes, cluster_count))
            for n in range(scenario.cluster_size(arm == "new", rank))
        ]
    sizes = {arm: round(size / (1 - scenario.dropped_share)) + 2 for arm, size in sizes.items()}
    return [
        ({"unit_id": key, **scenario.attributes(rank, arm == "new")}, arm, rank)
        for key, arm, rank in build_interleaved_units(plan, sizes)
        if arm != "new" or rank % 10 >= 10 * scenario.dropped_share
    ]


def enrol_units(server, name, units):
    """Return the events of those of `units` that enrol."""
    decisions = server.post_batch(f"{name}/choose", [request for request, _, _ in units])
    events = []
    for index, ((request, arm, rank), decision) in enumerate(zip(units, decisions, strict=True)):
        if decision["reason"] == "split":
            assert decision["arm"] == arm
            unit_events = SCENARIOS[name].events(arm == "new", rank, index / len(units))
            events += [(request["unit_id"], *event) for event in unit_events]
    return events


def run_scenario(server, name):
    scenario = SCENARIOS[name]
    definition = {"arms": ("old", "new"), "window_seconds": WINDOW, "lateness_seconds": LATENESS}
    definition |= {"metrics": scenario.metrics, **scenario.definition}
    plan = {"min_duration_seconds": 0} | scenario.plan
    if scenario.metrics[0] is ORDER or "optimize" in definition:
        server.create(name, **definition)
        plan = server.post(f"{name}/freeze", winner="new", **plan)["plan"]
    else:
        plan = server.create(name, plan=plan, **definition)["plan"]

    units = build_units(scenario, plan)
    last_count = 0 if scenario.last_delay_seconds is None else LAST_UNIT_COUNT
    events = enrol_units(server, name, units[: len(units) - last_count])
    if scenario.pause_seconds:
        server.post(f"{name}/pause")
        time.sleep(scenario.pause_seconds)
        server.post(f"{name}/resume")
    time.sleep(scenario.last_delay_seconds or 0)
    statuses = set(send_events(server, name, events))
    if scenario.reason == "stopped early":
        statuses.discard("ignored")
    assert statuses == {"expired" if "late_rewards" in scenario.alarms else "recorded"}
    enrol_units(server, name, units[len(units) - last_count :])
    if scenario.cluster_size:
        wait_until(lambda: "resize" in list_steps(server, name), 60)
        if events := enrol_units(server, name, build_units(scenario, server.get(name)["plan"])):
            send_events(server, name, events)


def list_steps(server, name):
    return [each["step"] for each in server.get(name)["history"]]


@pytest.fixture(scope="module")
def read_report(server):
    """All scenarios run before any is judged, so that they share one wait."""

    @cache
    def read_report(name):
        runs[name].result()
        return (
            wait_for_report(server, name)
            if SCENARIOS[name].verdict
            else server.get(f"{name}/report")
        )

    with ThreadPoolExecutor(3) as pool:
        runs = {name: pool.submit(run_scenario, server, name) for name in SCENARIOS}
    return read_report


@pytest.mark.parametrize("name", SCENARIOS)
def test_the_verdict_is_right_for_the_right_reason(read_report, name):
    scenario, report = SCENARIOS[name], read_report(name)
    assert report["verdict"] == scenario.verdict, report["reasons"]
    assert report["winner"] == ("new" if scenario.verdict == "ship" else None)
    assert {each["code"] for each in report["alarms"]} - {
        scenario.verdict and "harm"
    } == scenario.alarms
    assert scenario.reason in " ".join(report["reasons"])
    assert report["srm"]["counted"] == ("clusters" if scenario.cluster_size else "units")
    criteria = [each for each in report["criteria"] if each["arm"] == "new"]
    assert len(criteria) == (0 if scenario.failing is None else 5)
    assert all(each["sentence"].endswith(".") for each in criteria)
    if report["periods"] and criteria:
        assert {each["name"] for each in criteria if each["passed"] is False} == scenario.failing


def test_a_fade_is_shown_by_period_by_age_and_by_exposure(read_report):
    over_time, in_window, by_exposure = (
        read_report(name)["novelty"][0]
        for name in ("fades-over-the-calendar", "fades-in-the-window", "gains-then-loses")
    )
    effects = [each["effect"] for each in over_time["by_period"]]
    assert len(effects) in (27, 28, 29)
    assert (np.mean(effects[:10]), np.mean(effects[14:])) == pytest.approx((0.3, 0), abs=0.03)
    assert [each["effect"] or 0 for each in in_window["by_age"]] == pytest.approx(
        [3, 0, 0, 0], abs=0.05
    )
    for novelty in (over_time, in_window):
        assert novelty["steady_state"]["effect"] == pytest.approx(0, abs=0.05)
    assert [each["effect"] for each in by_exposure["by_exposure"]] == pytest.approx(
        [0.1, -0.1, -0.1, -0.1], abs=0.02
    )


def test_the_report_states_a_pause_and_keeps_the_effect(read_report):
    report = read_report("paused")
    assert [pause["ended_at"] > pause["started_at"] for pause in report["pauses"]] == [True]
    assert report["comparisons"][0]["effect"] == pytest.approx(0.12, abs=0.01)


@pytest.mark.parametrize("name", ["stopped-fixed", "stopped-sequential"])
def test_a_stopped_test_serves_control_to_its_enrolled_units(server, read_report, name):
    read_report(name)
    unit_id = read_export(server, name).filter(arm="new")["unit_id"][0]
    decision = server.post(f"{name}/choose", unit_id=unit_id)
    assert (decision["arm"], decision["reason"]) == ("old", "closed")
    assert [arm["weight"] for arm in server.get(name)["arms"]] == [1, 0]
    assert list_steps(server, name)[-2:] == ["stop", "verdict"]


def test_clusters_resize_a_test_once_by_their_design_effect(server, read_report):
    units = read_report(name := "clusters-are-resized")["units"]
    (resize,) = (each["detail"] for each in server.get(name)["history"] if each["step"] == "resize")
    assert resize["required_units"]["new"] / resize["was"]["new"] > 1.5
    assert units["new"] >= resize["required_units"]["new"]


@pytest.mark.parametrize(("index", "name"), list(enumerate(SCENARIOS)))
def test_analyze_gives_the_live_report_from_the_export(server, read_report, tmp_path, index, name):
    report, file_format = read_report(name), ("csv", "parquet")[index % 2]
    export, state = tmp_path / f"export.{file_format}", tmp_path / "state.json"
    export.write_bytes(download_export(server, name, file_format))
    state.write_text(json.dumps(server.get(name)))
    app = Typer(add_completion=False)
    app.command()(analyze)
    run = CliRunner().invoke(app, [str(export), "--state", str(state), "--json"])
    assert run.exit_code == 0, run.exception
    ignored = {} if report["verdict"] else {"remaining": None, "reasons": None}  # they name a time
    analyzed, live = (
        json.loads(re.sub(r"in about [^.]+", "later", text)) | ignored
        for text in (run.stdout, json.dumps(report))
    )
    assert analyzed == approximate_document(live)


def compute_score_statistic(ones, n, control_ones, control_n, difference):
    """Pearson's chi-square for the likeliest two rates that lie `difference` apart."""
    table = [[ones, n - ones], [control_ones, control_n - control_ones]]
    with warnings.catch_warnings(action="ignore", category=DomainWarning):
        family = sm.families.Binomial(sm.families.links.Identity())
        model = sm.GLM(table, np.ones(2), family, offset=np.array([difference, 0]))
    return model.fit(tol=1e-12).pearson_chi2


@pytest.mark.parametrize(
    "name",
    [
        "winner",
        "sequential-winner",
        "clicks-not-revenue",
        "clustered",
        "uneven-three-arms",
        "cuped",
        "mean",
    ],
)
def test_statsmodels_gives_the_same_effect_and_interval(server, read_report, name):
    scenario, report = SCENARIOS[name], read_report(name)
    comparison = next(each for each in report["comparisons"] if each["arm"] == "new")
    units = read_export(server, name)
    units = units.filter(units["period"] < report["periods"], units["arm"] != "idle")
    new, values = (units["arm"] == "new").to_numpy(), units[comparison["metric"]].to_numpy()
    effect, tolerance = values[new].mean() - values[~new].mean(), 1e-4

    def fit_regression(values, *columns, **options):
        fit = sm.OLS(values, sm.add_constant(np.column_stack(columns).astype(float)))
        fit = fit.fit(use_t=True, **options)
        return fit.params[1], fit.conf_int()[1]

    # A regression corrects for small samples a little differently, hence its wider tolerance.
    if scenario.cluster_size:
        groups = {"groups": units["cluster_id"].rank("dense").to_numpy().astype(int)}
        (effect, interval), tolerance = (
            fit_regression(values, new, cov_type="cluster", cov_kwds=groups),
            5e-3,
        )
    elif comparison["kind"] == "mean":
        # Only a unit's total and its count matter, so its events may as well be equal.
        counts = units["revenue:events"].to_numpy()
        unit = np.repeat(np.arange(len(units)), counts)
        options = {"cov_type": "cluster", "cov_kwds": {"groups": unit}}
        (effect, interval), tolerance = (
            fit_regression(values[unit] / counts[unit], new[unit], **options),
            5e-3,
        )
    elif comparison["variance_reduction"]:
        past = units["revenue:covariate"].to_numpy()
        (effect, interval), tolerance = fit_regression(values, new, past, cov_type="HC1"), 5e-3
    elif comparison["kind"] == "binary":
        counts = [n for arm in (new, ~new) for n in (values[arm].sum(), arm.sum())]
        interval = confint_proportions_2indep(*counts, method="score", correction=False)
        tolerance = 2e-2  # it fits the rates under the null only roughly, so the exact test follows
        for end in comparison["ci"] if report["design"] == "fixed" else ():
            assert compute_score_statistic(*counts, end) == pytest.approx(1.959964**2, rel=1e-4)
    else:
        interval = CompareMeans.from_data(values[new], values[~new]).tconfint_diff(usevar="unequal")

    width = interval[1] - interval[0]
    assert comparison["effect"] == pytest.approx(effect, abs=1e-3 * width)
    if report["design"] == "fixed":
        assert comparison["ci"] == pytest.approx(list(interval), abs=tolerance * width)
    else:  # statsmodels has no always-valid interval, which must hold the fixed one
        assert comparison["ci"][0] < interval[0] < interval[1] < comparison["ci"][1]
