"""A policy, a slate and a price test from explore to their conclusion, through a real server."""

import json
from collections import Counter

import polars as pl
import pytest

from bandit.analysis.files import analyze_export
from bandit.engine.reporting.report import REPORT
from bandit.log import read_log
from pullarm_client import Client
from tests.support.confirm import compute_arm, compute_point, download_export, wait_for_report
from tests.support.documents import approximate_document
from tests.support.server import wait_until

FLAGS = "/ofrep/v1/evaluate/flags"
PLAN = {"mde": 0.15, "baseline": 0.2, "min_duration_seconds": 0}
# The window outlasts one batch on a busy machine, and its end decides when the verdict is due.
TIMING = {"window_seconds": 4, "lateness_seconds": 0, "uniform_share": 0.5}


def send_traffic(server, name, requests, get_value):
    """Reward each item with `get_value(request, item, rank)`, where `rank` counts by arm.

    Return (request, item, value) for each recorded item.
    """
    ranks, rows = Counter(), []
    for request, decision in zip(
        requests, server.post_batch(f"{name}/choose", requests), strict=True
    ):
        for item in (decision.get("slate") or [decision]) * decision["recorded"]:
            ranks[key := (item["arm"], item.get("position"), str(request.get("segments")))] += 1
            rows.append((request, item, get_value(request, item, ranks[key])))
    rewards = [
        {"decision_id": item["decision_id"], "value": float(value), "event_id": item["decision_id"]}
        for _, item, value in rows
        if value
    ]
    assert {each["status"] for each in server.post_batch(f"{name}/reward", rewards)} == {"recorded"}
    return rows


def wait_for_log(server, name, event, row_count):
    def read_events():
        if not any((server.log_dir / name).rglob("events-*")):
            return None
        rows = read_log(server.log_dir / name).lazy().filter(event=event).collect()
        return [rows] if len(rows) >= row_count else None

    return wait_until(read_events)[0]


def test_a_policy_over_a_numeric_segment_ships_and_becomes_control(server, name, tmp_path):
    def build_requests(prefix, count):
        return [
            {"unit_id": f"{prefix}{index}", "segments": {"tenure": index % 2 * 90}}
            for index in range(count)
        ]

    def get_value(request, item, rank):
        is_best = item["arm"] == ("c" if request["segments"]["tenure"] else "b")
        return compute_point(rank) < (0.7 if is_best else 0.2)

    segments = {"tenure": {"boundaries": [30]}}
    server.create(name, [*"abc"], segments=segments, personalize_by=["tenure"], **TIMING)
    send_traffic(server, name, build_requests("explore", 600), get_value)
    plan = server.post(f"{name}/freeze", **PLAN)["plan"]
    send_traffic(server, name, build_requests("confirm", 600), get_value)
    shown = server.run_command("show", name).stdout
    assert "Segments that matter  tenure (+" in shown and "Frozen as policy" in shown

    report = wait_for_report(server, name)
    assert (report["verdict"], report["winner"]) == ("ship", "policy")
    assert report["comparisons"][0]["effect"] == pytest.approx(0.5, abs=0.05)
    (path := tmp_path / "units.csv").write_bytes(download_export(server, name))
    assert all(compute_arm(plan, u) == arm for u, arm in pl.read_csv(path)["unit_id", "arm"].rows())
    analyzed = REPORT.dump_python(analyze_export(path, server.get(name)), mode="json")
    assert (analyzed["criteria"], analyzed["winner"]) == (
        approximate_document(report["criteria"]),
        "policy",
    )

    server.post(f"{name}/conclude", arm="policy")
    assert server.post(f"{name}/next-round", arms=["d"])["control"] == "policy-1"
    server.post(f"{name}/pause")
    with Client(server.url, deadline_seconds=30) as client:
        for tenure, arm in ((3, "b"), (45.5, "c")):
            assert client.choose(name, unit_id="u", segments={"tenure": tenure}).arm == arm
            body = {"context": {"targetingKey": "u", "tenure": tenure, "other": {}}}
            assert server.http.post(f"{FLAGS}/{name}", json=body).json()["value"] == arm
            flags = server.http.post(FLAGS, json=body).json()["flags"]
            assert [flag["value"] for flag in flags if flag["key"] == name] == [arm]
    assert r"| \>=30 | c |" in server.run_command("show", name, "--markdown").stdout


