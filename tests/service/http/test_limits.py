"""Each limit of bandit/limits.py: a request at it is served, and one just past it is refused."""

import json
import socket

import pytest

from bandit import limits
from tests.support.server import EXPERIMENTS

PLAN = {"mde": 0.1, "baseline": 0.2}
SUM = [{"name": "click"}, {"name": "spend", "kind": "sum"}]
SPEND = {"unit_id": "u", "metric": "spend", "event_id": "e"}


def build_names(n):
    return [f"n{number}" for number in range(n)]


def build_nested_list(levels):
    return json.loads("[" * levels + "]" * levels)


def build_deep_payload(levels):
    return {"arms": ["a", {"name": "b", "payload": build_nested_list(levels)}]}


def build_planned_test(n):
    return {"arms": build_names(n), "plan": PLAN | {"weights": dict.fromkeys(build_names(n), 1)}}


# The limit, the route, the field that a refusal names, and the body for a size.
CASES = [
    ("ARMS", "", "arms", lambda n: {"arms": build_names(n)}),
    ("TESTED_ARMS", "", "plan.weights", build_planned_test),
    ("TESTED_ARMS", "", "plan.weights", lambda n: {"arms": build_names(n), "plan": PLAN}),
    ("METRICS", "", "metrics", lambda n: {"metrics": [{"name": each} for each in build_names(n)]}),
    ("SEGMENTS", "", "segments", lambda n: {"segments": {each: ["x"] for each in build_names(n)}}),
    ("SEGMENT_VALUES", "", "segments.s", lambda n: {"segments": {"s": build_names(n)}}),
    ("OVERRIDES", "", "overrides", lambda n: {"overrides": dict.fromkeys(build_names(n), "a")}),
    ("SLATE_SIZE", "", "slate_size", lambda n: {"arms": build_names(30), "slate_size": n}),
    ("HOLDOUT_SHARE", "", "holdout_share", lambda n: {"holdout_share": n}),
    ("LABEL_LENGTH", "", "arms.1.name", lambda n: {"arms": ["a", "é" * n]}),
    ("PROSE_LENGTH", "", "hypothesis", lambda n: {"hypothesis": "é" * n}),
    ("SECONDS", "", "window_seconds", lambda n: {"window_seconds": n}),
    ("NESTING", "", "arms.1.payload", build_deep_payload),
    ("NESTING", "choose", "context", lambda n: {"unit_id": "u", "context": build_nested_list(n)}),
    ("JSON_BYTES", "choose", "context", lambda n: {"unit_id": "u", "context": "x" * (n - 2)}),
    ("ID_LENGTH", "choose", "unit_id", lambda n: {"unit_id": "😀" * n}),
    ("ID_LENGTH", "choose", "request_id", lambda n: {"unit_id": "u", "request_id": "x" * n}),
    ("ELIGIBLE", "choose", "eligible", lambda n: {"unit_id": "u", "eligible": ["a"] * n}),
    ("BATCH", "choose-batch", "requests", lambda n: {"requests": [{"unit_id": "u"}] * n}),
    ("BATCH", "reward-batch", "requests", lambda n: {"requests": [{"unit_id": "u"}] * n}),
    ("VALUE", "reward", "value", lambda n: SPEND | {"value": n}),
]


def send_body(server, name, route, body):
    if route:
        server.create(name, metrics=SUM)
        return server.http.post(f"{EXPERIMENTS}/{name}/{route}", json=body)
    return server.http.post(EXPERIMENTS, json={"name": name, "arms": ["a", "b"], **body})


def test_every_limit_has_a_case():
    tested_limits = {case[0] for case in CASES} | {"MIN_WEIGHT", "BODY_BYTES"}
    tested_limits |= {"PERSONALIZED_EFFECTS", "PERSONALIZED_COVARIANCES"}
    # ARM_STEPS_RETAINED trims what is stored, and refuses nothing.
    assert tested_limits == {name for name in vars(limits) if name.isupper()} - {
        "ARM_STEPS_RETAINED"
    }


@pytest.mark.parametrize(("limit", "route", "field", "body"), CASES)
def test_a_limit_is_exact_and_its_refusal_names_the_field(server, name, limit, route, field, body):
    size = getattr(limits, limit)
    rejected = send_body(server, name, route, body(size + 1))
    assert (rejected.status_code, rejected.json().get("field")) == (422, field)
    assert len(rejected.content) < 1_000
    served = send_body(server, name, route, body(size))
    assert served.status_code == (200 if route else 201), served.text


def test_a_tested_arm_needs_the_least_weight(server, name):
    def create_experiment(share):
        return send_body(
            server, name, "", {"plan": PLAN | {"weights": {"a": 1 - share, "b": share}}}
        )

    assert create_experiment(0.99 * limits.MIN_WEIGHT).json()["field"] == "plan.weights"
    assert create_experiment(limits.MIN_WEIGHT).status_code == 201


@pytest.mark.parametrize(
    ("arm_count", "value_count"), [(1_000, 23), (75, 198)], ids=["effects", "covariances"]
)
def test_personalization_is_limited_by_arms_and_values(server, name, arm_count, value_count):
    def create_experiment(count):
        definition = {"segments": {"s": build_names(count)}, "personalize_by": ["s"]}
        return send_body(server, name, "", definition | {"arms": build_names(arm_count)})

    assert create_experiment(value_count + 1).json()["field"] == "personalize_by"
    assert create_experiment(value_count).status_code == 201


def test_arms_cannot_be_added_past_the_limit(server, name):
    server.create(name, build_names(limits.ARMS))
    assert server.http.post(f"{EXPERIMENTS}/{name}/arms", json={"name": "x"}).status_code == 422


@pytest.mark.parametrize("chunked", [False, True])
def test_a_body_at_the_limit_is_served(server, name, chunked):
    server.create(name)
    body = b'{"unit_id": "u"}'.ljust(limits.BODY_BYTES)
    content = iter([body]) if chunked else body
    assert server.http.post(f"{EXPERIMENTS}/{name}/choose", content=content).status_code == 200


@pytest.mark.parametrize("chunked", [False, True])
def test_a_larger_body_is_refused_without_waiting_for_its_end(server, chunked):
    size = limits.BODY_BYTES + 1
    rest = b"Content-Length: %d\r\n\r\n" % size
    if chunked:
        rest = b"Transfer-Encoding: chunked\r\n\r\n%x\r\n%b" % (size, b" " * size)
    with socket.create_connection(("127.0.0.1", server.http.base_url.port), 30) as connection:
        connection.sendall(b"POST /v1/experiments HTTP/1.1\r\nHost: localhost\r\n" + rest)
        assert connection.recv(100).startswith(b"HTTP/1.1 413")


@pytest.mark.parametrize("route", ["", "/{}/choose", "/{}/choose-batch", "/{}/freeze"])
@pytest.mark.parametrize("levels", [300, 900, 1_000_000])
def test_very_deep_json_is_refused(server, name, route, levels):
    server.create(name)
    payload = "[" * levels + "]" * levels
    body = f'{{"name": "deep", "arms": ["a", {{"name": "b", "payload": {payload}}}]}}'
    response = server.http.post(EXPERIMENTS + route.format(name), content=body)
    assert response.status_code == 422
    assert len(response.content) < 2_000
