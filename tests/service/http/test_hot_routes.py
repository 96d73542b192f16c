import pytest

from tests.support.journey import PLAN, build_requests
from tests.support.server import EXPERIMENTS, Server

JSON = {"content-type": "application/json"}


def parse_problem(response):
    document = response.json()
    assert response.headers["content-type"] == "application/problem+json"
    assert document["status"] == response.status_code
    assert document["title"] and document["detail"]
    return response.status_code, document["code"], document.get("field")


def test_each_step_from_create_to_delete_has_its_status(server, name):
    http, url, definition = server.http, f"{EXPERIMENTS}/{name}", {"name": name, "arms": ["a", "b"]}
    assert [http.post(EXPERIMENTS, json=definition).status_code for _ in range(2)] == [201, 200]
    assert parse_problem(http.post(EXPERIMENTS, json=definition | {"sticky": False}))[0] == 409
    assert parse_problem(http.get(f"{url}/assignment?unit_id=7"))[0] == 404
    decision = server.post(f"{name}/choose", unit_id=7)
    assert server.get(f"{name}/assignment", unit_id=7) == decision | {"reason": "sticky"}
    assert server.post(f"{name}/reward", unit_id=7) == {"status": "recorded"}
    assert parse_problem(http.post(f"{url}/reward", json={"decision_id": "x"}))[0] == 404
    assert parse_problem(http.get(f"{url}/report"))[:2] == (409, "wrong_phase")
    assert server.post(f"{name}/freeze?dry_run=true", **PLAN)["phase"] == "explore"
    assert server.post(f"{name}/freeze", **PLAN)["plan"]["required_units"].keys() == {"a", "b"}
    report = server.get(f"{name}/report")
    assert (report["status"], report["verdict"]) == ("collecting", None)
    assert parse_problem(http.delete(url))[:2] == (409, "wrong_phase")
    assert server.post(f"{name}/conclude", arm="b")["phase"] == "concluded"
    assert http.delete(url).status_code == 204
    for not_found in (http.get(url), http.post(f"{url}/choose", json={"unit_id": 7})):
        assert parse_problem(not_found)[:2] == (404, "experiment_not_found")


def test_the_list_is_paged_in_the_order_of_names(server):
    names = [server.create(f"zz-paged-{n}")["name"] for n in range(3)]
    first = server.http.get(EXPERIMENTS, params={"after": "zz-paged", "limit": 2}).json()
    second = server.http.get(EXPERIMENTS, params={"after": first["next"], "limit": 2}).json()
    assert [state["name"] for page in (first, second) for state in page["experiments"]] == names
    assert second["next"] is None


@pytest.mark.parametrize(
    ("route", "body", "field"),
    [
        ("choose", {}, "unit_id"),
        ("choose", {"unit_id": True}, "unit_id"),
        ("choose", {"unit_id": "u", "colour": 1}, "colour"),
        ("reward", {"unit_id": "u", "value": 2}, "value"),
        ("choose-batch", [], "requests"),
        ("choose-batch", {"requests": build_requests(1001)}, "requests"),
        ("choose-batch", {"requests": build_requests(1), "colour": 1}, "colour"),
        ("freeze", {}, "mde"),
        ("freeze", PLAN | {"dry_run": True}, "dry_run"),
        ("freeze?dry-run=true", PLAN, "dry-run"),
        ("conclude", {"arm": "z"}, "arm"),
    ],
)
def test_a_bad_request_names_its_field_and_changes_nothing(server, name, route, body, field):
    before = server.create(name)
    response = server.http.post(f"{EXPERIMENTS}/{name}/{route}", json=body)
    assert parse_problem(response) == (422, "invalid_input", field)
    assert server.get(name) == before


