"""The shapes that the OFREP specification gives, and who is enrolled by what."""

import polars as pl
import pytest

from tests.support.server import Server

FLAGS = "/ofrep/v1/evaluate/flags"
PLAN = {"mde": 0.01, "baseline": 0.1}


def evaluate_flag(server, name, **context):
    return server.http.post(f"{FLAGS}/{name}", json={"context": context})


def evaluate_all(server, unit, **headers):
    return server.http.post(FLAGS, json={"context": {"targetingKey": unit}}, headers=headers)


def count_trials(server, name):
    return sum(arm["trials"] for arm in server.get(name)["arms"])


def test_declared_attributes_reach_the_test_and_others_are_ignored(server, name):
    metrics = [{"name": "order", "covariate": "past_orders"}]
    server.create(name, segments={"device": ["mobile"]}, metrics=metrics, plan=PLAN)
    shared = {"cluster_id": "kubernetes-3", "eligible": False, "email": "someone@example.com"}
    evaluate_flag(server, name, targetingKey=7, device="mobile", past_orders=3, **shared)
    evaluate_flag(server, name, targetingKey="8", pullarm={"cluster_id": "household-1"})

    export = pl.read_csv(server.http.get(f"/v1/experiments/{name}/export").content)
    assert export.sort("unit_id").select(
        "unit_id", "segment:device", "order:covariate", "cluster_id"
    ).rows() == [
        (7, "mobile", 3, None),
        (8, None, None, "household-1"),
    ]


def test_a_boolean_attribute_is_a_segment_value(server, name):
    server.create(name, segments={"premium": ["true", "false"]}, plan=PLAN)
    for unit, premium in (("a", True), ("b", False)):
        evaluate_flag(server, name, targetingKey=unit, premium=premium)
    export = server.http.get(f"/v1/experiments/{name}/export").content
    rows = pl.read_csv(export, infer_schema=False).select("unit_id", "segment:premium").rows()
    assert dict(rows) == {"a": "true", "b": "false"}


def test_a_request_id_makes_a_retry_count_once(server, name):
    server.create(name, sticky=False)
    options = {"request_id": "r1", "eligible": ["b"]}
    first, repeated = (
        evaluate_flag(server, name, targetingKey="u", pullarm=options).json() for _ in "12"
    )
    assert first == repeated
    assert (first["value"], count_trials(server, name)) == ("b", 1)


def test_an_anonymous_experiment_takes_a_context_with_or_without_a_unit(server, name):
    server.create(name, anonymous=True)
    evaluate_flag(server, name, targetingKey="u1")
    server.http.post(f"{FLAGS}/{name}")
    assert count_trials(server, name) == 2


def test_a_paused_experiment_gives_control_and_no_null_metadata(server, name):
    server.create(name)
    server.post(f"{name}/pause")
    assert evaluate_flag(server, name, targetingKey="u1").json() == {
        "key": name,
        "value": "a",
        "variant": "a",
        "reason": "STATIC",
        "metadata": {"phase": "explore", "recorded": False, "reason": "paused"},
    }


@pytest.mark.parametrize(
    ("body", "code", "cause"),
    [
        ("{", "PARSE_ERROR", "not JSON"),
        ("[]", "PARSE_ERROR", "context"),
        ('{"context": 3}', "INVALID_CONTEXT", "context"),
        ('{"context": {"targetingKey": ""}}', "TARGETING_KEY_MISSING", "targetingKey"),
        ('{"context": {"targetingKey": true}}', "INVALID_CONTEXT", "targetingKey"),
    ],
)
def test_both_routes_refuse_a_bad_body(server, name, body, code, cause):
    server.create(name)
    for path, key in ((f"{FLAGS}/{name}", {"key": name}), (FLAGS, {})):
        response = server.http.post(path, content=body)
        failure = response.json()
        assert cause in failure.pop("errorDetails")
        assert (response.status_code, failure) == (400, {**key, "errorCode": code})


@pytest.mark.parametrize("options", [[], {"unit_id": "u2"}, {"eligible": []}, {"eligible": "a"}])
def test_bad_options_are_an_invalid_context(server, name, options):
    server.create(name)
    response = evaluate_flag(server, name, targetingKey="u1", pullarm=options)
    assert (response.status_code, response.json()["errorCode"]) == (400, "INVALID_CONTEXT")
    assert count_trials(server, name) == 0


@pytest.mark.parametrize("key", ["absent", "team/flag", "{x} é"])
def test_any_other_key_is_a_flag_that_is_not_found(server, key):
    response = evaluate_flag(server, key, targetingKey="u1")
    assert response.status_code == 404
    assert response.json().items() >= {"key": key, "errorCode": "FLAG_NOT_FOUND"}.items()


def test_the_bulk_route_gives_what_is_decided_and_enrols_nobody(server, name):
    for suffix in ("unseen", "seen", "concluded"):
        server.create(f"{name}-{suffix}")
    server.create(f"{name}-test", plan=PLAN)
    server.create(f"{name}-forced", overrides={name: "b"})
    server.post(f"{name}-concluded/conclude", arm="b")
    shown = evaluate_flag(server, f"{name}-seen", targetingKey=name).json()["value"]

    flags = evaluate_all(server, name).json()["flags"]
    values = {flag["key"]: flag["value"] for flag in flags if flag["key"].startswith(f"{name}-")}
    assert values == {f"{name}-seen": shown, f"{name}-concluded": "b", f"{name}-forced": "b"}
    assert (count_trials(server, f"{name}-unseen"), count_trials(server, f"{name}-seen")) == (0, 1)
    assert server.get(f"{name}-test/report")["units"] == {"a": 0, "b": 0}


def test_the_bulk_answer_is_not_sent_again_until_it_changes(server, name):
    server.create(name)
    known = {"if-none-match": evaluate_all(server, name).headers["etag"]}
    assert evaluate_all(server, name, **known).status_code == 304
    evaluate_flag(server, name, targetingKey=name)
    assert evaluate_all(server, name, **known).status_code == 200


def test_without_redis_a_known_flag_degrades_and_the_rest_fail(tmp_path, redis_server):
    with Server(tmp_path / "data", "--redis-url", redis_server.url) as server:
        server.create("known")
        redis_server.kill()
        degraded = evaluate_flag(server, "known", targetingKey="u1").json()
        assert (degraded["value"], degraded["reason"]) == ("a", "UNKNOWN")
        for response in (
            evaluate_flag(server, "other", targetingKey="u1"),
            evaluate_all(server, "u1"),
        ):
            assert (response.status_code, response.json()["errorCode"]) == (500, "GENERAL")
