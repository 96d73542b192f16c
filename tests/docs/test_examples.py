"""Runs each page's examples in order, in an empty directory, against a real server.

Every Python block runs. A shell block runs if it starts with `curl`, `pullarm` or `cat` and starts
no server. The output that a `console` block shows must be what its commands print, and a
simulation's figures must agree within their sampling error.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from tests.docs.simulated_output import find_mismatches
from tests.support.manual import PAGES, list_code_blocks
from tests.support.server import EXPERIMENTS, Server, build_environment, wait_until

RUNNABLE = re.compile(r"(\$ )?(curl|pullarm|cat) (?!.*pullarm serve|serve|demo)", re.DOTALL)
STRICT_SHELL = 'set -eo pipefail; curl() { command curl --fail-with-body --noproxy "*" "$@"; }\n'


def list_examples(page):
    code_blocks = list_code_blocks(page, "python", "sh", "console")
    return [each for each in code_blocks if each.info == "python" or RUNNABLE.match(each.content)]


@pytest.fixture(scope="module")
def own_server(tmp_path_factory):
    flags = ("--deadline-ms", 20_000, "--log-flush-seconds", 0)
    with Server(tmp_path_factory.mktemp("manual"), *flags) as running:
        yield running


@pytest.fixture
def server(own_server, tmp_path, monkeypatch):
    """Empty, because the pages use the same names."""
    monkeypatch.chdir(tmp_path)
    yield own_server
    for name in (each["name"] for each in own_server.http.get(EXPERIMENTS).json()["experiments"]):
        own_server.post(f"{name}/conclude", arm=own_server.get(name)["control"])
        own_server.http.delete(f"{EXPERIMENTS}/{name}").raise_for_status()


def send_traffic(server, name="home-ranker", units=600):
    """Traffic in which two-tower is clearly the best arm."""
    rng = np.random.default_rng(0)
    decisions = server.post_batch(f"{name}/choose", [{"unit_id": n} for n in range(units)])
    metric = server.get(name)["optimize"]
    converted = (d for d in decisions if rng.random() < (0.7 if d["arm"] == "two-tower" else 0.1))
    reward = {"metric": metric, "value": 1, "event_id": "first"}
    server.post_batch(
        f"{name}/reward", [reward | {"decision_id": d["decision_id"]} for d in converted]
    )
    wait_until(lambda: max(arm["p_best"] for arm in server.get(name)["arms"]) > 0.99)


def prepare_ranker(server):
    server.create("home-ranker", ["baseline", "two-tower"])
    send_traffic(server)


def save_definition(page, file):
    """Write the first YAML or JSON block of `page` to `file`."""
    Path(file).write_text(list_code_blocks(page, "yaml", "json")[0].content)


def prepare_shop(server):
    save_definition("docs/confirm.md", "shop.json")
    server.http.post(EXPERIMENTS, json=json.loads(Path("shop.json").read_text())).raise_for_status()
    send_traffic(server, "shop")


def prepare_personalized_ranker(server):
    save_definition("docs/personalization.md", "home-ranker.yaml")
    assert server.run_command("create", "home-ranker.yaml").returncode == 0
    send_traffic(server)


def prepare_holdout(server):
    save_definition("docs/slates.md", "carousel.yaml")
    assert server.run_command("create", "carousel.yaml").returncode == 0


def write_users_table():
    rng, n = np.random.default_rng(0), 2_000
    columns = {
        "arm": rng.choice(["old", "new"], n),
        "revenue": rng.exponential(20, n),
        "past_revenue": rng.exponential(20, n),
        "converted": rng.integers(2, size=n),
        "latency_ms": rng.normal(100, 10, n),
        "device": rng.choice(["mobile", "desktop"], n),
        "enrolled": np.datetime64("2026-03-01") + rng.integers(14, size=n).astype("timedelta64[D]"),
    }
    pl.DataFrame(columns).write_csv("users.csv")


def prepare_analysis(server):
    write_users_table()
    prepare_ranker(server)
    server.post("home-ranker/freeze", mde=0.05, baseline=0.1)
    send_traffic(server)


def prepare_logs(server):
    prepare_ranker(server)
    wait_until(lambda: server.get_samples("pullarm_log_backlog_events") == [0])
    Path("log").symlink_to(server.log_dir)
    Path("DATA_DIR").symlink_to(server.data_dir)
    rng = np.random.default_rng(0)
    rows = {"arm": rng.choice(["a", "b"], 4_000), "reward": rng.integers(2, size=4_000)}
    even = pl.DataFrame(rows).with_columns(propensity=0.5)
    names = {"arm": "item_id", "reward": "click", "propensity": "pscore"}
    even.rename(names).write_csv("decisions.csv")


# The files and experiments that a page assumes.
PREPARATIONS = {
    "client/README.md": lambda server: server.create("home-ranker", ["popular", "newest"]),
    "docs/analyze.md": prepare_analysis,
    "docs/confirm.md": prepare_shop,
    "docs/event-log.md": prepare_logs,
    "docs/holdout.md": prepare_holdout,
    "docs/lifecycle.md": lambda _: save_definition("docs/lifecycle.md", "home-ranker.yaml"),
    "docs/openfeature.md": prepare_ranker,
    "docs/personalization.md": prepare_personalized_ranker,
    "docs/python.md": lambda _: write_users_table(),
    "docs/replay.md": prepare_logs,
    "docs/slates.md": lambda _: save_definition("docs/slates.md", "carousel.yaml"),
}


def run_block(block, url, env):
    text = re.sub(r"(http://)?(localhost|127\.0\.0\.1):8000", url, block.content)
    shown = []
    if block.info == "console":
        lines = text.splitlines()
        shown = [line for line in lines if not line.startswith("$ ") and line != "..."]
        text = "\n".join(line[2:] for line in lines if line.startswith("$ "))
    program = [sys.executable, "-c", text]
    if block.info != "python":
        program = ["bash", "-c", STRICT_SHELL + text]
    done = subprocess.run(program, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, f"line {block.map[0] + 1}:\n{done.stdout}{done.stderr}"
    if shown and "pullarm simulate" in text:
        assert find_mismatches(shown, done.stdout.splitlines()) == [], done.stdout
        return
    printed = [line.split() for line in done.stdout.splitlines()]
    assert [line for line in shown if line and line.split() not in printed] == [], done.stdout


@pytest.mark.parametrize("page", [page for page in PAGES if list_examples(page)])
def test_the_examples_run(page, server, request):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    env = build_environment(PATH=path, PULLARM_URL=server.url, NO_PROXY="127.0.0.1", COLUMNS="100")
    if page in PREPARATIONS:
        PREPARATIONS[page](server)
    for block in list_examples(page):
        if "REDIS_URL" in block.content:
            env["REDIS_URL"] = request.getfixturevalue("redis_server").url
        run_block(block, server.url, env)
