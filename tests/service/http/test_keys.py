import socket
import subprocess

import pytest

from tests.support.server import EXPERIMENTS, PULLARM, Server, build_environment

KEYS = {f"PULLARM_{right.upper()}_KEY": f"{right}-key" for right in ("serve", "read", "admin")}
SHOP = f"{EXPERIMENTS}/shop"
ROUTES = {
    "serve": [f"POST {SHOP}/{v}{b}" for v in ("choose", "reward") for b in ("", "-batch")]
    + [f"GET {SHOP}/assignment"],
    "read": [f"GET {path}" for path in (EXPERIMENTS, SHOP, f"{SHOP}/report", "/metrics")],
    "admin": [f"POST {SHOP}/{step}" for step in ("freeze", "conclude", "pause", "arms")]
    + [f"POST {EXPERIMENTS}", f"PATCH {SHOP}", f"DELETE {SHOP}", f"GET {SHOP}/export"],
}


@pytest.fixture(scope="module")
def keyed_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("keys"), env=KEYS) as server:
        yield server


@pytest.fixture
def call(keyed_server):
    return lambda route, key=None: keyed_server.http.request(
        *route.split(), headers={"authorization": f"Bearer {key}"} if key else {}
    )


@pytest.mark.parametrize(("right", "route"), [(r, each) for r in ROUTES for each in ROUTES[r]])
def test_a_route_takes_its_own_key_or_the_admins(call, right, route):
    assert [call(route, key).status_code for key in (None, "wrong", "admin-ke")] == [401] * 3
    for key_name in ROUTES:
        status = call(route, f"{key_name}-key").status_code
        assert status in ((200, 404, 422) if key_name in (right, "admin") else (403,))


def test_ofrep_takes_the_key_as_x_api_key(keyed_server):
    for key, expected in (("serve-key", 404), ("read-key", 403), ("wrong", 401)):
        response = keyed_server.http.post("/ofrep/v1/evaluate/flags/e", headers={"X-API-Key": key})
        assert response.status_code == expected


def test_the_health_routes_need_no_key(call):
    assert [call(f"GET {path}").status_code for path in ("/healthz", "/readyz")] == [200, 200]


def test_without_keys_the_server_refuses_to_listen_beyond_loopback(tmp_path):
    # The port is taken, so nothing is exposed even if the refusal is missing.
    with socket.create_server(("127.0.0.1", 0)) as listener:
        flags = [
            "--host",
            "0.0.0.0",
            "--port",
            str(listener.getsockname()[1]),
            "--data-dir",
            tmp_path,
        ]
        result = subprocess.run(
            [PULLARM, "serve", *flags],
            capture_output=True,
            text=True,
            env=build_environment(),
            timeout=60,
        )
    (line,) = result.stderr.splitlines()
    assert result.returncode == 2
    assert "PULLARM_ADMIN_KEY" in line


def test_a_stray_line_break_does_not_change_the_key_that_a_route_needs(call):
    assert call(f"GET {SHOP}/export%0A", "read-key").json()["code"] in ("forbidden", "not_found")
