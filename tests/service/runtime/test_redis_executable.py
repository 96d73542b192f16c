import pytest

from bandit.errors import Unavailable
from service.runtime import redis_executable
from service.runtime.redis_executable import Release, find_redis_executable, read_writer_release


def write_executable(path, release):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\necho '{release.replace(' ', ' server v=')} sha=0'\n")
    path.chmod(0o755)


@pytest.fixture(autouse=True)
def installs(tmp_path, monkeypatch):
    """A machine with no server, whose download gives Valkey 9.1. Lists the downloads."""
    prefixes = []

    async def install_valkey(prefix):
        prefixes.append(prefix)
        write_executable(prefix / "bin/valkey-server", "Valkey 9.1.0")

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(redis_executable, "user_cache_path", lambda *_, **__: tmp_path)
    monkeypatch.setattr(redis_executable, "_install_valkey", install_valkey)
    return prefixes


@pytest.mark.parametrize(
    ("on_path", "writer", "is_used"),
    [
        ("Redis 7.0.15", None, True),
        ("Valkey 8.1.0", None, True),
        ("Redis 6.2.7", None, False),
        ("Redis 8.8.0", Release("Valkey", (9, 1)), False),
        ("Redis 7.0.15", Release("Valkey", (8, 1)), False),
        ("Redis 8.8.0", Release("Valkey", (8, 1)), True),
        ("Redis 8.10.0", Release("Redis", (8, 8)), True),
        ("Valkey 9.0.0", Release("Redis", (7, 2)), True),
    ],
)
def test_the_server_on_path_is_used_if_it_can_load_the_data(tmp_path, on_path, writer, is_used):
    write_executable(tmp_path / "redis-server", on_path)
    expected = "redis-server" if is_used else "valkey/bin/valkey-server"
    assert find_redis_executable(writer) == str(tmp_path / expected)


def test_data_that_no_server_can_load_is_refused_with_both_versions(tmp_path, installs):
    write_executable(tmp_path / "redis-server", "Redis 7.0.15")
    with pytest.raises(Unavailable, match=r"needs Redis 8\.8 or later.*is Redis 7\.0"):
        find_redis_executable(Release("Redis", (8, 8)))
    assert installs == []


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        (b"VALKEY080\xfa\x0avalkey-ver\x059.1.0\xfa\x0aredis-bits", Release("Valkey", (9, 1))),
        (b"REDIS0010\xfa\x09redis-ver\x067.0.15\xfa\x0aredis-bits", Release("Redis", (7, 0))),
        (b"", None),
    ],
)
def test_a_snapshot_names_its_writer(tmp_path, header, expected):
    (tmp_path / "base.rdb").write_bytes(header)
    assert read_writer_release(tmp_path / "base.rdb") == expected


def test_a_failed_install_names_its_cause_and_a_finished_one_is_kept(installs, monkeypatch):
    async def fail_install(prefix):
        raise ConnectionError("no network")

    with monkeypatch.context() as patch:
        patch.setattr(redis_executable, "_install_valkey", fail_install)
        with pytest.raises(Unavailable, match=r"no network.*install Redis"):
            find_redis_executable()
    assert find_redis_executable() == find_redis_executable()
    assert len(installs) == 1
