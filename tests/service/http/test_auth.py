import re
import stat

import pytest

from tests.support.server import EXPERIMENTS, Server, wait_until

KEYS = {"serve": "serve-7c1d", "read": "read-91be", "admin": "admin-40fa"}
NEXT_ADMIN = "admin-next-d25e"
EXPERIMENT_PATH = f"{EXPERIMENTS}/{{name}}"
# Written out, not derived from the service's own rule, so that a new route must be placed here.
ROUTES = {
    None: ["GET /healthz", "GET /readyz"],
    "serve": [
        *(
            f"POST {EXPERIMENT_PATH}/{hot}"
            for hot in ("choose", "reward", "choose-batch", "reward-batch")
        ),
        f"POST {EXPERIMENT_PATH}/retract-batch",
        f"GET {EXPERIMENT_PATH}/assignment",
    ],
    "read": [
        "GET /metrics",
        f"GET {EXPERIMENTS}",
        *(f"GET {EXPERIMENT_PATH}{part}" for part in ("", "/timeline", "/report", "/holdout")),
    ],
    "admin": [
        f"POST {EXPERIMENTS}",
        f"PUT {EXPERIMENT_PATH}",
        f"PATCH {EXPERIMENT_PATH}",
        f"DELETE {EXPERIMENT_PATH}",
        f"PATCH {EXPERIMENT_PATH}/arms/{{arm}}",
        f"GET {EXPERIMENT_PATH}/export",
        *(
            f"POST {EXPERIMENT_PATH}/{step}"
            for step in ("arms", "freeze", "conclude", "next-round")
        ),
        *(f"POST {EXPERIMENT_PATH}/{step}" for step in ("pause", "resume", "change-arms")),
    ],
}
UNDOCUMENTED = {
    None: ["GET /", "GET /assets/{file}", "GET /docs", "GET /openapi.json"],
    "serve": ["POST /ofrep/v1/evaluate/flags", "POST /ofrep/v1/evaluate/flags/{name}"],
    "read": ["GET /overview", "GET /overview/{name}"],
}
DOCUMENTED = [(route, right) for right, routes in ROUTES.items() for route in routes]
ALL_ROUTES = DOCUMENTED + [
    (route, right) for right, routes in UNDOCUMENTED.items() for route in routes
]
GUARDED = [route for route, right in ALL_ROUTES if right]


def build_authorization(key):
    return {"authorization": f"Bearer {key}"}


def send_request(server, route, headers, name="absent", **fields):
    method, path = route.split()
    path = re.sub(r"\{\w+\}", name, path)
    return server.http.request(method, path, headers=headers, **fields)


@pytest.fixture(scope="module")
def keyed_server(tmp_path_factory):
    env = {f"PULLARM_{right.upper()}_KEY": key for right, key in KEYS.items()}
    env["PULLARM_ADMIN_KEY"] += f", {NEXT_ADMIN}"
    flags = ("--deadline-ms", 20_000, "--log-flush-seconds", 0)
    permissive_umask = ("sh", "-c", 'umask 0; exec "$@"', "sh")
    with Server(
        tmp_path_factory.mktemp("keyed") / "data", *flags, env=env, prefix=permissive_umask
    ) as server:
        yield server


def test_the_walk_covers_every_documented_route_and_agrees_on_its_key(keyed_server):
    documented = {
        (f"{method.upper()} {path}", operation.get("security", [{"key": [None]}])[0]["key"][0])
        for path, operations in keyed_server.http.get("/openapi.json").json()["paths"].items()
        for method, operation in operations.items()
    }
    assert documented == set(DOCUMENTED)


def test_the_docs_page_loads_its_scripts_from_the_server_itself(keyed_server):
    sources = re.findall(r'(?:src|href)="([^"]+)"', keyed_server.http.get("/docs").text)
    assert len(sources) == 3
    for source in sources:
        assert source.startswith("/docs/assets/")
        assert keyed_server.http.get(source).status_code == 200


@pytest.mark.parametrize(("route", "right"), ALL_ROUTES)
def test_every_route_with_every_key_and_with_none(keyed_server, route, right):
    headers_by_key = {"none": {}, "wrong": build_authorization("guess")} | {
        r: build_authorization(k) for r, k in KEYS.items()
    }
    for key_name, headers in headers_by_key.items():
        response = send_request(keyed_server, route, headers)
        if right is None or key_name in (right, "admin"):
            assert response.status_code in (200, 400, 404, 422), key_name
        elif key_name in KEYS:
            assert (response.status_code, response.json()["code"]) == (403, "forbidden"), key_name
        else:
            assert (response.status_code, response.headers["www-authenticate"]) == (401, "Bearer")


