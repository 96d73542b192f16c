"""The final report, and the export, once a test is over."""

import io

import polars as pl
from polars.testing import assert_frame_equal

from bandit.analysis.files.export import analyze_export
from tests.support.confirm import (
    build_interleaved_units,
    download_export,
    read_export,
    wait_for_report,
)
from tests.support.server import EXPERIMENTS, wait_until

SHORT = {"window_seconds": 1, "lateness_seconds": 0}
PLAN = {"mde": 0.3, "baseline": 0.2, "min_duration_seconds": 0}


def create_full_test(server, name, **fields):
    plan = server.create(name, plan=PLAN, **SHORT | fields)["plan"]
    units = build_interleaved_units(plan, plan["required_units"])
    server.post_batch(f"{name}/choose", [{"unit_id": key} for key, _, _ in units])
    return units


def test_the_final_report_is_stored_once(server, name):
    units = create_full_test(server, name)
    late = server.post(f"{name}/choose", unit_id="late")
    assert (late["arm"], late["reason"], late["recorded"]) == ("a", "closed", False)
    report = wait_for_report(server, name)
    key, arm, _ = units[-1]
    assert server.post(f"{name}/reward", unit_id=key)["status"] == "expired"
    assert server.post(f"{name}/choose", unit_id=key)["arm"] == arm
    server.post(f"{name}/conclude", arm="b")
    history = server.post(f"{name}/next-round", arms=["c"])["history"]
    assert [each["step"] for each in history].count("verdict") == 1
    assert server.get(f"{name}/report", round=1) == report


def reward_challenger(server, name, units):
    """Convert a half of b's `units` on time. Return rewards of the first window for all of a's."""
    server.post_batch(
        f"{name}/reward", [{"unit_id": key} for key, arm, n in units if arm == "b" and n % 2]
    )
    enrolments = read_export(server, name).filter(arm="a").select("unit_id", "enrolled_at")
    return [{"unit_id": key, "occurred_at": at.isoformat()} for key, at in enrolments.iter_rows()]


def test_rewards_that_prove_late_after_the_verdict_make_it_invalid(server, name, tmp_path):
    units = create_full_test(server, name, window_seconds=3)
    late = reward_challenger(server, name, units)
    shipped, etag = wait_for_report(server, name), server.get(name)["etag"]
    assert shipped["verdict"] == "ship"
    server.post_batch(f"{name}/reward", late[:1] * 10)  # one reward, which is under a tenth
    assert server.get(f"{name}/report") == shipped

    server.post_batch(f"{name}/reward", late[:10])
    url, headers = f"{EXPERIMENTS}/{name}/conclude", {"If-Match": etag}
    assert server.http.post(url, json={"arm": "b"}, headers=headers).status_code == 412
    server.post_batch(f"{name}/reward", late)
    state, report = server.get(name), server.get(f"{name}/report")
    assert (state["verdict"], report["verdict"], report["winner"]) == ("invalid", "invalid", None)
    assert [each["detail"] for each in state["history"] if each["step"] == "verdict"] == [
        {"verdict": "ship"},
        {"verdict": "invalid", "replaces": "ship"},
    ]
    (alarm,) = report["alarms"]
    assert alarm["code"] == "late_rewards"
    assert alarm["message"].startswith(f"{len(late)} of {len(late) + len(late) // 2} rewards")
    assert report["comparisons"] == shipped["comparisons"]
    (path := tmp_path / "units.csv").write_bytes(download_export(server, name))
    analyzed = analyze_export(path, state)
    assert (analyzed.verdict, [*analyzed.reasons]) == ("invalid", report["reasons"])

    assert server.post(f"{name}/conclude", arm="b")["history"][-1]["detail"]["override"]
    assert server.post(f"{name}/next-round", arms=["c"])["past_rounds"][0]["verdict"] == "invalid"
    assert server.get(f"{name}/report", round=1) == report


def test_late_rewards_void_a_verdict_that_has_been_acted_on(server, name):
    late = reward_challenger(server, name, create_full_test(server, name, window_seconds=3))
    wait_for_report(server, name)

    def read_summary():
        (summary,) = server.http.get("/overview", params={"search": name}).json()["experiments"]
        return summary["verdict"], [alarm["code"] for alarm in summary["alarms"]]

    assert read_summary() == ("ship", [])
    server.post(f"{name}/conclude", arm="b")
    server.post_batch(f"{name}/reward", late)
    assert read_summary() == ("invalid", ["late_rewards"])
    assert server.post(f"{name}/choose", unit_id="new")["arm"] == "b"


def test_concluding_early_is_an_override_and_never_a_ship(server, name):
    units = create_full_test(server, name, window_seconds=600)
    server.post_batch(f"{name}/reward", [{"unit_id": key} for key, arm, _ in units if arm == "b"])
    assert server.post(f"{name}/conclude", arm="b")["history"][-1]["detail"]["override"]
    report = server.get(f"{name}/report")
    assert (report["status"], report["verdict"]) == ("final", "inconclusive")
    assert "concluded before its test ended" in report["reasons"][0]


def test_the_export_is_the_same_after_its_units_move_to_the_log_directory(server, name):
    units = create_full_test(server, name, segments={"device": ["mobile"]}, window_seconds=2)
    server.post_batch(f"{name}/reward", [{"unit_id": key} for key, _, _ in units[::3]])
    report, before, text = (
        wait_for_report(server, name),
        read_export(server, name),
        download_export(server, name),
    )
    server.post(f"{name}/conclude", arm="a")
    assignment = f"{EXPERIMENTS}/{name}/assignment?unit_id={units[0][0]}"
    wait_until(lambda: server.http.get(assignment).status_code == 404, 60)
    assert len(before) == len(units)
    assert_frame_equal(read_export(server, name), before, check_row_order=False)
    assert sorted(download_export(server, name).splitlines()) == sorted(text.splitlines())
    assert server.get(f"{name}/report") == report


def test_an_empty_export_has_its_columns_and_explore_has_none(server, name):
    server.create(name)
    for route in ("export", "report"):
        assert server.http.get(f"{EXPERIMENTS}/{name}/{route}").status_code == 409
    server.post(f"{name}/freeze", winner="b", **PLAN)
    table = pl.read_csv(io.BytesIO(download_export(server, name)))
    assert table.is_empty()
    assert table.columns == read_export(server, name).columns
    assert table.columns == [
        *("unit_id", "arm", "enrolled_at", "period", "cluster_id", "segment:seen_in_explore"),
        *("conversion", "coverage:served", "coverage:requests"),
    ]
