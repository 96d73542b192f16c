"""Both clients against a faulty server. benchmarks/client_speed.py times the deadline."""

import signal
import socket
import threading
from unittest.mock import Mock

import pytest

from pullarm_client import Client, Decision, Rejected, Unavailable, call, dispatcher
from tests.support.server import Server, wait_until

FALLBACK = Decision(None, "safe", None, None, None, recorded=False, reason="degraded")
DEADLINE = 0.15


def choose_with_fallback(client, name):
    return client.choose(name, unit_id=1, fallback="safe", deadline_seconds=DEADLINE)


def get_totals(server, name):
    arms = server.get(name)["arms"]
    return sum(arm["trials"] for arm in arms), sum(arm["successes"] for arm in arms)


@pytest.mark.parametrize(
    "fault",
    [
        "block_request",
        "send_slow_headers",
        "send_slow_body",
        "send_unavailable",
        "send_invalid_document",
    ],
)
def test_choose_falls_back_and_recovers(server, name, create_client, proxy, fault, monkeypatch):
    monkeypatch.setattr(dispatcher, "MAX_CONNECTIONS", 2)  # so that the fault takes them all
    server.create(name)
    client = create_client(proxy.url)
    proxy.repeat_action(fault)
    assert all(choose_with_fallback(client, name) == FALLBACK for _ in range(3))
    proxy.repeat_action("forward_request")
    assert client.choose(name, unit_id=1, fallback="safe").recorded


def test_a_stopped_then_killed_server_takes_no_caller_down(tmp_path, redis_server, caplog):
    flags = ("--deadline-ms", 20_000, "--redis-url", redis_server.url)
    with Server(tmp_path, *flags) as server, Client(server.url, deadline_seconds=30) as client:
        server.create("x")
        decision = client.choose("x", unit_id=1)
        server.process.send_signal(signal.SIGSTOP)
        try:
            assert choose_with_fallback(client, "x") == FALLBACK
        finally:
            server.process.kill()
        server.process.wait()
        assert all(choose_with_fallback(client, "x") == FALLBACK for _ in range(5))
        with pytest.raises(Unavailable):
            client.reward("x", decision_id=decision.decision_id, deadline_seconds=DEADLINE)
    assert caplog.text.count("Serving fallbacks") == 1


def test_a_refused_connection_is_not_retried(create_client, monkeypatch):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        client = create_client(f"http://127.0.0.1:{reserved.getsockname()[1]}")
        create_connection = Mock(wraps=socket.create_connection)
        monkeypatch.setattr(socket, "create_connection", create_connection)
        assert client.choose("x", unit_id=1, fallback="safe") == FALLBACK
        with pytest.raises(Unavailable, match="ConnectError"):
            client.choose("x", unit_id=1)
        client.close()
        assert create_connection.call_count == 2  # no retry, and nothing to retract


def test_a_name_lookup_that_hangs_is_within_the_deadline(server, create_client, monkeypatch):
    returned = threading.Event()
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_: returned.wait() and [])
    assert choose_with_fallback(create_client(server.url), "x") == FALLBACK
    returned.set()


def test_concurrent_calls_all_fall_back(name, create_client, proxy, call_concurrently):
    proxy.repeat_action("block_request")
    requests = [{"unit_id": n, "fallback": "safe"} for n in range(50)]
    client = create_client(proxy.url, deadline_seconds=DEADLINE)
    assert call_concurrently(client, "choose", name, requests) == [FALLBACK] * 50


@pytest.mark.parametrize("fault", ["drop_response", "send_gateway_timeout", "block_response"])
def test_after_lost_replies_counts_are_exact(
    server, name, create_client, proxy, call_concurrently, fault, monkeypatch
):
    monkeypatch.setattr(call, "FIRST_TIMEOUT_SECONDS", 0.2)
    metrics = [{"name": "click"}, {"name": "spend", "kind": "sum"}]
    server.create(name, anonymous=True, metrics=metrics)  # only its id makes a retry a repeat
    client = create_client(proxy.url)

    def call_with_lost_responses(method, requests):
        proxy.actions = iter([fault, fault, "forward_request", fault])
        return call_concurrently(client, method, name, requests)

    decisions = call_with_lost_responses("choose", [{}] * 100)
    rewarded = [{"decision_id": each.decision_id} for each in decisions[:40]]
    receipts = call_with_lost_responses("reward", [each | {"metric": "click"} for each in rewarded])
    receipts += call_with_lost_responses(
        "reward", [each | {"metric": "spend", "value": 2} for each in rewarded]
    )
    assert {each.status for each in receipts} <= {"recorded", "duplicate"}
    assert get_totals(server, name) == (100, 40)
    for arm in server.get(name)["arms"]:
        assert arm["trials"] == sum(each.arm == arm["name"] for each in decisions)
    labels = {"experiment": name, "metric": "spend", "status": "recorded"}
    assert wait_until(lambda: server.get_samples("pullarm_rewards_total", **labels)) == [40]


def test_a_reward_outlasts_a_short_outage(server, name, create_client, proxy):
    server.create(name)
    server.post(f"{name}/choose", unit_id=1)
    proxy.actions = iter(["send_unavailable"] * 4)
    assert create_client(proxy.url).reward(name, unit_id=1).status == "recorded"


def test_a_reward_that_ran_out_of_time_can_be_sent_again(server, name, create_client, proxy):
    server.create(name, metrics=[{"name": "click"}, {"name": "spend", "kind": "sum"}])
    server.post(f"{name}/choose", unit_id=1)
    client, spend = create_client(proxy.url), {"unit_id": 1, "metric": "spend", "value": 2}
    proxy.repeat_action("drop_response")
    with pytest.raises(Unavailable) as raised:
        client.reward(name, **spend, deadline_seconds=0.5)
    wait_until(lambda: server.get_samples("pullarm_rewards_total", experiment=name, metric="spend"))
    proxy.repeat_action("forward_request")
    assert client.reward(name, **spend, event_id=raised.value.event_id).status == "duplicate"


def test_an_experiment_that_the_server_lost_gets_the_fallback(server, name, create_client, caplog):
    server.create(name)
    client = create_client(server.url)
    assert client.choose(name, unit_id=1).recorded
    server.post(f"{name}/conclude", arm="a")
    server.http.delete(f"/v1/experiments/{name}").raise_for_status()
    wait_until(lambda: client.choose(name, unit_id=1, fallback="safe") == FALLBACK)
    assert name in caplog.text
    with pytest.raises(Rejected):
        client.choose(name, unit_id=1)