@pytest.mark.parametrize(
    "authorization",
    ["", "Bearer", "admin-40fa", "Basic admin-40fa", "Bearer admin-40f", "Bearer admin-40fab",
     "Bearer ADMIN-40FA", f"Bearer admin-40fa, {NEXT_ADMIN}", "Bearer é"],
)  # fmt: skip
def test_a_near_miss_is_refused(keyed_server, authorization):
    response = keyed_server.http.get(EXPERIMENTS, headers={"authorization": authorization.encode()})
    assert response.status_code == 401
    assert "admin-40f" not in response.text


@pytest.mark.parametrize("ending", ["/", "%0A", "%0D%0A", "%00", "%20", ";x", "?x=/report"])
def test_no_spelling_of_the_export_gives_units_to_the_read_key(keyed_server, name, ending):
    definition = {"name": name, "arms": ["a", "b"], "plan": {"mde": 0.1, "baseline": 0.2}}
    keyed_server.http.post(
        EXPERIMENTS, json=definition, headers=build_authorization(KEYS["admin"])
    ).raise_for_status()
    response = keyed_server.http.get(
        f"{EXPERIMENTS}/{name}/export{ending}", headers=build_authorization(KEYS["read"])
    )
    assert response.status_code in (403, 404)


def test_a_key_is_rotated_by_letting_the_old_and_the_new_overlap(keyed_server, tmp_path):
    def list_statuses(server):
        keys = (KEYS["admin"], NEXT_ADMIN)
        return [
            server.http.get(EXPERIMENTS, headers=build_authorization(key)).status_code
            for key in keys
        ]

    assert list_statuses(keyed_server) == [200, 200]
    with Server(tmp_path, env={"PULLARM_ADMIN_KEY": f"{NEXT_ADMIN},"}) as rotated:
        assert list_statuses(rotated) == [401, 200]
        assert rotated.http.get(EXPERIMENTS, headers={"authorization": "Bearer"}).status_code == 401


def test_with_keys_any_host_name_is_served(keyed_server):
    headers = build_authorization(KEYS["read"]) | {"host": "pullarm.example"}
    assert keyed_server.http.get(EXPERIMENTS, headers=headers).status_code == 200


def test_files_and_the_socket_are_private_whatever_the_umask_and_hold_no_key(keyed_server):
    admin = build_authorization(KEYS["admin"])
    keyed_server.http.post(EXPERIMENTS, json={"name": "files", "arms": ["a", "b"]}, headers=admin)
    keyed_server.http.post(f"{EXPERIMENTS}/files/choose", json={"unit_id": "u"}, headers=admin)
    wait_until(lambda: list(keyed_server.log_dir.rglob("[!.]*.parquet")))
    paths = [keyed_server.data_dir, *keyed_server.data_dir.rglob("*")]
    assert any(path.suffix == ".aof" for path in paths)
    assert [path for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
    key_name = b"".join(path.read_bytes() for path in paths if path.is_file())
    assert not any(key.encode() in key_name for key in KEYS.values())


@pytest.mark.parametrize("route", GUARDED)
def test_without_keys_every_route_refuses_another_sites_page(server, route):
    for headers, code in (
        ({"host": "site.example"}, "foreign_host"),
        ({"origin": "https://site.example"}, "foreign_origin"),
    ):
        response = send_request(server, route, headers)
        assert (response.status_code, response.json()["code"]) == (403, code)
        assert "access-control-allow-origin" not in response.headers


@pytest.mark.parametrize(
    ("host", "origin", "status"),
    [
        ("localhost:8000", None, 200),
        ("LOCALHOST", None, 200),
        ("[::1]:8000", "http://[::1]:8000", 200),
        ("127.0.0.1:8000", "http://127.0.0.1:8000", 200),
        ("127.0.0.1:8000", "http://127.0.0.1:3000", 403),
        ("127.0.0.1:8000", "null", 403),
        ("site.example:8000", "http://site.example:8000", 403),  # a name rebound to loopback
        ("localhost.site.example", None, 403),
        ("127.0.0.1.site.example", None, 403),
        ("0.0.0.0:8000", None, 403),
    ],
)
def test_without_keys_only_this_machines_own_pages_pass(server, host, origin, status):
    headers = {"host": host} | ({"origin": origin} if origin else {})
    assert server.http.get(f"{EXPERIMENTS}?limit=1", headers=headers).status_code == status


@pytest.mark.parametrize("route", [route for route in GUARDED if route.startswith("P")])
def test_a_body_that_a_form_could_send_is_refused(server, route):
    for kind in ("text/plain", "application/x-www-form-urlencoded", "multipart/form-data"):
        response = send_request(
            server, route, {"content-type": f"{kind}; application/json"}, content="{}"
        )
        assert response.status_code == 415


def test_another_sites_empty_post_changes_nothing(server, name):
    server.create(name)
    response = send_request(
        server, f"POST {EXPERIMENT_PATH}/pause", {"origin": "https://site.example"}, name
    )
    assert response.status_code == 403
    assert not server.get(name)["paused"]
