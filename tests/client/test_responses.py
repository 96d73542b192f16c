"""How the clients read each form of response."""

import json
import ssl
import subprocess

import pytest

from pullarm_client import Decision, SlateItem, Unavailable

FIELDS = {
    "decision_id": "d0",
    "arm": "a",
    "payload": None,
    "propensity": 0.5,
    "phase": "explore",
    "recorded": True,
    "reason": "holdout",
}
BODY = json.dumps(FIELDS).encode()
OK = b"HTTP/1.1 200 OK\r\n"


def encode_response(**fields):
    return OK + b"\r\n" + json.dumps(FIELDS | fields).encode()


@pytest.mark.parametrize(
    "response",
    [
        OK + b"\r\n" + BODY,
        OK + b"Content-Length: %d\r\nConnection: close\r\n\r\n%b" % (len(BODY), BODY),
        OK
        + b"transfer-encoding: chunked\r\n\r\n1\r\n{\r\n%x\r\n%b\r\n0\r\n\r\n"
        % (len(BODY) - 1, BODY[1:]),
        b"HTTP/1.1 103 Early Hints\r\n\r\n" + OK + b"\r\n" + BODY,
    ],
    ids=["until close", "length", "chunked", "interim"],
)
def test_each_message_framing_gives_the_decision(proxy, create_client, response):
    proxy.repeat_action(response)
    client = create_client(proxy.url)
    assert [client.choose("x", unit_id=1) for _ in range(2)] == [Decision(**FIELDS)] * 2


def test_a_truncated_body_is_retried(proxy, create_client):
    proxy.actions = iter([OK + b"content-length: 999\r\n\r\n" + BODY[:-1], encode_response()])
    assert create_client(proxy.url).choose("x", unit_id=1) == Decision(**FIELDS)
    assert proxy.requests[0] == proxy.requests[1]


def test_a_slate_is_read_and_unknown_fields_are_ignored(proxy, create_client):
    items = [
        {"position": 0, "arm": "a", "payload": None, "decision_id": "d0", "propensity": 0.5},
        {"position": 1, "arm": "b", "payload": [1], "decision_id": "d1", "propensity": 0.25},
    ]
    proxy.repeat_action(encode_response(future=1, slate=[item | {"future": 1} for item in items]))
    expected = Decision(**FIELDS, slate=tuple(SlateItem(**item) for item in items))
    assert create_client(proxy.url).choose("x") == expected


def test_a_list_as_fallback_becomes_a_slate(proxy, create_client):
    proxy.repeat_action("send_unavailable")
    decision = create_client(proxy.url).choose("x", fallback=["c", "a"])
    assert (decision.arm, decision.degraded) == ("c", True)
    assert decision.slate == (
        SlateItem(0, "c", None, None, None),
        SlateItem(1, "a", None, None, None),
    )


@pytest.mark.parametrize(
    ("arm", "reason", "expected_arm"),
    [("a", "degraded", "a"), (None, "degraded", "safe"), (None, "ineligible", None)],
)
def test_the_fallback_replaces_only_a_degraded_decision_without_an_arm(
    proxy, create_client, arm, reason, expected_arm
):
    proxy.repeat_action(encode_response(arm=arm, reason=reason, recorded=False))
    assert create_client(proxy.url).choose("x", fallback="safe").arm == expected_arm


def test_https_verifies_the_certificate_with_ssl_context(proxy, create_client, tmp_path):
    pem = tmp_path / "server.pem"
    command = "openssl req -x509 -newkey ed25519 -nodes -subj /CN=test"
    command += " -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*command.split(), "-keyout", pem, "-out", pem], check=True, capture_output=True)
    proxy.ssl_context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    proxy.ssl_context.load_cert_chain(pem)
    proxy.repeat_action("send_unavailable")
    url = proxy.url.replace("http", "https")
    with pytest.raises(Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        create_client(url).choose("x")
    client = create_client(url, ssl_context=ssl.create_default_context(cafile=pem))
    for _ in range(3):
        with pytest.raises(Unavailable, match="HTTP 503 from https"):
            client.choose("x")
    assert proxy.connection_count == 2  # the verified connection was reused
