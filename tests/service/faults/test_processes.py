"""Stopping and killing the service's own processes."""

import os
import signal
import socket
import subprocess
import sys
from urllib.parse import urlsplit

from bandit.log import read_log
from tests.support.ledger import Ledger
from tests.support.processes import get_private_redis_pid, is_running, list_children, list_workers
from tests.support.server import Server, wait_until

LONG_DEADLINE_FLAGS = ("--deadline-ms", 20_000)


def test_nothing_acknowledged_is_lost_when_redis_and_then_everything_is_killed(tmp_path):
    flags = (*LONG_DEADLINE_FLAGS, "--log-flush-seconds", 0)
    servers = [Server(tmp_path, *flags)]
    try:
        with Ledger(servers, caller_count=2) as ledger:
            ledger.wait_for_progress()
            os.kill(get_private_redis_pid(servers[0]), signal.SIGKILL)
            ledger.wait_for_progress()

            killed, redis_pid = servers[0], get_private_redis_pid(servers[0])
            killed.process.kill()
            wait_until(lambda: not is_running(redis_pid))
            servers[0] = Server(tmp_path, *flags)
            killed.stop()
            ledger.wait_for_progress()
        assert ledger.run_audit().get_faults() == {}
    finally:
        servers[0].stop()


def test_sigterm_answers_what_is_in_flight_and_writes_the_log(tmp_path):
    with Server(
        tmp_path, *LONG_DEADLINE_FLAGS, "--workers", 2, "--log-flush-seconds", 3_600
    ) as server:
        server.create("e")
        server.post("e/choose", unit_id="first")
        processes, address = (
            [get_private_redis_pid(server), *list_workers(server)],
            urlsplit(server.url),
        )
        body = b'{"unit_id": "in flight"}'
        with socket.create_connection((address.hostname, address.port), 60) as caller:
            caller.sendall(
                b"POST /v1/experiments/e/choose HTTP/1.1\r\nHost: 127.0.0.1\r\n"
                b"Expect: 100-continue\r\nContent-Length: %d\r\n\r\n" % len(body)
            )
            assert b"100 Continue" in caller.recv(1_000)
            server.process.terminate()
            wait_until(lambda: not all(map(is_running, processes)), 60)  # the idle worker has gone
            caller.sendall(body)
            assert b'"recorded":true' in caller.makefile("rb").read()

        assert server.process.wait(60) == 0
    assert not any(map(is_running, processes))
    assert read_log(server.log_dir).collect()["unit_id"].to_list() == ["first", "in flight"]


def test_a_redis_whose_keeper_was_killed_still_stops_with_the_service(tmp_path):
    with Server(tmp_path) as server:
        redis_pid = get_private_redis_pid(server)
        (supervisor,) = list_children(server.process.pid, "service.runtime.supervisor")
        os.kill(supervisor, signal.SIGKILL)

    wait_until(lambda: not is_running(redis_pid))


def test_the_keeper_gives_up_only_on_a_command_that_never_started(tmp_path):
    runs = tmp_path / "runs"
    command = [
        sys.executable,
        "-m",
        "service.runtime.supervisor",
        "sh",
        "-c",
        'echo >> "$0"; exit 1',
        runs,
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE) as supervisor:
        assert supervisor.wait(30) == 1
    assert runs.read_text() == "\n"

    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=0) as supervisor:
        supervisor.stdin.write(b".")
        wait_until(lambda: runs.read_text().count("\n") >= 3)
    assert supervisor.returncode == 0
