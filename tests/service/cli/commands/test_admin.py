"""The commands that stand for the admin routes."""

import json
import re
import subprocess
import sys
from html import unescape

import polars as pl
import pytest
from markdown_it import MarkdownIt

from bandit.engine.reporting.report import REPORT
from bandit.experiment import Plan
from service.cli.rendering.report_text import print_report
from tests.support.server import build_environment, wait_until

PLAN = {"mde": 0.3, "baseline": 0.2, "min_duration_seconds": 0}


def finish_test(server, name):
    """Run the test `name`, in which b is far better, to its verdict."""
    short_windows = {"window_seconds": 1, "lateness_seconds": 0, "segments": {"device": ["x", "y"]}}
    server.create(name, plan=PLAN | {"mde": 0.1}, **short_windows)
    units = [{"unit_id": n, "segments": {"device": "xy"[n % 2]}} for n in range(1000)]
    decisions = enumerate(server.post_batch(f"{name}/choose", units))
    rewarded = [n for n, decision in decisions if n % 5 < (4 if decision["arm"] == "b" else 1)]
    server.post_batch(f"{name}/reward", [{"unit_id": n} for n in rewarded])
    return wait_until(lambda: (r := server.get(f"{name}/report"))["verdict"] and r)


def test_an_experiments_whole_life(pullarm, server, name, tmp_path):
    (file := tmp_path / "e.yaml").write_text(f"name: {name}\narms: [no, 1.10]")
    assert f"{name}, round 1: explore" in pullarm("create", file)
    assert pullarm.run_json("show", name) == server.get(name)
    assert "no trials" in pullarm("timeline", name)

    special_name = "a/b?c#d %2F"
    added = pullarm.run_json(
        "add-arm", name, special_name, "--payload", '{"k": 1}', "--prior", "4,96"
    )
    assert added["arms"][2]["payload"] == {"k": 1}
    assert added["arms"][2]["prior"] == {"alpha": 4, "beta": 96}
    assert not pullarm.run_json("retire-arm", name, special_name)["arms"][2]["active"]
    assert pullarm.run_json("restore-arm", name, special_name)["arms"][2]["active"]

    decision = server.post(f"{name}/choose", unit_id="a&b=c")
    assert pullarm.run_json("assignment", name, "a&b=c")["decision_id"] == decision["decision_id"]
    assert decision["decision_id"] in pullarm("assignment", name, "a&b=c")
    assert re.search(rf"UTC +{re.escape(decision['arm'])} +100\.0%", pullarm("timeline", name))
    assert "explore, paused" in pullarm("pause", name)
    assert not pullarm.run_json("resume", name)["paused"]

    plan = ["--mde", 0.01, "--baseline", 0.05, "--winner", "1.10"]
    assert "nothing was changed" in pullarm("freeze", name, *plan, "--dry-run")
    assert server.get(name)["phase"] == "explore"
    assert "1.10 50.0% (8,158 units)" in pullarm("freeze", name, *plan)
    assert "allowed now" in pullarm.expect_error("delete", name)
    assert "concluded with 1.10" in pullarm("conclude", name, "1.10", "--note", "It is cheaper")
    assert "note: It is cheaper" in pullarm("show", name)
    assert pullarm.run_json("next-round", name, "c", "d")["control"] == "1.10"
    assert pullarm.run_json("report", name, "--round", 1)["status"] == "final"

    pullarm("conclude", name, "c")
    file.write_text("arms: [{name: e, payload: [1]}]")
    assert pullarm.run_json("next-round", name, "--file", file)["arms"][1]["payload"] == [1]
    pullarm("conclude", name, "e")
    assert pullarm.run_json("delete", name) == {"deleted": name}
    assert name in pullarm.expect_error("show", name)


