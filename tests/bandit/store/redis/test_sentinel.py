import asyncio
import signal

import pytest

from bandit.engine import Engine
from bandit.errors import InvalidInput, Unavailable
from bandit.store.redis.connection import check_server
from tests.support.journey import wait_until_async
from tests.support.redis_groups import SENTINEL_PASSWORD, SentinelGroup
from tests.support.server import wait_until

pytestmark = pytest.mark.anyio


async def test_a_failover_is_followed_while_the_old_master_still_takes_writes(tmp_path):
    with SentinelGroup(tmp_path, secure=True, down_after_ms=20_000) as group:
        await check_server(group.url)
        with pytest.raises(Unavailable, match="No such master"):
            await check_server(group.url.replace("/pullarm?", "/typo?"))
        with pytest.raises(Unavailable, match="invalid username-password"):
            await check_server(group.url.replace(SENTINEL_PASSWORD, "wrong"))
        with pytest.raises(InvalidInput, match="name the master"):
            await check_server(group.url.replace("/pullarm?", "?"))

        # One that hangs delays nothing, and goes on to name the old master if it wakes.
        group.sentinels[1].process.send_signal(signal.SIGSTOP)
        old, new = group.servers
        async with Engine.open(group.url, deadline_seconds=20) as engine:
            await engine.create({"name": "e", "arms": ["a", "b"]})
            first = await engine.choose("e", unit_id="first")
            await asyncio.to_thread(wait_until, lambda: new.client.dbsize() == old.client.dbsize())
            group.start_failover()

            async def has_moved():
                await engine.choose("e", unit_id="first")
                return "cmdstat_eval" in new.client.info("commandstats")

            await wait_until_async(has_moved)
            assert old.client.role()[0] == b"master"
            group.sentinels[1].process.send_signal(signal.SIGCONT)
            old.kill()
            assert await engine.choose("e", unit_id="first") == first | {"reason": "sticky"}
            assert (await engine.choose("e", unit_id="second"))["reason"] == "sampled"


async def test_nothing_is_written_while_a_replica_is_being_promoted(tmp_path):
    with SentinelGroup(tmp_path, down_after_ms=20_000) as group:
        leader, replica = group.sentinels[0], group.servers[1]
        replica.client.execute_command("ACL", "SETUSER", "default", "-replicaof", "-slaveof")
        leader.client.execute_command("SENTINEL", "SET", "pullarm", "failover-timeout", 60_000)
        async with Engine.open(group.url, deadline_seconds=0.5) as engine:
            await engine.create({"name": "e", "arms": ["a", "b"]})

            async def is_degraded(expected):
                return ((await engine.choose("e", unit_id="u"))["reason"] == "degraded") == expected

            group.start_failover()
            await wait_until_async(lambda: is_degraded(True))
            leader.kill()  # and the failover with it
            await wait_until_async(lambda: is_degraded(False))
