from datetime import UTC, datetime, timedelta
from functools import partial

import polars as pl
import pytest

from bandit.experiment import Experiment
from bandit.log import SCHEMA, LogDirectory
from bandit.storage import LocalStorage

START = datetime(2026, 1, 1, tzinfo=UTC)
SEGMENTS = {"device": ["mobile"], "age": {"boundaries": [30]}}


@pytest.fixture
def replay(run_offline):
    return partial(run_offline, "replay")


@pytest.fixture
def table(tmp_path):
    """Arm a earns 0.25 and is served four times in five; arm b earns 0.5."""
    rows = [f"a,{int(n % 4 == 0)},0.8,0.1" for n in range(800)]
    rows += [f"[b],{n % 2},0.2,0.9" for n in range(200)]
    path = tmp_path / "log.csv"
    path.write_text("\n".join(["item_id,click,propensity_score,candidate", *rows]))
    return path


def write_log(root, name, events):
    directory = LogDirectory(LocalStorage(root), name, f"{name}-1")
    metrics = [{"name": "click"}, {"name": "revenue", "kind": "sum", "cap": 100}]
    experiment = Experiment(name=name, arms=["a", "b", "c"], metrics=metrics, segments=SEGMENTS)
    directory.write_definition(experiment)
    shared = {"experiment": name, "incarnation": f"{name}-1", "round": 1, "phase": "explore"}
    rows = [
        shared | {"time": START + timedelta(seconds=index), "sequence": index} | event
        for index, event in enumerate(events)
    ]
    directory.write_events(pl.DataFrame(rows, SCHEMA), "1", "2")


def build_decision(decision_id, arm, propensity=0.5, **fields):
    return {
        "event": "decision",
        "decision_id": decision_id,
        "arm": arm,
        "propensity": propensity,
    } | fields


def build_reward(decision_id, metric="click", value=1, **fields):
    return {
        "event": "reward",
        "decision_id": decision_id,
        "metric": metric,
        "value": value,
    } | fields


def test_a_table_gives_each_policy_its_value(replay, table):
    options = ["--target-column", "candidate", "--weights", "a=3,[b]=1", "--json"]
    values = {
        name: each["ips"]["value"] for name, each in replay(table, *options)["policies"].items()
    }
    expected = {"logged": 0.3, "target": 0.475, "weights": 0.3125, "uniform": 0.375}
    assert values == pytest.approx(expected | {"always a": 0.25, "always [b]": 0.5})
    assert "always [b]" in replay(table)


@pytest.mark.parametrize("spelling", ["[\tb]"])
def test_arms_that_differ_by_a_typo_are_pointed_out(replay, table, spelling):
    table.write_text(f"{table.read_text()}\n{spelling},1,0.8,0.1")
    note = replay(table, "--json")["notes"][0]
    assert repr(spelling) in note
    assert "look alike" in note