def test_each_plan_field_has_a_flag_that_wins_over_the_file(pullarm, server, name, tmp_path):
    server.create(name, ["a", "b", "c"])
    plan = {"mde": 0.02, "winner": "c", "significance": 0.1, "power": 0.9, "design": "sequential"}
    plan |= {"min_duration_seconds": 0, "burn_in_seconds": 5, "practical_effect": 0}
    plan |= {"baseline": 0.2, "variance": 0.16, "weights": "a=3,c=1", "correction": "none"}
    assert set(plan) == set(Plan.model_fields)
    flags = [f"--{field.replace('_', '-')}={value}" for field, value in plan.items()]
    (file := tmp_path / "plan.toml").write_text("mde = 0.5\nmin_duration_seconds = 60")
    frozen = pullarm.run_json("freeze", name, "--plan", file, *flags)["plan"]
    assert frozen.items() >= (plan | {"weights": {"a": 0.75, "c": 0.25}}).items()


def test_change_touches_only_what_it_names(pullarm, server, name, tmp_path):
    server.create(name, ["a", "k=2"], traffic=[0, 0.1], overrides={"qa": "a"}, decision="Ship?")
    (file := tmp_path / "c.json").write_text(json.dumps({"auto_freeze": {"plan": PLAN}}))
    flags = ["--traffic", "0,50%", "--override", "dQ===k=2", "--hypothesis", "H", "--file", file]
    state = pullarm.run_json("change", name, *flags)
    assert (state["traffic"], state["overrides"]) == ([0, 0.5], {"qa": "a", "dQ==": "k=2"})
    assert (state["hypothesis"], state["decision"]) == ("H", "Ship?")
    assert "Auto-freeze" in pullarm("show", name)
    state = pullarm.run_json("change", name, "--clear", "overrides", "--clear", "auto_freeze")
    assert (state["overrides"], state["auto_freeze"], state["hypothesis"]) == ({}, None, "H")
    pullarm("change", name, "--decision", "Keep?")
    assert "decision was: Ship?" in pullarm("show", name, "--markdown")


def test_list_reads_every_page(pullarm, server, name, monkeypatch):
    monkeypatch.setattr("service.cli.commands.experiments.PAGE_SIZE", 2)
    names = [f"{name}.{n}" for n in range(5)]
    for each in names:
        server.create(each, hypothesis="Zebras & quaggas")
    server.post(f"{names[3]}/conclude", arm="b")
    matches = pullarm.run_json("list", "--search", "QUAGGAS &")["experiments"]
    assert [state["name"] for state in matches] == names
    rows = pullarm("list", "--search", "quaggas", "--phase", "concluded").splitlines()[2:]
    assert [row.split()[:4] for row in rows] == [[names[3], "concluded", "with", "b"]]
    assert pullarm("list", "--search", "okapis") == "No experiment matches.\n"


def test_a_thousand_arms_fit_on_a_screen(pullarm, server, name):
    server.create(name, [f"arm-{n}" for n in range(1000)], control="arm-700")
    text = pullarm("retire-arm", name, "arm-999")
    assert re.search(r"arm-700 +control.*\narm-999 +retired", text)
    assert "980 more arms" in text
    assert text.count("\n") < 30
    assert pullarm("show", name, "--all").count("\narm-") == 1000


def test_a_finished_test_is_reported_recorded_and_exported(pullarm, server, name, tmp_path, capsys):
    served = finish_test(server, name)
    assert pullarm.run_json("report", name) == served
    print_report(REPORT.validate_python(served))
    assert capsys.readouterr().out == pullarm("report", name)

    csv, parquet = tmp_path / "units.csv", tmp_path / "units.PARQUET"
    assert pullarm.run_json("export", name, "-o", csv)["bytes"] == csv.stat().st_size
    pullarm("export", name, "-o", parquet)
    assert sorted(pullarm("export", name).splitlines()) == sorted(csv.read_text().splitlines())
    for frame in (pl.read_csv(csv), pl.read_parquet(parquet)):
        assert dict(frame["arm"].value_counts().rows()) == served["units"]
    assert set(tmp_path.iterdir()) == {csv, parquet}

    server.post(f"{name}/conclude", arm="b")
    server.post(f"{name}/next-round", arms=["c"])
    first, second = pullarm("show", name, "--markdown").split("## Round ")[1:]
    assert f"Verdict: {served['verdict']}" in first
    assert f"| conversion | b | {sum(served['units'].values()):,} |" in first
    assert "still exploring" in second


