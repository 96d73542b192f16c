"""However a request is framed, the response is the same."""

import json
import signal
import socket
import subprocess

import pytest

from tests.support.raw_http import RawConnection, encode_request
from tests.support.server import Server, wait_until


@pytest.fixture
def connection(server, name):
    server.create(name)
    opened = RawConnection(server)
    yield opened
    opened.close()


@pytest.mark.parametrize("document", [{"unit_id": "u"}, {"unit": "u"}, "not an object"])
def test_a_repeated_header_changes_nothing(server, name, connection, document):
    server.post(f"{name}/choose", unit_id="u")
    connection.send(encode_request(name, document))
    plain = connection.read_response()
    connection.send(encode_request(name, document, "X-Twice: 1", "X-Twice: 2"))
    repeated = connection.read_response()
    assert plain[1].pop("date") and repeated[1].pop("date")
    assert plain == repeated


def test_pipelined_requests_are_answered_in_order(server, name, connection):
    ids = [server.post(f"{name}/choose", unit_id=unit)["decision_id"] for unit in range(6)]
    health = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n"
    for _ in range(2):
        connection.send(
            b"".join(encode_request(name, {"unit_id": unit}) + health for unit in range(6))
        )
        bodies = [connection.read_response()[2] for _ in range(12)]
        assert [body["decision_id"] for body in bodies[::2]] == ids
        assert bodies[1::2] == [{"status": "ok"}] * 6


def test_a_request_may_arrive_a_byte_at_a_time(name, connection):
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for byte in encode_request(name, {"unit_id": "u"}):
        connection.send(bytes([byte]))
    assert connection.read_response()[2]["reason"] == "sampled"


def test_a_chunked_body_is_read(name, connection):
    head = encode_request(name, {}).partition(b"Content-Length")[0]
    connection.send(
        head + b'Transfer-Encoding: chunked\r\n\r\n5\r\n{"uni\r\n8\r\nt_id":7}\r\n0\r\n\r\n'
    )
    assert connection.read_response()[2]["reason"] == "sampled"


def test_a_caller_that_expects_100_gets_it(name, connection):
    head, gap, body = encode_request(name, {"unit_id": "u"}, "Expect: 100-continue").partition(
        b"\r\n\r\n"
    )
    connection.send(head + gap)
    assert connection.read_response()[0] == 100
    connection.send(body)
    assert connection.read_response()[0] == 200


@pytest.mark.parametrize("is_split", [False, True])
@pytest.mark.parametrize("route", ["choose", "conclude"])
def test_an_upgrade_offer_is_ignored(name, connection, route, is_split):
    upgrade_headers = (
        "Connection: Upgrade, HTTP2-Settings",
        "Upgrade: h2c",
        "HTTP2-Settings: AAMAAABk",
    )
    document = {"unit_id": "u"} if route == "choose" else {"arm": "b"}
    message = encode_request(name, document, *upgrade_headers, route=route)
    connection.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for part in [bytes([byte]) for byte in message] if is_split else [message]:
        connection.send(part)
    assert connection.read_response()[0] == 200
    connection.send(encode_request(name, {"unit_id": "next"}, *upgrade_headers) * 2)
    assert [connection.read_response()[0] for _ in range(2)] == [200, 200]


def test_curl_with_http2_is_served(server, name):
    server.create(name)
    url = f"{server.url}/v1/experiments/{name}/choose"
    command = ["curl", "-s", "--noproxy", "*", "--http2", "--json", '{"unit_id": "u"}', url]
    assert json.loads(subprocess.check_output(command))["reason"] == "sampled"


def test_a_half_closed_connection_gets_every_response(name, connection):
    connection.send(
        encode_request(name, {"unit_id": "u"}) * 2 + encode_request(name, {}, route="pause")
    )
    connection.socket.shutdown(socket.SHUT_WR)
    assert [connection.read_response()[2]["reason"] for _ in range(2)] == ["sampled", "sticky"]
    assert connection.read_response()[2]["paused"]
    assert connection.reader.read() == b""


