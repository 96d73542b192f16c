"""Managed services withhold commands, through an ACL or by removing them."""

import asyncio
import re
from pathlib import Path

import pytest

from bandit.engine import Engine
from bandit.store.redis.connection import check_server
from tests.support.redis_groups import is_synchronized
from tests.support.redis_server import RedisServer
from tests.support.server import wait_until

pytestmark = pytest.mark.anyio

MANUAL = (Path(__file__).parents[4] / "docs/production.md").read_text()
LEAST_ACL = re.search(r"ACL SETUSER pullarm on >PASSWORD (.*)", MANUAL)[1]


@pytest.mark.parametrize("rules", [LEAST_ACL, "~* +@all -@admin", "~* +@all -@dangerous"])
async def test_an_experiment_runs_from_creation_to_deletion(tmp_path, rules):
    with RedisServer(tmp_path / "redis", "--rename-command", "ROLE", "") as server:
        server.client.execute_command("ACL", "SETUSER", "pullarm", "on", ">secret", *rules.split())
        url = server.url.replace("//", "//pullarm:secret@") + "/1"
        await check_server(url)
        async with Engine.open(url, log_dir=tmp_path / "log", deadline_seconds=20) as engine:
            for name, is_sticky in (("sticky", True), ("per-request", False)):
                await engine.create({"name": name, "arms": ["a", "b"], "sticky": is_sticky})
                for phase in ("explore", "confirm"):
                    decision = await engine.choose(name, unit_id="u", request_id=phase)
                    receipt = await engine.reward(name, decision_id=decision["decision_id"])
                    assert receipt["status"] == "recorded"
                    if phase == "explore":
                        await engine.freeze(name, {"mde": 0.1, "baseline": 0.5, "winner": "b"})
                assert sum([len(frame) async for frame in await engine.export(name)]) == 1
                await engine.conclude(name, "a")
                await engine.delete(name)
            await asyncio.to_thread(
                wait_until, lambda: server.client.info("keyspace")["db1"]["keys"] == 2
            )
        assert {entry["object"] for entry in server.client.acl_log()} <= {"info"}


@pytest.mark.parametrize("rules", [LEAST_ACL, "~* +@all -@dangerous"])
async def test_a_step_waits_for_the_replica(tmp_path, rules):
    with (
        RedisServer(tmp_path / "master", "--repl-diskless-sync-delay", 0) as master,
        RedisServer(tmp_path / "replica", "--replicaof", "127.0.0.1", master.port) as replica,
    ):
        await asyncio.to_thread(wait_until, lambda: is_synchronized(replica))
        master.client.execute_command("ACL", "SETUSER", "pullarm", "on", ">secret", *rules.split())
        async with Engine.open(master.url.replace("//", "//pullarm:secret@")) as engine:
            await engine.create({"name": "e", "arms": ["a", "b"]})
        assert master.client.info("commandstats")["cmdstat_wait"]["calls"] >= 1
