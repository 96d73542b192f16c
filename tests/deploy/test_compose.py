"""What can be checked without a Docker engine."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

from service.runtime.redis_executable import find_redis_executable
from tests.support.server import Server, wait_until

ROOT = Path(__file__).parents[2]
SECRETS = ("REDIS_PASSWORD", "PULLARM_ADMIN_KEY", "PROMETHEUS_KEY", "GRAFANA_PASSWORD")


@pytest.fixture(scope="module")
def configure():
    def is_working(command):
        executable = shutil.which(command[0])
        return (
            executable and not subprocess.run([*command, "version"], capture_output=True).returncode
        )

    compose = next(filter(is_working, (["docker", "compose"], ["docker-compose"])), None)
    if not compose:
        pytest.skip("Docker Compose is not installed")

    def render_config(secrets):
        command = [*compose, "--env-file", os.devnull, "--profile=demo", "config", "--format=json"]
        env = {name: os.environ.get(name, "") for name in ("PATH", "HOME")}
        env |= {name: f"value-of-{name}" for name in secrets}
        return subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)

    return render_config


@pytest.fixture(scope="module")
def services(configure):
    result = configure(SECRETS)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["services"]


@pytest.mark.parametrize("missing", SECRETS)
def test_no_secret_has_a_default(configure, missing):
    result = configure(set(SECRETS) - {missing})
    assert result.returncode != 0
    assert missing in result.stderr


def test_ports_are_on_loopback_and_redis_has_none(services):
    ports = {name: [p["host_ip"] for p in each.get("ports", [])] for name, each in services.items()}
    local = {name: ["127.0.0.1"] for name in ("pullarm", "prometheus", "grafana")}
    assert ports == local | {"redis": [], "demo": []}


def test_every_mounted_file_exists(services):
    mounts = [mount for each in services.values() for mount in each.get("volumes", [])]
    sources = [Path(mount["source"]) for mount in mounts if mount["type"] == "bind"]
    assert sources
    assert [source for source in sources if not source.exists()] == []


def test_the_service_runs_on_the_redis_and_the_keys_that_compose_gives_it(services, tmp_path):
    socket = tmp_path / "r"
    _, _, *flags = services["redis"]["command"]
    location_flags = ["--port", "0", "--unixsocket", socket, "--dir", tmp_path]
    env = dict(services["pullarm"]["environment"], PULLARM_WORKERS="1")
    env["PULLARM_REDIS_URL"] = env["PULLARM_REDIS_URL"].replace("redis://", "unix://")
    env["PULLARM_REDIS_URL"] = env["PULLARM_REDIS_URL"].replace("redis:6379", str(socket))
    command = [find_redis_executable(), ROOT / "deploy/redis.conf", *flags, *location_flags]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as redis:
        try:
            wait_until(socket.exists)
            with Server(tmp_path / "data", env=env) as server:
                server.http.headers["authorization"] = "Bearer value-of-PULLARM_ADMIN_KEY"
                server.create("home")
                server.http.headers["authorization"] = "Bearer value-of-PROMETHEUS_KEY"
                assert server.get_samples("pullarm_experiment_phase") == [0]
                assert server.http.post("/v1/experiments/home/pause").status_code == 403
            assert any(b"home" in file.read_bytes() for file in tmp_path.glob("appendonlydir/*"))
        finally:
            redis.terminate()