def test_a_slate_is_logged_by_position_and_analyzed_by_unit(server, name):
    def get_value(_request, item, rank):
        rate = {"d": 0.9, "c": 0.6}.get(item["arm"], 0.2)
        return compute_point(rank) < rate / (1 + item["position"])

    server.create(name, [*"abcd"], slate_size=2, **TIMING)
    rows = send_traffic(server, name, [{"unit_id": f"e{n}"} for n in range(400)], get_value)
    plan = server.post(f"{name}/freeze", **PLAN | {"mde": 0.1})["plan"]
    requests = [{"unit_id": f"u{index % 100}"} for index in range(300)]
    tested_rows = send_traffic(server, name, requests, get_value)

    values = {}
    for request, _, value in tested_rows:
        values.setdefault(compute_arm(plan, request["unit_id"]), []).append(value)
    report = server.get(f"{name}/report")
    means = {mean["arm"]: mean for mean in report["means"] if mean["metric"] == "conversion"}
    for variant, items in values.items():
        assert report["units"][variant] == len(items) // 6
        assert means[variant]["mean"] == pytest.approx(sum(items) / len(items))

    items = [item for _, item, _ in rows + tested_rows]
    logged = wait_for_log(server, name, "decision", len(items))
    assert sorted(logged["decision_id", "position", "arm"].rows()) == sorted(
        (item["decision_id"], item["position"], item["arm"]) for item in items
    )
    evaluation = server.http.post(
        f"{FLAGS}/{name}", json={"context": {"targetingKey": "u0"}}
    ).json()
    slate = json.loads(evaluation["metadata"]["slate"])
    assert [item["arm"] for item in slate] == [item["arm"] for _, item, _ in tested_rows[:2]]
    assert (
        server.post(f"{name}/reward", decision_id=slate[1]["decision_id"])["status"] == "recorded"
    )


def test_a_price_test_ships_the_price_that_earns_most(server, name):
    """The lowest price sells most, and the highest has the largest orders."""
    order_rates = {"5": 0.8, "15": 0.6, "30": 0.1}

    def get_value(_request, item, rank):
        return int(item["arm"]) * (compute_point(rank) < order_rates[item["arm"]])

    def send_units(prefix, count):
        requests = [{"unit_id": f"{prefix}{index}"} for index in range(count)]
        return send_traffic(server, name, requests, get_value)

    def sum_values(rows):
        return {arm: sum(v for _, item, v in rows if item["arm"] == arm) for arm in order_rates}

    server.create(name, [*order_rates], metrics=[{"name": "revenue", "kind": "sum"}], **TIMING)
    explored = send_units("explore", 600)
    arms = server.get(name)["arms"]
    assert {arm["name"]: arm["metrics"]["revenue"]["total"] for arm in arms} == sum_values(explored)
    plan = {"mde": 1.5, "variance": 30, "min_duration_seconds": 0}
    assert server.post(f"{name}/freeze", **plan)["plan"]["winner"] == "15"
    tested = send_units("confirm", 600)

    report = wait_for_report(server, name)
    assert (report["verdict"], report["winner"]) == ("ship", "15")
    for mean in (each for each in report["means"] if each["metric"] == "revenue"):
        assert mean["n"] * mean["mean"] == pytest.approx(sum_values(tested)[mean["arm"]])
    reward_count = sum(bool(value) for _, _, value in explored + tested)
    logged = wait_for_log(server, name, "reward", reward_count)
    assert dict(logged.group_by("arm").agg(pl.sum("value")).rows()) == sum_values(explored + tested)
    server.post(f"{name}/conclude", arm=report["winner"])
    assert server.post(f"{name}/choose", unit_id="later")["arm"] == "15"
