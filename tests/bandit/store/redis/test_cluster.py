import asyncio

import pytest

from bandit.engine import Engine
from bandit.errors import InvalidInput, Unavailable
from bandit.log import read_log
from bandit.store import keys
from bandit.store.activity import read_activity
from bandit.store.redis.connection import Connection, check_server
from tests.support.journey import wait_until_async
from tests.support.redis_groups import Cluster, SlotMigration
from tests.support.server import wait_until

pytestmark = pytest.mark.anyio

PLAN = {"mde": 0.1, "baseline": 0.5, "winner": "b"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), secure=True) as running:
        yield running


@pytest.fixture
async def connection(cluster):
    for master in cluster.masters:
        master.client.flushall()
    opened = Connection.from_url(cluster.url)
    yield opened
    await opened.close()


@pytest.fixture
async def engine(connection, tmp_path):
    async with Engine.open(connection, log_dir=tmp_path, deadline_seconds=20) as opened:
        yield opened


async def enrol_units(engine, name, count):
    decisions = await engine.choose_batch(name, [{"unit_id": unit} for unit in range(count)])
    return [(decision["decision_id"], decision["arm"]) for decision in decisions]


async def test_experiments_live_their_whole_lives_on_every_shard(cluster, engine, tmp_path):
    names = [f"e{number}" for number in range(6)]
    for name in names:
        await engine.create({"name": name, "arms": ["a", "b"]})
        await enrol_units(engine, name, 30)
        await engine.freeze(name, PLAN)
        await enrol_units(engine, name, 20)
        assert await engine.reward(name, unit_id=1) == {"status": "recorded"}
        assert sum((await engine.report(name)).units.values()) == 20
        assert sum([len(frame) async for frame in await engine.export(name)]) == 20
    assert {cluster.get_owner(name) for name in names} == set(cluster.masters)

    for name in names:
        await engine.conclude(name, "a")
        await engine.delete(name)
    await asyncio.to_thread(
        wait_until, lambda: sum(master.client.dbsize() for master in cluster.masters) == 2
    )
    assert len(read_log(tmp_path).collect()) == 51 * len(names)


async def test_a_moved_slot_is_followed(cluster, connection, engine):
    await engine.create({"name": "e", "arms": ["a", "b"]})
    before = await enrol_units(engine, "e", 100)
    SlotMigration(cluster, "e").finish_migration()
    assert (await read_activity(connection, {"e": "none"}))["e"].version
    SlotMigration(cluster, "e").finish_migration()

    assert await enrol_units(engine, "e", 100) == before


async def test_a_key_that_has_moved_ahead_of_its_slot_is_found(cluster, connection):
    await connection.command("SET", keys.get_state_key("e"), "value")
    move = SlotMigration(cluster, "e")
    move.migrate_keys(1)

    assert await connection.command("GET", keys.get_state_key("e")) == b"value"
    assert await connection.read_many([("GET", keys.get_state_key("e"))]) == [b"value"]
    move.finish_migration()


async def test_a_choice_waits_for_a_moving_slot_and_counts_once(cluster, engine):
    await engine.create({"name": "e", "arms": ["a", "b"]})
    await enrol_units(engine, "e", 100)
    move = SlotMigration(cluster, "e")
    move.migrate_keys(50)
    waiting = asyncio.create_task(engine.choose("e", unit_id="new"))
    await asyncio.to_thread(
        wait_until, lambda: "errorstat_TRYAGAIN" in move.source.client.info("errorstats")
    )
    assert not waiting.done()
    move.finish_migration()

    assert (await waiting)["reason"] == "sampled"
    assert sum(arm.trials for arm in (await engine.show("e")).arms) == 101


async def test_a_slow_move_degrades_its_own_experiment_alone(cluster, connection):
    async with Engine.open(connection, deadline_seconds=0.5) as engine:
        for name in ("e", "other"):
            await engine.create({"name": name, "arms": ["a", "b"]})

        async def get_reason(name):
            return (await engine.choose(name, unit_id="u"))["reason"]

        async def is_served(name):
            return await get_reason(name) != "degraded"

        move = SlotMigration(cluster, "e")
        assert await get_reason("e") == "degraded"
        await wait_until_async(lambda: is_served("other"))
        move.finish_migration()
        await wait_until_async(lambda: is_served("e"))


async def test_a_scan_fails_at_a_move_rather_than_skip_keys(cluster, connection):
    prefix = keys.get_state_key("e").encode()
    await connection.command("MSET", *[x for n in range(500) for x in (prefix + b"%d" % n, 1)])
    pages = connection.scan_keys(prefix, 10)
    await anext(pages)
    SlotMigration(cluster, "e").finish_migration()

    with pytest.raises(Unavailable, match="moved"):
        await anext(pages)


async def test_one_evicting_shard_is_refused(cluster):
    await check_server(cluster.url)
    cluster.masters[2].client.config_set("maxmemory-policy", "allkeys-lfu")
    with pytest.raises(InvalidInput, match="allkeys-lfu"):
        await check_server(cluster.url)
    cluster.masters[2].client.config_set("maxmemory-policy", "noeviction")


async def test_a_dead_masters_replica_is_found(tmp_path):
    with Cluster(tmp_path, replicas=True) as cluster:
        async with Engine.open(cluster.url, deadline_seconds=20) as engine:
            await engine.create({"name": "e", "arms": ["a", "b"]})
            before = await enrol_units(engine, "e", 100)
            await engine.change("e", {"hypothesis": "waits for the replica"})
            master = cluster.get_owner("e")
            replica = cluster.members[3 + cluster.masters.index(master)]
            await asyncio.to_thread(
                wait_until, lambda: replica.client.dbsize() == master.client.dbsize()
            )
            master.kill()
            replica.client.execute_command("CLUSTER", "FAILOVER", "TAKEOVER")

            async def has_recovered():
                return await enrol_units(engine, "e", 100) == before

            await wait_until_async(has_recovered)
