import socket
import subprocess

from typer.testing import CliRunner

from service.cli.commands import serve
from tests.support.server import PULLARM, build_environment


def get_startup_error(data_dir, *flags):
    command = [PULLARM, "serve", "--data-dir", data_dir, *flags]
    result = subprocess.run(
        command, env=build_environment(), capture_output=True, text=True, timeout=60
    )
    assert result.returncode == 2
    (line,) = result.stderr.splitlines()
    return line


def test_a_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = str(listener.getsockname()[1])
        assert f"port {port}: Address already in use" in get_startup_error(tmp_path, "--port", port)


def test_a_refused_redis_password_is_not_shown(tmp_path, redis_server):
    url = redis_server.url.replace("//", "//someone:hunter2@")
    line = get_startup_error(tmp_path, "--port", "0", "--redis-url", url)
    assert "Redis" in line
    assert "hunter2" not in line


def test_the_variables_of_a_kubernetes_service_are_ignored(monkeypatch, tmp_path):
    received = []
    monkeypatch.setattr("service.runtime.server.run_server", received.append)
    env = {"PULLARM_SERVICE_HOST": "127.0.0.2", "PULLARM_SERVICE_PORT": "80"}
    for name in ("PULLARM_PORT", "PULLARM_PORT_80_TCP", "PULLARM_REDIS_PORT"):
        env[name] = "tcp://127.0.0.2:80"
    result = CliRunner().invoke(serve.app, ["--data-dir", str(tmp_path)], env=env)
    assert result.exit_code == 0, result.output
    assert (received[0].host, received[0].port) == ("127.0.0.1", 8000)
