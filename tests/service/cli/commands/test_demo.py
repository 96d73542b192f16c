import json
import signal
import socket
import subprocess
from contextlib import contextmanager
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
import pytest

from service.cli.demo.shop import DEFINITION, NAME, PERSONALIZED_DEFINITION
from tests.support.server import PULLARM, Server, build_environment, wait_until

HIGH_RATE_FLAG = "--rate=50000"


@contextmanager
def run_demo(*flags, **variables):
    """Yield the process of `pullarm demo` with `flags`, and its TMPDIR."""
    with TemporaryDirectory() as temporary_directory:
        process = subprocess.Popen(
            [PULLARM, "demo", *flags],
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            text=True,
            env=build_environment(TMPDIR=temporary_directory, **variables),
        )
        with process:
            try:
                yield process, Path(temporary_directory)
            finally:
                process.terminate()


def parse_url(line):
    return line.removeprefix("Dashboard: ").partition("/#")[0]


def is_unreachable(url):
    try:
        httpx.get(f"{url}/healthz", trust_env=False)
    except httpx.ConnectError:
        return True
    except httpx.TransportError:
        pass
    return False


def test_it_reaches_the_servers_verdict_and_ignores_the_users_settings():
    settings = {"PULLARM_REDIS_URL": "unused", "PULLARM_URL": "unused", "PULLARM_ADMIN_KEY": "k"}
    with run_demo(HIGH_RATE_FLAG, "--json", "--stay", **settings) as (process, temporary_directory):
        url = parse_url(process.stderr.readline())
        assert any("until Ctrl-C" in line for line in process.stderr)
        served = httpx.get(f"{url}/v1/experiments/{NAME}/report", trust_env=False).json()
        process.send_signal(signal.SIGINT)
        result = json.load(process.stdout)
        assert (process.wait(), list(temporary_directory.iterdir()), is_unreachable(url)) == (
            0,
            [],
            True,
        )
    assert result["report"] == served
    assert result["verdict"] == served["verdict"] != "invalid"
    assert result["concluded_arm"] == (served["winner"] or served["control"])
    steps = [step["step"] for step in result["state"]["history"]]
    assert steps == ["create", "freeze", "verdict", "conclude"]
    assert result["regret"] < result["even_split_regret"]


def test_the_personalized_shop_ends_in_a_verdict_on_the_policy(server):
    output = server.run_command(
        "demo", HIGH_RATE_FLAG, "--personalized", "--url", server.url
    ).stdout
    state = server.get(PERSONALIZED_DEFINITION["name"])
    assert "freeze   policy against bestsellers" in output
    assert state["concluded_arm"] == ("policy" if state["verdict"] == "ship" else "bestsellers")
    assert f"Everyone now gets {state['concluded_arm']}." in output


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_the_server_ends_with_the_demo(number):
    with run_demo() as (process, temporary_directory):
        url = parse_url(process.stdout.readline())
        process.send_signal(number)
        assert process.communicate()[1] == ""
        assert wait_until(lambda: is_unreachable(url))
        if number == signal.SIGKILL:
            wait_until(lambda: not any(temporary_directory.rglob("redis.sock")))
        else:
            assert list(temporary_directory.iterdir()) == []


def test_a_port_in_use_is_one_line():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        with run_demo(f"--port={port}") as (process, temporary_directory):
            out, err = process.communicate()
            assert (process.returncode, out, list(temporary_directory.iterdir())) == (2, "", [])
    assert err.count("\n") == 1
    assert f"port {port}" in err


def test_forever_takes_up_where_the_experiment_was_left(tmp_path):
    with Server(tmp_path, "--deadline-ms", 20_000, env={"PULLARM_ADMIN_KEY": "secret"}) as server:
        assert "needs a key" in server.run_command("demo", "--url", server.url).stderr
        server.http.headers["authorization"] = "Bearer secret"
        server.create(**DEFINITION)
        plan = {"mde": 0.05, "baseline": 0.04, "winner": "two-tower", "min_duration_seconds": 0}
        server.post(f"{NAME}/freeze", **plan)
        flags = ("--url", server.url, "--forever", HIGH_RATE_FLAG)
        with run_demo(*flags, PULLARM_ADMIN_KEY="secret") as (process, _):
            output = "".join(takewhile(lambda line: "round 2 begins" not in line, process.stdout))
        first = server.get(NAME)["past_rounds"][0]
    assert "freeze   two-tower against bestsellers" in output
    assert f"Everyone now gets {first['concluded_arm']}." in output
    assert "\x1b" not in output
