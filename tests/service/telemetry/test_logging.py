import json
import logging
import signal
import socket
import sys

import pytest

from service.telemetry.logging import REPEAT_SECONDS, LineFormatter, RepeatFilter
from tests.support.redis_server import RedisServer
from tests.support.server import Server, wait_until

KEY, PASSWORD = "admin-0f3a9c", "p@ss/7be1"


def build_record(message, *arguments, **extra):
    fields = {"name": "bandit", "levelno": logging.ERROR, "levelname": "ERROR"}
    return logging.makeLogRecord(fields | {"msg": message, "args": arguments} | extra)


def test_a_record_is_one_json_line_with_its_secrets_hidden():
    try:
        raise ValueError(f"cannot use {KEY}")
    except ValueError:
        detail = {"note": [f"a\nb {KEY}-next \ud83d"], "round": 2}
        entry = build_record("got %s", KEY, exc_info=sys.exc_info(), detail=detail)
    text = LineFormatter([KEY, f"{KEY}-next"], as_json=True).format(entry)
    line = json.loads(text)
    assert "\n" not in text
    assert (line["level"], line["message"]) == ("error", "got [hidden]")
    assert line["detail"] == {"note": ["a\nb [hidden] ?"], "round": 2}
    assert line["exception"].endswith("ValueError: cannot use [hidden]")


def test_on_a_terminal_a_users_text_cannot_start_a_line_or_move_the_cursor():
    text = LineFormatter([], as_json=False).format(
        build_record("done", created=0, note="a\n\x1b[2J")
    )
    assert text == r"1970-01-01T00:00:00.000+00:00 error   done note='a\n\x1b[2J'"


def test_a_repeated_fault_is_logged_once_a_minute_with_a_count():
    repeats = RepeatFilter()
    entries = [build_record("%s failed", n, created=n) for n in range(2 * REPEAT_SECONDS)]
    passed = [(each.created, vars(each).get("skipped")) for each in filter(repeats.filter, entries)]
    assert passed == [(0, None), (REPEAT_SECONDS, REPEAT_SECONDS - 1)]
    assert all(repeats.filter(build_record("%s", "pause", levelno=logging.INFO)) for _ in range(3))


@pytest.fixture(scope="module")
def logged(tmp_path_factory):
    """Two workers on a Redis with a password, and a function that reads their new lines."""
    directory = tmp_path_factory.mktemp("logs")
    path = directory / "stderr"
    redirect = ("sh", "-c", 'exec "$@" 2>"$0"', path)
    with RedisServer(
        directory / "redis", "--requirepass", PASSWORD, "--appendonly", "yes"
    ) as redis:
        url = redis.url.replace("//", "//:p%40ss%2F7be1@")
        env = {"PULLARM_ADMIN_KEY": KEY, "PULLARM_REDIS_URL": url}
        with (
            Server(directory, "--workers", 2, env=env, prefix=redirect) as server,
            path.open() as log,
        ):
            server.http.headers["authorization"] = f"Bearer {KEY}"
            assert json.loads(log.readline())["message"] == "Starting"
            yield server, redis, lambda: list(map(json.loads, log.readlines()))
    assert json.loads(path.read_text().splitlines()[-1])["message"] == "Stopped"
    assert not any(secret in path.read_text() for secret in (KEY, "7be1"))


def test_requests_write_nothing_even_if_malformed(logged):
    server, _, read_new_lines = logged
    server.create("quiet")
    read_new_lines()
    for unit in range(20):
        server.post("quiet/choose", unit_id=unit)
        server.http.post("/v1/experiments/quiet/choose", json={"unit": unit})
        server.http.get("/metrics", headers={"authorization": "Bearer wrong"})
    assert read_new_lines() == []
    for _ in range(20):
        with socket.create_connection(("127.0.0.1", server.http.base_url.port)) as connection:
            connection.sendall(b"not HTTP\r\n\r\n")
            assert b"400" in connection.recv(100)
    assert read_new_lines() == []


def test_each_lifecycle_step_is_one_line(logged):
    server, _, read_new_lines = logged
    for _ in range(2):  # a repeat is not a step
        server.create("home")
        server.post("home/pause")
    server.post("home/resume")
    server.post("home/freeze", mde=0.1, baseline=0.2, winner="b")
    server.post("home/conclude", arm="a", note=f"pasted {KEY} and {PASSWORD}")
    server.http.delete("/v1/experiments/home")
    steps = [line["step"] for line in read_new_lines() if line.get("experiment") == "home"]
    assert steps == ["create", "pause", "resume", "freeze", "verdict", "conclude", "delete"]


@pytest.mark.parametrize("fault", ["hung", "killed"])
def test_redis_going_away_and_coming_back_is_a_line_each(logged, fault):
    server, redis, read_new_lines = logged
    server.create(fault)
    read_new_lines()
    redis.kill() if fault == "killed" else redis.process.send_signal(signal.SIGSTOP)
    try:
        lines = wait_until(read_new_lines)
        for unit in range(3 if fault == "killed" else 0):
            server.http.post(f"/v1/experiments/{fault}/choose", json={"unit_id": unit})
    finally:
        redis.start() if fault == "killed" else redis.process.send_signal(signal.SIGCONT)
    lines += wait_until(read_new_lines)
    assert [line["message"] for line in lines] == ["Redis is away", "Redis is back"]