@pytest.mark.parametrize("route", ["choose", "reward-batch", "freeze"])
def test_a_body_that_is_not_json_is_a_problem(server, name, route):
    server.create(name)
    for body in (b"{", b"\xff\xfe\xfd", b"[" * 100_000):
        response = server.http.post(f"{EXPERIMENTS}/{name}/{route}", content=body, headers=JSON)
        assert parse_problem(response)[:2] == (422, "invalid_json")


@pytest.mark.parametrize(
    "item",
    [
        "null",
        r'{"unit_id": "\ud83d"}',
        r'{"unit_id": "x", "\ud83d": 1}',
        r'{"unit_id": "x", "context": {"title": "\ud83d"}}',
        r'{"unit_id": "x", "segments": {"\ud83d": "x"}}',
        '{"unit_id": "x", "context": NaN}',
        '{"unit_id": "x", "value": 1e999}',
    ],
)
@pytest.mark.parametrize("route", ["choose-batch", "reward-batch"])
def test_one_bad_item_never_fails_its_batch(server, name, route, item):
    server.create(name)
    body = f'{{"requests": [{{"unit_id": 1}}, {item}, {{"unit_id": 2}}]}}'
    response = server.http.post(f"{EXPERIMENTS}/{name}/{route}", content=body, headers=JSON)
    first, invalid, last = response.json()["results"]
    assert "error" not in first | last
    assert (invalid["error"]["code"], invalid["error"]["retryable"]) == ("invalid_input", False)


def test_a_mistyped_route_is_a_problem(server, name):
    server.create(name)
    for route in ("chose", "choose%0A"):
        response = server.http.post(f"{EXPERIMENTS}/{name}/{route}", json={"unit_id": 1})
        assert parse_problem(response)[0] == 404


def test_metrics_has_every_series_of_an_experiment(server, name):
    special_name = 'b"\\ é'
    server.create(name, ["a", special_name])
    server.post_batch(f"{name}/choose", build_requests(30))
    server.post_batch(
        f"{name}/reward",
        [*build_requests(4), *build_requests(1), {"unit_id": "x", "metric": "made-up"}],
    )
    server.post(f"{name}/freeze", **PLAN | {"winner": special_name})
    server.post_batch(f"{name}/choose", build_requests(50))
    state = server.get(name)

    def get_values(series, **labels):
        return server.get_samples(f"pullarm_{series}", experiment=name, **labels)

    assert sum(get_values("decisions_total", phase="explore", reason="sampled")) == 30
    assert get_values("rewards_total", metric="conversion", status="recorded") == [4]
    assert sum(get_values("rewards_total")) == 5
    assert get_values("reward_delay_seconds_count") == [4]
    assert get_values("expected_regret") == [pytest.approx(state["regret"])]
    for series in ("weight", "p_best", "posterior_mean", "trials"):
        assert get_values(f"arm_{series}", arm=special_name) == [
            pytest.approx(state["arms"][1][series])
        ]
    assert get_values("experiment_phase") == [1]
    for series in (
        "expected_regret_per_trial",
        "srm_p_value",
        "last_reward_timestamp_seconds",
        "log_backlog_events",
    ):
        assert len(get_values(series)) == 1, series
    assert (
        server.get_samples("pullarm_request_duration_seconds_count", route="choose-batch")[0] >= 2
    )
    assert server.get_samples("pullarm_redis_up") == [1]


def test_without_redis_choices_degrade_and_rewards_are_asked_to_retry(tmp_path, redis_server):
    with Server(tmp_path, "--redis-url", redis_server.url) as server:
        server.create("shop")
        redis_server.kill()
        decision = server.post("shop/choose", unit_id="u")
        assert (decision["arm"], decision["reason"]) == ("a", "degraded")
        rejected = server.http.post(f"{EXPERIMENTS}/shop/reward", json={"unit_id": "u"})
        assert parse_problem(rejected)[0] == 503
        assert int(rejected.headers["retry-after"]) > 0
        assert [server.http.get(path).status_code for path in ("/healthz", "/readyz")] == [200, 503]
        assert server.get_samples("pullarm_redis_up") == [0]
