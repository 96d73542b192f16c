"""Both clients against a healthy server."""

import asyncio
import os
import subprocess
import sys
from datetime import UTC, datetime
from decimal import Decimal
from uuid import uuid4

import numpy as np
import pytest

from pullarm_client import AsyncClient, Client, Decision, Receipt, Rejected
from tests.support.server import Server


def test_a_decision_is_the_servers_and_its_reward_counts_once(server, name, create_client):
    server.create(name, [{"name": arm, "payload": {"model": arm}} for arm in "ab"])
    client = create_client(server.url + "/")
    decision = client.choose(name, unit_id="ü/1", fallback="a")
    stored = server.get(f"{name}/assignment", unit_id="ü/1")
    assert decision == Decision(**stored | {"reason": "sampled"})
    assert not decision.degraded
    assert client.reward(name, decision_id=decision.decision_id) == Receipt("recorded")
    assert client.reward(name, unit_id="ü/1") == Receipt("duplicate")


def test_the_values_that_programs_hold_are_accepted(server, name, create_client):
    metrics = [{"name": "click"}, {"name": "spend", "kind": "sum", "covariate": "before"}]
    server.create(name, metrics=metrics)
    client, unit = create_client(server.url), uuid4()
    fields = {"eligible": {"b"}, "covariates": {"before": np.float32(2)}, "context": np.arange(3)}
    assert client.choose(name, unit_id=unit, **fields).arm == "b"
    spend = {"unit_id": str(unit), "metric": "spend", "value": np.int64(3)}
    spend["occurred_at"] = datetime.now(UTC)
    statuses = [client.reward(name, **spend, event_id=id_).status for id_ in (None, None, 0, 0)]
    assert statuses == ["recorded", "recorded", "recorded", "duplicate"]
    assert client.reward(name, **spend | {"value": Decimal("19.99")}).status == "recorded"


def test_a_url_with_the_wrong_path_is_named(server, name, create_client):
    with pytest.raises(Rejected, match=f"Not Found at {server.url}/v1/v1/"):
        create_client(f"{server.url}/v1").choose(name, unit_id="u", fallback="a")


def test_a_reward_for_an_unrecorded_decision_sends_nothing(server, name, create_client, proxy):
    server.create(name, overrides={"qa": "b"})
    client = create_client(proxy.url)
    overridden = client.choose(name, unit_id="qa")
    assert client.reward(name, decision_id=overridden.decision_id) == Receipt("ignored")
    assert len(proxy.requests) == 1


def test_a_callers_mistake_is_raised_despite_a_fallback(server, name, create_client):
    server.create(name)
    client = create_client(server.url)
    for call, experiment, fields, code in [
        (client.choose, "typo", {"unit_id": 1, "fallback": "a"}, "experiment_not_found"),
        (client.choose, f"{name}/pause?", {"unit_id": 1, "fallback": "a"}, "not_found"),
        (client.choose, name, {"fallback": "a"}, "invalid_input"),
        (client.choose, name, {"unit_id": 1, "eligble": [], "fallback": "a"}, "invalid_input"),
        (client.reward, name, {}, "invalid_input"),
        (client.reward, name, {"decision_id": "made-up"}, "decision_not_found"),
    ]:
        with pytest.raises(Rejected) as raised:
            call(experiment, **fields)
        assert raised.value.code == code
    with pytest.raises(TypeError, match="name"):
        client.choose(None, unit_id=1, fallback="a")
    assert not server.get(name)["paused"]


def test_a_wrong_key_is_raised_despite_a_fallback(tmp_path):
    keys = {"PULLARM_ADMIN_KEY": "admin-" * 6, "PULLARM_READ_KEY": "read-" * 6}
    with Server(tmp_path, "--deadline-ms", 20_000, env=keys) as server:
        server.http.headers["authorization"] = f"Bearer {keys['PULLARM_ADMIN_KEY']}"
        server.create("x")
        for key, status in ((None, 401), ("wrong", 401), (keys["PULLARM_READ_KEY"], 403)):
            client = Client(server.url, key, deadline_seconds=30)
            with client, pytest.raises(Rejected) as raised:
                client.choose("x", unit_id=1, fallback="a")
            assert raised.value.status == status
        with Client(server.url, keys["PULLARM_ADMIN_KEY"] + "\n", deadline_seconds=30) as client:
            assert client.choose("x", unit_id=1).recorded


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"url": "localhost:1"}, "url"),
        ({"url": "http://localhost:1/#/ranker"}, "url"),
        ({"key": "a\nb"}, "key"),
        ({"deadline_seconds": 0}, "dead"),
    ],
)
def test_a_setting_that_would_look_like_an_outage_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        Client(**options)


def test_concurrent_tasks_travel_in_batches_and_each_gets_its_own_answer(server, name, proxy):
    async def run_tasks():
        async with AsyncClient(proxy.url, deadline_seconds=30) as client:
            return await asyncio.gather(*(client.choose(name, unit_id=n) for n in range(2500)))

    server.create(name)
    decisions = asyncio.run(run_tasks())
    stored = server.post_batch(f"{name}/choose", [{"unit_id": n} for n in range(2500)])
    assert [each.decision_id for each in decisions] == [each["decision_id"] for each in stored]
    assert len(proxy.requests) < 500


def test_a_bad_call_fails_alone(server, name, create_client, call_concurrently):
    server.create(name)
    nested = []
    for _ in range(300):
        nested = [nested]
    invalid_fields = {
        30: {"segments": {"typo": "x"}},
        40: {"context": nested},
        50: {"context": float("nan")},
    }
    requests = [{"unit_id": n, **invalid_fields.get(n, {})} for n in range(100)]
    results = call_concurrently(create_client(server.url), "choose", name, requests)
    failed = {n: type(each) for n, each in enumerate(results) if not isinstance(each, Decision)}
    assert failed == {30: Rejected, 40: Rejected, 50: ValueError}


def test_large_calls_are_spread_over_batches(server, name, create_client, call_concurrently):
    server.create(name)
    requests = [{"unit_id": n, "context": "x" * 60_000} for n in range(200)]
    assert all(
        each.recorded
        for each in call_concurrently(create_client(server.url), "choose", name, requests)
    )


def test_a_cancelled_task_disturbs_no_other(server, name):
    async def run_tasks():
        async with AsyncClient(server.url, deadline_seconds=30) as client:
            tasks = [asyncio.create_task(client.choose(name, unit_id=n)) for n in range(100)]
            await asyncio.sleep(0)
            for task in tasks[::2]:
                task.cancel()
            return await asyncio.gather(*tasks[1::2])

    server.create(name)
    assert [each.recorded for each in asyncio.run(run_tasks())] == [True] * 50


def test_a_closed_client_says_so(server, create_client):
    client = create_client(server.url)
    client.close()
    with pytest.raises(RuntimeError, match="closed"):
        client.choose("x", unit_id=1, fallback="a")


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_client_works_on_both_sides_of_a_fork(server, name):
    program = f"""
import os
from pullarm_client import Client
pullarm = Client({server.url!r}, deadline_seconds=10)
pullarm.choose({name!r}, unit_id="before")
child = os.fork()
for n in range(20):
    pullarm.choose({name!r}, unit_id=f"{{child}}-{{n}}")
if child:
    os.wait()
"""
    server.create(name)
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
    assert sum(arm["trials"] for arm in server.get(name)["arms"]) == 41
