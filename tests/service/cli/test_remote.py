import socket
import threading
from contextlib import contextmanager
from unittest.mock import Mock

import pytest

from bandit.errors import InvalidInput, PullarmError, Unavailable
from service.cli.commands.results import export
from service.cli.remote import ApiClient
from tests.support.server import build_environment

OK = b"HTTP/1.1 200 OK\r\n"


@contextmanager
def serve_response(response):
    """Yield the URL of a server that sends `response` once, and the requests it received."""
    requests = []
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def accept_request():
            with listener.accept()[0] as connection:
                requests.append(connection.recv(2**16))
                connection.sendall(response)

        thread = threading.Thread(target=accept_request, daemon=True)
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}", requests
        thread.join(20)


@pytest.mark.parametrize(
    ("key", "variables", "right", "sent"),
    [
        ("given", {"ADMIN": "admin"}, "READ", b"given"),
        (None, {"ADMIN": "new, old", "READ": "read"}, "READ", b"new"),
        (None, {"READ": "read", "SERVE": "serve"}, "READ", b"read"),
        (None, {"READ": "read", "SERVE": "serve"}, "SERVE", b"serve"),
    ],
)
def test_the_strongest_key_at_hand_is_sent(monkeypatch, key, variables, right, sent):
    keys = {f"PULLARM_{name}_KEY": value for name, value in variables.items()}
    monkeypatch.setattr("os.environ", build_environment(**keys))
    with serve_response(OK + b"\r\n{}") as (url, requests):
        ApiClient(f"{url}/behind/proxy/", key, right).get_json("a b", "arms", "x/?#", unit_id="&=")
    line = b"GET /behind/proxy/v1/experiments/a%20b/arms/x%2F%3F%23?unit_id=%26%3D "
    assert requests[0].startswith(line)
    assert b"authorization: Bearer " + sent + b"\r\n" in requests[0]


@pytest.mark.parametrize(
    ("response", "cause"),
    [
        (b"HTTP/1.1 502 Bad Gateway\r\n\r\n<html>", "HTTP 502"),
        (b"HTTP/1.1 302 Found\r\nlocation: /login\r\n\r\n", "HTTP 302"),
        (OK + b"content-type: text/html\r\n\r\n<html>", "not as Pullarm does"),
        (OK + b"\r\nhello", "did not answer with JSON"),
        (b'HTTP/1.1 401 No\r\n\r\n{"code": "unauthorized", "detail": ""}', "refused the key"),
        (b"-ERR unknown command\r\n", "request to .* failed"),
        (b"", "request to .* failed"),
    ],
)
def test_a_strange_answer_is_a_plain_error(response, cause):
    with serve_response(response) as (url, _), pytest.raises(PullarmError, match=cause):
        ApiClient(url, "key").get_json()


@pytest.mark.parametrize(
    "rest",
    [b"content-length: 99\r\n\r\na,b\n", b"transfer-encoding: chunked\r\n\r\n4\r\na,b\n\r\n"],
)
def test_an_export_that_breaks_off_leaves_the_old_file(tmp_path, rest):
    (path := tmp_path / "units.csv").write_text("old")
    with (
        serve_response(OK + rest) as (url, _),
        pytest.raises(Unavailable, match="without sending complete"),
    ):
        export("any", path, url=url)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


def test_an_absent_server_is_named():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        with pytest.raises(Unavailable, match=r"cannot connect to a server at http://127\.0\.0\.1"):
            ApiClient(f"127.0.0.1:{reserved.getsockname()[1]}").get_json()


@pytest.mark.parametrize(
    "url", ["", "redis://localhost", "http://localhost:port", "http://[", "http://u:p@localhost"]
)
def test_a_bad_address_is_refused_before_any_request(url):
    with pytest.raises(InvalidInput, match="--url"):
        ApiClient(url)


def test_method_headers_and_dot_segments_are_sent_unchanged():
    with serve_response(OK + b"\r\n{}") as (url, requests):
        ApiClient(url).request_json("PUT", "x", "arms", "..", headers={"if-match": '"3"'})
    assert requests[0].startswith(b"PUT /v1/experiments/x/arms/.. ")
    assert b'if-match: "3"\r\n' in requests[0]


def test_requests_share_one_connection(server, monkeypatch):
    create_connection = Mock(wraps=socket.create_connection)
    monkeypatch.setattr(socket, "create_connection", create_connection)
    client = ApiClient(server.url)
    for _ in range(5):
        client.get_json(limit=1)
    assert create_connection.call_count == 1
