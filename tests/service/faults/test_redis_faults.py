"""Whatever is wrong with Redis, choices are answered, rewards can be retried, and it all mends."""

import itertools
import signal
import socket
from contextlib import contextmanager

import pytest

from tests.support.redis_server import RedisServer
from tests.support.server import EXPERIMENTS, Server, wait_until

PLAN = {"mde": 0.01, "baseline": 0.05}
_units = itertools.count()


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    flags = ("--appendonly", "yes", "--appendfsync", "always", "--enable-debug-command", "local")
    with RedisServer(tmp_path_factory.mktemp("redis"), *flags) as running:
        yield running


@pytest.fixture(scope="module")
def service(store, tmp_path_factory):
    flags = ("--redis-url", store.url, "--deadline-ms", 200)
    with Server(tmp_path_factory.mktemp("service"), *flags) as running:
        yield running


@contextmanager
def stop_redis(store):
    store.kill()
    yield
    store.start()


@contextmanager
def suspend_redis(store):
    store.process.send_signal(signal.SIGSTOP)
    yield
    store.process.send_signal(signal.SIGCONT)


@contextmanager
def exhaust_memory(store):
    store.client.config_set("maxmemory", 1)
    yield
    store.client.config_set("maxmemory", 0)


@contextmanager
def demote_to_replica(store):
    with socket.create_server(("127.0.0.1", 0)) as silent_master:
        store.client.replicaof(*silent_master.getsockname())
        yield
        store.client.replicaof("NO", "ONE")


@contextmanager
def require_replica(store):
    store.client.config_set("min-replicas-to-write", 1)
    yield
    store.client.config_set("min-replicas-to-write", 0)


@contextmanager
def reload_dataset(store):
    store.client.mset({f"ballast{number}": "x" * 10 for number in range(20_000)})
    store.client.config_set("loading-process-events-interval-bytes", 1_024)
    store.client.config_set("key-load-delay", 2_000)  # microseconds
    with socket.create_connection(("127.0.0.1", store.port)) as other:
        other.sendall(b"DEBUG RELOAD\r\n")
        wait_until(lambda: store.client.info("persistence")["loading"])
        yield
        store.client.config_set("key-load-delay", 0)


def wait_for_recorded_decision(service, name):
    def try_choose():
        decision = service.post(f"{name}/choose", unit_id=next(_units))
        return decision["recorded"] and decision

    return wait_until(try_choose)


@pytest.mark.parametrize(
    "fault",
    [stop_redis, suspend_redis, exhaust_memory, demote_to_replica, require_replica, reload_dataset],
)
def test_callers_are_answered_and_the_service_recovers(service, store, name, fault):
    service.create(name)
    reward_request = {"decision_id": wait_for_recorded_decision(service, name)["decision_id"]}

    def send_reward():
        return service.http.post(f"{EXPERIMENTS}/{name}/reward", json=reward_request)

    with fault(store):
        decision = service.post(f"{name}/choose", unit_id="during")
        rejection = send_reward()
        health = service.http.get("/healthz")

    assert (decision["reason"], decision["arm"], decision["recorded"]) == ("degraded", "a", False)
    assert (rejection.status_code, rejection.headers["retry-after"]) == (503, "1")
    assert rejection.json()["retryable"]
    assert health.is_success

    wait_until(lambda: send_reward().is_success)
    wait_for_recorded_decision(service, name)
    assert sum(arm["successes"] for arm in service.get(name)["arms"]) == 1
    lookup = service.http.get(f"{EXPERIMENTS}/{name}/assignment", params={"unit_id": "during"})
    assert lookup.status_code == 404  # a Redis that wakes up late enrols nobody


def test_a_test_keeps_its_split_while_redis_is_down(service, store, name):
    service.create(name, plan=PLAN)
    wait_for_recorded_decision(service, name)
    requests = [{"unit_id": f"u{number}"} for number in range(50)]
    with stop_redis(store):
        during = service.post_batch(f"{name}/choose", requests)
        assert service.http.get("/readyz").status_code == 503
    wait_for_recorded_decision(service, name)

    after = service.post_batch(f"{name}/choose", requests)
    assert {decision["reason"] for decision in during} == {"degraded"}
    assert [d["arm"] for d in during] == [d["arm"] for d in after]
    assert {decision["arm"] for decision in during} == {"a", "b"}


def test_a_full_redis_keeps_known_units_and_lets_the_operator_free_it(service, store, name):
    service.create(name)

    def get_sticky_decision():
        decision = service.post(f"{name}/choose", unit_id="known")
        return decision["reason"] == "sticky" and decision

    before = wait_until(get_sticky_decision)
    with exhaust_memory(store):
        assert wait_until(get_sticky_decision) == before
        service.post(f"{name}/conclude", arm="a")
        assert service.http.delete(f"{EXPERIMENTS}/{name}").status_code == 204
        wait_until(lambda: not store.client.keys(f"*:trash:{name}"))


def test_serve_refuses_an_evicting_redis(service, redis_server, tmp_path):
    redis_server.client.config_set("maxmemory-policy", "allkeys-lru")

    run = service.run_command(
        "serve", "--port", 0, "--data-dir", tmp_path, "--redis-url", redis_server.url
    )

    assert run.returncode == 2
    assert "set it to noeviction" in run.stderr
