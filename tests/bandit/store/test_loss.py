import pytest

from bandit.engine import Engine
from bandit.errors import DataLost, NotFound
from pullarm_client import Client
from tests.support.journey import create_experiment
from tests.support.server import EXPERIMENTS, Server
from tests.support.stored_format import dump_commands, load_commands

pytestmark = pytest.mark.anyio


@pytest.fixture
async def replicas(redis_server):
    async with (
        Engine.open(redis_server.url, deadline_seconds=20) as first,
        Engine.open(redis_server.url, deadline_seconds=20) as second,
    ):
        await create_experiment(first)
        await second.choose("shop", unit_id="u")
        yield first, second


def test_an_empty_restart_degrades_and_alerts_until_the_experiment_is_created(
    redis_server, tmp_path, capfd
):
    with Server(tmp_path, "--redis-url", redis_server.url, "--deadline-ms", 20_000) as server:
        server.create("shop")
        server.post("shop/choose", unit_id="u")
        redis_server.kill()
        redis_server.start()
        server.create("other")

        decision = server.post("shop/choose", unit_id="v")
        assert (decision["reason"], decision["arm"] in "ab") == ("degraded", True)
        with Client(server.url, deadline_seconds=20) as client:  # it has never had an answer
            assert client.choose("shop", unit_id="v", fallback="a").degraded
        for response in (
            server.http.post(f"{EXPERIMENTS}/shop/reward", json={"unit_id": "u"}),
            server.http.get(f"{EXPERIMENTS}/shop"),
            server.http.get("/readyz"),
        ):
            assert (response.status_code, response.json()["code"]) == (503, "data_lost")
        assert server.get_samples("pullarm_experiment_lost", experiment="shop") == [1]
        assert server.get_samples("pullarm_redis_up") == [1]

        server.create("shop")
        assert server.post("shop/choose", unit_id="v")["reason"] == "sampled"
        assert server.http.get("/readyz").status_code == 200
        assert server.get_samples("pullarm_experiment_lost") == []
    errors = [line for line in capfd.readouterr().err.splitlines() if '"level":"error"' in line]
    assert sum("Redis has lost its data" in line for line in errors) == 1


async def test_a_deletion_is_not_a_loss_even_if_one_follows(replicas, redis_server):
    first, second = replicas
    await first.conclude("shop", "a")
    await first.delete("shop")
    with pytest.raises(NotFound):
        await second.show("shop")
    await first.list_lost_experiments()

    redis_server.client.flushall()

    assert await second.list_lost_experiments() == []


async def test_deleting_a_lost_experiment_ends_it_on_every_replica(replicas, redis_server):
    first, second = replicas
    redis_server.client.flushall()
    with pytest.raises(DataLost):
        await second.show("shop")

    await first.delete("shop")

    assert await second.list_lost_experiments() == []
    with pytest.raises(NotFound):
        await second.choose("shop", unit_id="u")


async def test_restoring_the_same_data_ends_the_loss(replicas, redis_server):
    commands = dump_commands(redis_server.client)
    redis_server.client.flushall()
    assert await replicas[1].list_lost_experiments() == ["shop"]

    load_commands(redis_server.client, commands)

    assert await replicas[1].list_lost_experiments() == []
    assert (await replicas[1].choose("shop", unit_id="u"))["reason"] == "sticky"