def test_a_small_log_prints_the_reason_and_no_estimate(replay, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("arm,reward,propensity\na,1,0.5\nb,0,0.5\n")
    text = replay(path)
    assert "effective sample size is 2" in text
    assert "Self-normalised" not in text


@pytest.mark.parametrize(
    "row, options, cause",
    [
        ("a,1,0,0.5", "", "row 1002 of column 'propensity_score' has 0"),
        ("a,1,1.5,0.5", "", "row 1002"),
        ("a,,0.5,0.5", "", "row 1002 of column 'click'"),
        ("a,1,0.5,2", "--target-column candidate", "row 1002 of column 'candidate'"),
        ("", "--weights z=1", "no arm named 'z'"),
        ("", "--weights a=0", "above 0"),
        ("", "--reward-column spend", "'spend'"),
        ("", "--confidence 95", "confidence"),
        ("", "--metric click", "log directory"),
    ],
)
def test_invalid_input_names_its_cause(replay, table, row, options, cause):
    table.write_text(f"{table.read_text()}\n{row}")
    assert cause in replay(table, *options.split(), status=2)


def test_the_servers_log_joins_rewards_to_decisions(replay, tmp_path):
    events = [
        build_decision("1", "a"),
        build_decision("2", "b"),
        build_decision("3", "c", 1, eligible=["c"]),
        build_decision("4", "a"),
        build_decision("5", "a", phase="confirm"),
        build_reward("1"),
        build_reward("1"),
        build_reward("3"),
        build_reward("5", phase="confirm"),
        *(build_reward("2", "revenue", 10, event_id=event) for event in "xxy"),
    ]
    write_log(tmp_path, "home", events)

    def get_logged_value(*options):
        return replay(tmp_path, "--json", *options)["policies"]["logged"]["ips"]["value"]

    assert get_logged_value() == 2 / 4
    assert get_logged_value("--metric", "revenue") == pytest.approx(20 / 4)
    assert get_logged_value("--phase", "confirm") == 1
    assert get_logged_value("--since", "2026-01-01T01:00:01+01:00") == pytest.approx(1 / 3)
    assert get_logged_value("--until", "2026-01-01 00:00:01") == 1
    result = replay(tmp_path, "--json")
    assert [result["policies"][f"always {arm}"]["decisions"] for arm in "abc"] == [3, 3, 4]
    assert "could still earn click" in result["notes"][-1]


def test_a_later_phase_shows_that_explores_windows_have_closed(replay, tmp_path):
    later = build_decision("2", "a", phase="confirm", time=START + timedelta(days=8))
    write_log(tmp_path, "home", [build_decision("1", "a"), later])
    assert "could still earn" not in replay(tmp_path)
    assert "1 of 1 decisions could still earn" in replay(tmp_path, "--phase", "confirm")


def test_a_directory_of_several_experiments_needs_a_name(replay, tmp_path):
    assert "no event files" in replay(tmp_path, status=2)
    write_log(tmp_path, "home", [build_decision("1", "a")])
    write_log(
        tmp_path, "cart", [build_decision("1", "a"), build_decision("2", "b"), build_reward("9")]
    )
    assert "name one of the log's experiments" in replay(tmp_path, status=2)
    assert replay(tmp_path, "--experiment", "home", "--json")["decisions"] == 1
    assert "belongs to a logged decision" in replay(tmp_path, "--experiment", "cart", status=2)
    assert "give the directory" in replay(next(tmp_path.rglob("*.parquet")), status=2)
    assert "no round 2" in replay(tmp_path / "home", "--round", "2", status=2)


def test_a_named_experiment_is_read_without_the_others(replay, tmp_path):
    write_log(tmp_path, "home", [build_decision("1", "a")])
    write_log(tmp_path, "cart", [build_decision("1", "a")])
    next((tmp_path / "cart").rglob("*.parquet")).write_text("damaged")
    assert replay(tmp_path, "--experiment", "home", "--json")["decisions"] == 1


def test_a_learning_policy_is_replayed_on_an_even_log(replay, tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("arm,reward,propensity\n" + "a,0,0.5\nb,1,0.5\n" * 1000)
    options = ["--policy", "thompson", "--policy", "uniform"]
    policies = replay(path, *options, "--json")["policies"]
    assert policies["thompson"]["rejection"]["value"] > 0.97
    assert policies["uniform"]["ips"]["value"] == pytest.approx(0.5)
    assert f"thompson kept {policies['thompson']['accepted']:,} decisions" in replay(path, *options)


def test_only_counted_rewards_and_shown_decisions_are_replayed(replay, tmp_path):
    request = {"unit_id": "u", "request_id": "r"}
    events = [
        build_decision("1", "a", **request),
        build_reward("1", "revenue", 500, event_id="x"),
        build_decision("2", "a", **request),
        build_reward("2"),
        {"event": "retraction"} | request,
        build_decision("3", "b", unit_id="u"),
        build_reward("3", event="rejected_reward", status="expired"),
    ]
    write_log(tmp_path, "home", events)
    result = replay(tmp_path, "--json")
    assert (result["decisions"], result["policies"]["logged"]["ips"]["value"]) == (2, 0)
    assert (
        replay(tmp_path, "--metric=revenue", "--json")["policies"]["logged"]["ips"]["value"] == 50
    )
    assert "2 decisions of 1 units" in replay(tmp_path)


def test_the_servers_segments_are_labelled_as_it_labels_them(replay, tmp_path):
    segments = ['{"device":"mobile","age":18}', '{"device":"tv","age":30}', None]
    events = [build_decision(str(index), "a", segments=text) for index, text in enumerate(segments)]
    write_log(tmp_path, "home", [*events, build_decision("3", "b"), build_reward("0")])
    (mapping := tmp_path / "mapping.csv").write_text("age,arm\n<30,a\n,b\n")
    result = replay(tmp_path, "--by=device", "--by=age", "--mapping", mapping, "--json")
    assert list(result["by"]["device"]) == ["(missing)", "(other)", "mobile"]
    assert list(result["by"]["age"]) == ["(missing)", "<30", ">=30"]
    assert result["policies"]["mapping"]["ips"]["value"] == 0.5
    assert "not a declared segment" in replay(tmp_path, "--by=plan", status=2)
    mapping.write_text("device,arm\nwatch,a\n")
    assert "no device 'watch'" in replay(tmp_path, "--mapping", mapping, status=2)


def test_a_slate_is_evaluated_at_each_position(replay, tmp_path):
    """Arm a always earns at position 2, arm b half of the time at position 10, and else nothing."""
    rows = "a,2,1,0.5\nb,2,0,0.5\na,10,0,0.5\n" * 2 + "b,10,1,0.5\nb,10,0,0.5\n"
    (path := tmp_path / "log.csv").write_text("item_id,position,click,pscore\n" + rows * 100)
    result = replay(path, "--slate=a,b", "--json")
    assert result["policies"]["slate"]["ips"]["value"] == pytest.approx(0.75)
    assert result["by"]["position"]["10"]["always b"]["snips"]["value"] == 0.5
    assert replay(path, "--slate=b,a", "--json")["policies"]["slate"]["ips"]["value"] == 0
    assert "By position" in replay(path)
    assert "2 distinct arms" in replay(path, "--slate=a,a", status=2)
