import fcntl
import shlex
from pathlib import Path

import pytest
from redis import Redis

from bandit.errors import Unavailable
from service.runtime.embedded_redis import run_private_redis
from service.runtime.redis_executable import find_redis_executable
from tests.support.journey import build_requests
from tests.support.server import Server, wait_until


def is_unlocked(data_dir):
    """Redis holds this lock for as long as it lives."""
    with (data_dir / "redis" / "lock").open() as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def test_redis_exits_with_a_killed_server_and_keeps_every_answer(tmp_path):
    with Server(tmp_path, "--deadline-ms", 20_000, "--workers", 2) as server:
        server.create("shop")
        decisions = server.post_batch("shop/choose", build_requests(50))
        server.post_batch("shop/reward", build_requests(10))
        assert not is_unlocked(tmp_path)
        server.process.kill()
        wait_until(lambda: is_unlocked(tmp_path))
    with Server(tmp_path, "--deadline-ms", 20_000) as server:
        assert server.post_batch("shop/choose", build_requests(50)) == [
            decision | {"reason": "sticky"} for decision in decisions
        ]
        assert (
            server.post_batch("shop/reward", build_requests(10)) == [{"status": "duplicate"}] * 10
        )
    assert is_unlocked(tmp_path)


def test_a_data_directory_in_use_is_refused(server):
    result = server.run_command("serve", "--port", 0, "--data-dir", server.data_dir)
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert "--data-dir" in line
    assert server.http.get("/readyz").is_success


def test_redis_runs_on_the_settings_that_deploy_gives_any_other_redis(tmp_path):
    lines = (Path(__file__).parents[3] / "deploy/redis.conf").read_text().splitlines()
    deployed = dict(filter(None, (shlex.split(line, comments=True) for line in lines)))
    with run_private_redis(tmp_path) as url, Redis.from_url(url, decode_responses=True) as client:
        assert client.config_get(*deployed) == deployed


def test_a_missing_manifest_is_refused_and_nothing_is_lost(tmp_path):
    with run_private_redis(tmp_path) as url, Redis.from_url(url) as client:
        client.set("key", "value")
    manifest = tmp_path / "appendonlydir/appendonly.aof.manifest"
    moved = manifest.rename(tmp_path / "moved")
    with pytest.raises(Unavailable, match=f"no {manifest.name}"), run_private_redis(tmp_path):
        pass
    moved.rename(manifest)
    with run_private_redis(tmp_path) as url, Redis.from_url(url) as client:
        assert client.get("key") == b"value"


def test_the_data_keeps_its_server_when_an_older_one_comes_first(tmp_path, monkeypatch):
    with run_private_redis(tmp_path) as url, Redis.from_url(url) as client:
        client.set("key", "value")
    (tmp_path / "valkey-server").symlink_to(find_redis_executable())
    (tmp_path / "redis-server").write_text("#!/bin/sh\necho 'Redis server v=6.2.7'\n")
    (tmp_path / "redis-server").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with run_private_redis(tmp_path) as url, Redis.from_url(url) as client:
        assert client.get("key") == b"value"
