"""`apply`, `schema`, `change-arms` and `create --warm-start`."""

import json

import jsonschema
import pytest

from tests.support.journey import PLAN
from tests.support.server import wait_until


@pytest.fixture
def write_definition(tmp_path, name):
    def write_file(text, experiment=name):
        path = tmp_path / f"{experiment}.yaml"
        path.write_text(f"$schema: pullarm.schema.json\nname: {experiment}\n{text}")
        return path

    return write_file


def test_apply_prints_the_difference(pullarm, write_definition, name):
    path = write_definition("arms: [a, b]\nsegments: {007: [NO], days: {boundaries: [7]}}")
    assert pullarm("apply", path) == f'{name}: 1 change\n  + create "{name}"\n'
    segments = "segments: {007: [NO, 01], days: {boundaries: [7]}}"
    write_definition(f"arms: [a, '[bold]']\nuniform_share: 0.1\n{segments}")
    difference = (
        '  + segments.007: add "01"\n  ~ uniform_share: 0.01 -> 0.1\n'
        '  + arms: add "[bold]"\n  - arms: retire "b"\n'
    )
    assert pullarm("apply", path, "--dry-run") == f"{name}: 4 changes (dry run)\n{difference}"
    assert pullarm("apply", path) == f"{name}: 4 changes\n{difference}"
    assert pullarm.run_json("apply", path)["changes"] == []


def test_one_rejected_file_stops_all_of_them(pullarm, server, write_definition, name):
    server.create(name)
    valid = write_definition("arms: [a, b]", f"{name}-new")
    invalid = write_definition("arms: [a, b]\nanonymous: true")
    assert f"{invalid}: nothing was changed. anonymous:" in pullarm.expect_error(
        "apply", valid, invalid
    )
    assert "no experiment" in pullarm.expect_error("show", f"{name}-new")
    assert "both define" in pullarm.expect_error("apply", valid, valid)


def test_the_schema_accepts_a_definition_and_rejects_a_typo(pullarm):
    validator = jsonschema.Draft202012Validator(json.loads(pullarm("schema")))
    validator.check_schema(validator.schema)
    definition = {
        "$schema": "pullarm.schema.json",
        "name": "shop",
        "arms": ["a", {"name": "b", "payload": {"k": 1}}],
        "segments": {"os": ["ios"], "days": {"boundaries": [7]}},
        "sticky_seconds": None,
    }
    validator.validate(definition)
    for change in ({"stiky": True}, {"uniform_share": 2}, {"arms": ["a", {"nme": "b"}]}):
        assert not validator.is_valid(definition | change), change


def test_change_arms_takes_flags_or_a_file(pullarm, server, tmp_path, name):
    server.create(name)
    pullarm("change-arms", name, "--add", "c", "--add", "d", "--retire", "b")
    (tmp_path / "arms.yaml").write_text("add: [007]\nretire: [c]\nrestore: [b]")
    state = pullarm.run_json("change-arms", name, "--file", tmp_path / "arms.yaml")
    assert [arm["name"] for arm in state["arms"] if arm["active"]] == ["a", "b", "d", "007"]


def test_a_warm_start_sums_a_tables_rows(pullarm, write_definition, tmp_path):
    path, table = write_definition("arms: [a, b, new]"), tmp_path / "counts.csv"
    for text, error in (
        ("arm,trials,successes\na,5,6\nb,5,1", "above its 5 trials"),
        ("arm,trials,successes\nx,5,1\nb,5,1", "at least 2"),
        ("arm,trials,clicks,conversions\na,5,2,1\nb,5,2,1", "successes or clicks"),
    ):
        table.write_text(text)
        assert error in pullarm.expect_error("create", path, "--warm-start", table)
    table.write_text("Arm,Impressions,Clicks\na,100,4\nb,50,5\nretired,9,1\na,20,1")
    assert "not defined: retired" in pullarm("create", path, "--warm-start", table)
    assert pullarm.run_json("create", path, "--warm-start", table)["warm_start"] == {
        "a": {"trials": 120, "successes": 5},
        "b": {"trials": 50, "successes": 5},
    }


def test_a_warm_start_counts_an_event_log(pullarm, server, write_definition, name):
    old = f"{name}-old"
    server.create(old, uniform_share=1)
    server.post_batch(f"{old}/choose", [{"unit_id": n} for n in range(60)])
    server.post_batch(f"{old}/reward", [{"unit_id": n} for n in range(20)] * 2)
    wait_until(lambda: server.get_samples("pullarm_log_backlog_events", experiment=old) == [0])
    path = write_definition("arms: [a, b]")
    assert pullarm.run_json("create", path, "--warm-start", server.log_dir / old)["warm_start"] == {
        arm["name"]: {"trials": arm["trials"], "successes": arm["successes"]}
        for arm in server.get(old)["arms"]
    }


def test_a_plain_test_shows_no_explore_columns_and_a_roll_back_is_named(pullarm, server, name):
    server.create(name, plan=PLAN)
    for arm in "ba":
        server.post(f"{name}/conclude", arm=arm)
    for text in (pullarm("show", name, "--markdown"), pullarm("show", name)):
        assert ("P(best)" in text, "trials" in text, "roll back" in text) == (False, False, True)
        assert "concluded with a, rolled back from b" in text