def test_users_text_stays_text(pullarm, server, name):
    lines = ["# Big", "- x", "1. y", "===", "<img src=x> [a](b) ![c](d) *e* _f_ `g` ~~h~~ &amp; \\"]
    lines += ["a | b", "--- | ---", "> quote", "[bold]red[/bold] \x1b[2J"]
    arm = "a|<b>*c*"
    server.create(name, [arm, "b"], hypothesis="\n".join(lines), decision="    not code")
    server.post(f"{name}/conclude", arm=arm, note="one\n\n## two | three")
    record = pullarm("show", name, "--markdown")
    html = MarkdownIt().enable(["table", "strikethrough"]).render(record)
    tags = {"h1", "h2", "h3", "p", "br", "ul", "li", "table", "thead", "tbody", "tr", "th", "td"}
    assert set(re.findall(r"<(\w+)", html)) == tags
    shown = unescape(html)
    assert "<br />\n".join(lines).replace("\x1b", "\N{REPLACEMENT CHARACTER}") in shown
    assert f"<td>{arm}</td>" in shown
    assert "one ## two | three" in shown
    assert "[bold]red[/bold] \N{REPLACEMENT CHARACTER}[2J" in pullarm("show", name)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("create absent.yaml", "absent.yaml: No such file"),
        ("create bad.toml", "uniform_share"),
        ("show NAME/timeline", "not an experiment's name"),
        ("show NAME --markdown --json", "not both"),
        ("change NAME", "say what to change"),
        ("change NAME --traffic 0.5", "LOW,HIGH"),
        ("change NAME --override u=z", "arms: a, b"),
        ("assignment NAME nobody", "no assignment"),
        ("add-arm NAME c --payload {k:1}", "--payload is not JSON"),
        ("add-arm NAME c --prior 1", "ALPHA,BETA"),
        ("retire-arm NAME a", "control stays active"),
        ("freeze NAME", "--mde"),
        ("freeze NAME --mde 0.1 --baseline nan", "'nan' is not a number"),
        ("report NAME", "freeze it first"),
        ("export NAME -o units.csv", "freeze it first"),
        ("export NAME -o units.xlsx", ".csv or .parquet"),
        ("export NAME -o absent/units.csv", "a folder that exists"),
        ("export NAME --json", "--output"),
        ("next-round NAME", "challengers"),
    ],
)
def test_a_mistake_is_one_line_and_changes_nothing(
    pullarm, server, name, tmp_path, monkeypatch, arguments, cause
):
    history = server.create(name)["history"]
    monkeypatch.chdir(tmp_path)
    (invalid_path := tmp_path / "bad.toml").write_text(
        'name = "x"\narms = ["a", "b"]\nuniform_share = nan'
    )
    assert cause in pullarm.expect_error(*arguments.replace("NAME", name).split())
    assert (server.get(name)["history"], list(tmp_path.iterdir())) == (history, [invalid_path])


def test_talking_to_a_server_imports_nothing_heavy(server, name):
    server.create(name, plan=PLAN)
    command = [sys.executable, "-X", "importtime", "-m", "service.cli", "report", name]
    done = subprocess.run(
        command, capture_output=True, text=True, env=build_environment(PULLARM_URL=server.url)
    )
    assert "No verdict yet" in done.stdout
    assert not re.findall(r"\| +(numpy|scipy|polars)\n", done.stderr)


def test_show_has_what_the_runbook_asks_about_regret(pullarm, server, name):
    metrics = [{"name": "click", "window_seconds": 60}]
    server.create(name, uniform_share=0.5, window_seconds=7_200, metrics=metrics)
    server.post(f"{name}/choose", unit_id="u")
    shown = " ".join(pullarm("show", name).split())
    assert "click (primary, optimised, window 1 minute) Window 2 hours Uniform 50%" in shown
    assert re.search(r"now [1-9][\d.]+ per 1,000 trials", shown)


def test_the_help_starts_with_demo_and_serve_and_groups_every_command(pullarm):
    shown = pullarm("--help")
    panels = re.findall(r"╭─ (\w+)", shown)
    assert panels == ["Options", "Run", "Experiments", "Steps", "Results", "Analyse"]
    assert re.findall(r"│ ([a-z]+) ", shown)[:2] == ["demo", "serve"]
