"""The clients retract each decision that may have been recorded but was not returned."""

import asyncio
import itertools

import pytest

from pullarm_client import AsyncClient, Client, Unavailable, retractions
from tests.support.server import wait_until

DEADLINE_SECONDS = 0.3  # enough to connect: a call that never connects needs no retraction


@pytest.fixture(autouse=True)
def configure_proxy(proxy):
    proxy.repeat_action("block_request")
    proxy.retraction_actions = itertools.repeat("acknowledge_retractions")


def list_retractions(proxy):
    return list(itertools.chain(*proxy.retraction_batches))


def test_a_fallback_is_retracted_in_the_background(proxy, create_client):
    client = create_client(proxy.url, deadline_seconds=DEADLINE_SECONDS)
    assert client.choose("x", unit_id=7, context={"page": 1}, fallback="a").degraded
    request = wait_until(lambda: proxy.requests)[0]
    expected = [{"unit_id": 7, "request_id": request["request_id"]}]
    assert wait_until(lambda: list_retractions(proxy)) == expected


def test_close_sends_the_queue_in_batches(proxy, create_client, call_concurrently, monkeypatch):
    monkeypatch.setattr(retractions, "BATCH_DELAY_SECONDS", 600)
    monkeypatch.setattr(retractions, "MAX_BATCH_SIZE", 30)
    client = create_client(proxy.url, deadline_seconds=DEADLINE_SECONDS)
    call_concurrently(
        client, "choose", "x", [{"request_id": n, "fallback": "a"} for n in range(70)]
    )
    client.close()
    assert list(map(len, proxy.retraction_batches)) == [30, 30, 10]
    assert sorted(each["request_id"] for each in list_retractions(proxy)) == list(range(70))


def test_a_full_queue_drops_retractions_with_a_warning(proxy, monkeypatch, caplog):
    monkeypatch.setattr(retractions, "BATCH_DELAY_SECONDS", 600)
    monkeypatch.setattr(retractions, "MAX_QUEUE_SIZE", 2)
    with Client(proxy.url, deadline_seconds=DEADLINE_SECONDS) as client:
        assert all(client.choose("x", request_id=n, fallback="a").degraded for n in range(4))
    assert list_retractions(proxy) == [{"request_id": 0}, {"request_id": 1}]
    assert caplog.text.count("limit of 2") == 1


@pytest.mark.parametrize(
    ("response", "attempt_count"), [("send_unavailable", 2), (b"HTTP/1.1 404 No\r\n\r\n", 1)]
)
def test_a_failure_is_retried_and_a_rejection_is_not(proxy, monkeypatch, response, attempt_count):
    monkeypatch.setattr(retractions, "RETRY_DELAY_SECONDS", 0.01)
    proxy.retraction_actions = itertools.chain([response], proxy.retraction_actions)
    with Client(proxy.url, deadline_seconds=DEADLINE_SECONDS) as client:
        client.choose("x", request_id="r", fallback="a")
        wait_until(lambda: len(proxy.retraction_batches) >= attempt_count)
    assert proxy.retraction_batches == [[{"request_id": "r"}]] * attempt_count


def test_a_decision_returned_by_a_retry_is_not_retracted(server, name, proxy, create_client):
    server.create(name)
    proxy.actions = iter(["drop_response"])
    client = create_client(proxy.url)
    assert client.choose(name, unit_id=1, fallback="a").recorded
    client.close()
    assert proxy.retraction_batches == []


def test_without_a_fallback_only_a_generated_request_id_is_retracted(proxy):
    with Client(proxy.url, deadline_seconds=DEADLINE_SECONDS) as client:
        for fields in ({"unit_id": 1, "request_id": "repeatable"}, {"unit_id": 2}):
            with pytest.raises(Unavailable):
                client.choose("x", **fields)
    assert [each["unit_id"] for each in list_retractions(proxy)] == [2]


def test_a_cancelled_call_is_retracted(proxy):
    async def cancel_call():
        async with AsyncClient(proxy.url) as client, asyncio.timeout(0.01):
            await client.choose("x", unit_id=1, deadline_seconds=2)

    with pytest.raises(TimeoutError):
        asyncio.run(cancel_call())
    assert [each["unit_id"] for each in list_retractions(proxy)] == [1]


@pytest.mark.parametrize("definition", [{}, {"sticky": False}], ids=["sticky", "per request"])
def test_the_server_keeps_no_trial_for_a_fallback(server, name, proxy, create_client, definition):
    def count_trials():
        return sum(arm["trials"] for arm in server.get(name)["arms"])

    server.create(name, **definition)
    proxy.retraction_actions = itertools.repeat("forward_request")
    proxy.repeat_action("forward_request")
    client = create_client(proxy.url)
    assert client.choose(name, unit_id="shown").recorded
    proxy.repeat_action("block_response")
    for unit_id in range(3):
        assert client.choose(name, unit_id=unit_id, fallback="a", deadline_seconds=0.3).degraded
    client.close()
    assert len(list_retractions(proxy)) == 3
    wait_until(lambda: count_trials() == 1)
