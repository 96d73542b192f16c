"""One caller's load must not affect `home`, another experiment on the same worker."""

import asyncio
import json
import resource
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from types import SimpleNamespace
from unittest.mock import patch

import httpx
import pytest

from service.http.hot_routes import match_hot_route
from tests.support.processes import connect_private_redis, read_resident_mb
from tests.support.raw_http import RawConnection, encode_request
from tests.support.server import EXPERIMENTS, Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    flags = ("--request-timeout-seconds", 3, "--deadline-ms", 20_000)
    prefix = ("prlimit", "--nofile=256:")
    with Server(tmp_path_factory.mktemp("callers"), *flags, prefix=prefix) as running:
        running.create("home")
        yield running


def probe_home(server):
    assert server.post("home/choose", unit_id="probe")["recorded"]


def test_a_pipelining_client_that_never_reads_gets_backpressure(server, name):
    server.create(name, [{"name": arm, "payload": "x" * 1_900} for arm in "ab"])
    server.post(f"{name}/choose", unit_id="u")
    chunk, sent_bytes = encode_request(name, {"unit_id": "u"}) * 1_000, 0
    before_mb = read_resident_mb(server.process.pid)
    with closing(RawConnection(server)) as connection:
        connection.socket.settimeout(1)
        with suppress(TimeoutError):
            while sent_bytes < 37e6:
                connection.send(chunk)
                sent_bytes += len(chunk)
        probe_home(server)
        assert sent_bytes < 37e6
        assert read_resident_mb(server.process.pid) - before_mb < 40
        assert connection.read_response()[0] == 200


def test_silent_and_half_sent_connections_are_closed(server):
    request = encode_request("home", {"unit_id": "u"})
    assert resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE)[0] > 256
    with ExitStack() as stack:
        connections = [stack.enter_context(closing(RawConnection(server))) for _ in range(600)]
        for index, connection in enumerate(connections):
            connection.send((b"", request[:30], request[:-3])[index % 3])
        probe_home(server)
        for index, connection in enumerate(connections):
            if index % 3:
                assert connection.read_response()[2]["code"] == "request_timeout"
            assert connection.reader.read() == b""


def test_a_response_slower_than_the_request_timeout_is_still_sent(server):
    with connect_private_redis(server) as client:
        client.client_pause(3_500, all=False)
    assert server.post("home/choose", unit_id="delayed")["reason"] == "sampled"


def test_an_oversized_request_fails_alone_and_in_its_position(server, name):
    server.create(name)
    oversized = [{"context": {"key": [[]] * 100_000}}, {f"key-{n}": 0 for n in range(30_000)}]
    oversized += [{"eligible": [[[]] * 100_000]}, {"eligible": ["a"] * 100_000}]
    valid = {"unit_id": "u", "context": {"key": [0] * 32_000}, "eligible": ["a"] * 40_000}
    results = server.post_batch(f"{name}/choose", [valid, *oversized, valid])
    assert [result.get("reason") for result in results] == ["sampled", *[None] * 4, "sticky"]
    assert all("131,072 bytes" in result["error"]["detail"] for result in results[1:5])


def test_a_large_body_is_parsed_outside_the_main_interpreter():
    body = json.dumps({"requests": [{"context": [[]] * 300_000}]}).encode()
    engine = SimpleNamespace(submit=lambda *_: asyncio.create_task(asyncio.sleep(0, [])))

    async def submit_body():
        return await match_hot_route(f"{EXPERIMENTS}/x/choose-batch").submit_body(engine, body)

    with patch("json.JSONDecoder.decode", side_effect=AssertionError):
        (error,) = asyncio.run(submit_body())
    assert "131,072 bytes" in str(error)


@pytest.mark.parametrize(
    ("body", "code", "field"),
    [
        (json.dumps({"requests": [{"unit_id": "u" * 99}] * 1_001}), "invalid_input", "requests"),
        (json.dumps({"requests": [], "extra": "x" * 70_000}), "invalid_input", "extra"),
        ('{"requests": ["' + "x" * 70_000, "invalid_json", None),
    ],
    ids=["too many requests", "unknown field", "truncated"],
)
def test_an_invalid_large_body_is_rejected_with_its_cause(server, name, body, code, field):
    server.create(name)
    problem = server.http.post(f"{EXPERIMENTS}/{name}/choose-batch", content=body).json()
    assert (problem["status"], problem["code"], problem.get("field")) == (422, code, field)


def test_an_oversized_ofrep_body_is_rejected(server, name):
    server.create(name)
    context = {"targetingKey": "u", "unused": "x" * 2**20}
    response = server.http.post(f"/ofrep/v1/evaluate/flags/{name}", json={"context": context})
    assert response.status_code == 400
    assert "1,048,576 bytes" in response.json()["errorDetails"]


def test_home_is_answered_while_the_largest_batch_is_served(server, name):
    server.create(name)
    context = {f"key-{index}": [index] * 3 for index in range(290)}
    requests = [{"unit_id": unit, "context": context} for unit in range(1_000)]
    body = json.dumps({"requests": requests})
    assert 7 * 2**20 < len(body) < 8 * 2**20
    url, trial_counts = f"{server.url}{EXPERIMENTS}/{name}/choose-batch", set()
    with ThreadPoolExecutor(1) as pool:
        batch = pool.submit(httpx.post, url, content=body, timeout=60, trust_env=False)
        while not batch.done():
            probe_home(server)
            trial_counts.add(sum(arm["trials"] for arm in server.get(name)["arms"]))
    assert trial_counts - {0, 1_000}, "no probe was answered during the batch"
    results = batch.result().json()["results"]
    assert {result["reason"] for result in results} == {"sampled"}
    repeated = server.post_batch(f"{name}/choose", [{"unit_id": unit} for unit in range(1_000)])
    assert [each["decision_id"] for each in repeated] == [each["decision_id"] for each in results]