@pytest.mark.parametrize(
    "message",
    [
        b"not http\r\n\r\n",
        b"GET /healthz HTTP/1.1\r\nHost: localhost\r\nHost: localhost\r\n\r\n",
        b"GET /healthz HTTP/1.1\r\n\r\n",
        b"GET /\xff HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"CONNECT localhost:1 HTTP/1.1\r\nHost: localhost\r\n\r\n",
        b"POST /v1/experiments HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\nz",
    ],
)
def test_a_malformed_request_gets_400_after_earlier_responses(name, connection, message):
    connection.send(encode_request(name, {"unit_id": "u"}) + message)
    assert connection.read_response()[0] == 200
    assert connection.read_response()[2]["code"] == "bad_request"


def test_a_repeated_head_still_frames_each_body(server, name, connection):
    messages = [encode_request(name, {"unit_id": unit}) for unit in range(6)]
    decisions = []
    for parts, count in (
        ([messages[0]], 1),
        ([messages[1]], 1),
        ([messages[2] + messages[3] + messages[4][:-2]], 2),
        ([messages[4][-2:], messages[5][:-2], messages[5][-2:]], 2),
    ):
        for part in parts:
            connection.send(part)
        decisions += [connection.read_response()[2]["decision_id"] for _ in range(count)]
    expected = server.post_batch(f"{name}/choose", [{"unit_id": unit} for unit in range(6)])
    assert decisions == [decision["decision_id"] for decision in expected]


def test_unending_headers_get_431(connection):
    connection.send(b"GET /healthz HTTP/1.1\r\nX-Long: " + b"x" * 66_000)
    assert connection.read_response()[0] == 431


def test_a_405_lists_every_method_of_the_path(server, name):
    response = server.http.post(f"/v1/experiments/{name}")
    allowed = response.headers["allow"].split(", ")
    documented = server.http.get("/openapi.json").json()["paths"]["/v1/experiments/{name}"]
    assert (response.status_code, allowed) == (405, sorted(map(str.upper, documented)))


@pytest.mark.parametrize(("headers", "version"), [(["Connection: close"], "1.1"), ([], "1.0")])
def test_the_connection_closes_when_asked(name, connection, headers, version):
    connection.send(encode_request(name, {"unit_id": "u"}, *headers, version=version))
    assert connection.read_response()[0] == 200
    assert connection.reader.read() == b""


def test_callers_that_hang_up_disturb_nobody(server, name, connection):
    for unit in range(20):
        abandoned, whole = RawConnection(server), encode_request(name, {"unit_id": unit})
        abandoned.send(whole if unit % 2 else whole[:-3])
        abandoned.close()
    connection.send(encode_request(name, {"unit_id": "probe"}))
    assert connection.read_response()[2]["recorded"]
    wait_until(lambda: sum(arm["trials"] for arm in server.get(name)["arms"]) == 11)


def test_shutdown_answers_the_request_in_flight_and_then_closes(redis_server, tmp_path):
    flags = ("--redis-url", redis_server.url, "--deadline-ms", 20_000)
    with Server(tmp_path / "data", *flags) as server:
        server.create("e")
        busy, idle = RawConnection(server), RawConnection(server)
        idle.send(encode_request("e", {"unit_id": "first"}))
        assert idle.read_response()[0] == 200

        redis_server.client.client_pause(20_000, all=False)
        busy.send(encode_request("e", {"unit_id": "second"}))
        idle.send(b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert idle.read_response()[0] == 200
        server.process.send_signal(signal.SIGTERM)
        assert idle.reader.read() == b""
        redis_server.client.client_unpause()

        _, headers, decision = busy.read_response()
        assert (headers["connection"], decision["recorded"]) == ("close", True)
        assert busy.reader.read() == b""
        assert server.process.wait(30) == 0
        busy.close()
        idle.close()
