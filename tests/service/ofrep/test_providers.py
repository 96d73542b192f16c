"""OpenFeature's own SDKs and OFREP providers, against a real server that has keys."""

import json
import shutil
import subprocess
from pathlib import Path
from typing import Any, NamedTuple

import pytest
from openfeature import api
from openfeature.contrib.provider.ofrep import OFREPProvider
from openfeature.evaluation_context import EvaluationContext

from tests.support.server import Server

NODE = Path(__file__).with_name("node")
KEYS = {right: f"the-{right}-key-of-this-test" for right in ("serve", "read", "admin")}


class Details(NamedTuple):
    value: Any
    variant: str | None
    reason: str
    error: str | None
    metadata: dict


def evaluate_in_python(url, key, flag, fallback, context):
    provider = OFREPProvider(
        url, headers_factory=lambda: {"Authorization": f"Bearer {key}"}, timeout=60
    )
    api.set_provider_and_wait(provider)
    client, attributes = api.get_client(), dict(context)
    context = EvaluationContext(attributes.pop("targetingKey", None), attributes)
    method = client.get_boolean_details if isinstance(fallback, bool) else client.get_string_details
    actual = method(flag, fallback, context)
    provider.session.close()
    error = actual.error_code and actual.error_code.value
    return Details(actual.value, actual.variant, actual.reason, error, dict(actual.flag_metadata))


def evaluate_in_node(**arguments):
    command = ["node", NODE / "evaluate.js", json.dumps(arguments)]
    actual = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    return Details(*map(actual.get, ("value", "variant", "reason", "errorCode", "flagMetadata")))


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    keys = {f"PULLARM_{right.upper()}_KEY": key for right, key in KEYS.items()}
    with Server(tmp_path_factory.mktemp("keyed"), "--deadline-ms", 20_000, env=keys) as running:
        running.http.headers["authorization"] = f"Bearer {KEYS['admin']}"
        yield running


needs_node = pytest.mark.skipif(
    not (shutil.which("node") and (NODE / "node_modules").is_dir()),
    reason="needs Node.js, and `npm install` in tests/service/ofrep/node",
)


@pytest.fixture(params=[evaluate_in_python, pytest.param(evaluate_in_node, marks=needs_node)])
def evaluate(request, server):
    def evaluate_flag(flag, fallback="fallback", key=KEYS["serve"], **context):
        return request.param(url=server.url, key=key, flag=flag, fallback=fallback, context=context)

    return evaluate_flag


def test_a_unit_gets_an_arm_whose_decision_can_be_rewarded(server, name, evaluate):
    server.create(name, [{"name": arm, "payload": {"model": arm}} for arm in "ab"])
    actual = evaluate(name, targetingKey="u1", email="someone@example.com")
    stored = server.get(f"{name}/assignment", unit_id="u1")

    assert actual[:4] == (stored["arm"], stored["arm"], "SPLIT", None)
    assert actual.metadata["decision_id"] == stored["decision_id"]
    assert actual.metadata["propensity"] == pytest.approx(0.5, abs=0.01)
    assert json.loads(actual.metadata["payload"]) == {"model": actual.value}
    receipt = server.post(f"{name}/reward", decision_id=actual.metadata["decision_id"])
    assert receipt["status"] == "recorded"


def test_a_concluded_experiment_gives_its_arm(server, name, evaluate):
    server.create(name)
    server.post(f"{name}/conclude", arm="b")
    metadata = {"phase": "concluded", "reason": "concluded", "recorded": False}
    assert evaluate(name, targetingKey="u1") == ("b", "b", "STATIC", None, metadata)


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"flag": "no-such-flag", "targetingKey": "u1"}, "FLAG_NOT_FOUND"),
        ({}, "TARGETING_KEY_MISSING"),
        ({"targetingKey": "u1", "device": ["a", "list"]}, "INVALID_CONTEXT"),
        ({"targetingKey": "u1", "key": "wrong"}, "GENERAL"),
        ({"targetingKey": "u1", "key": KEYS["read"]}, "GENERAL"),
    ],
)
def test_an_error_gives_the_fallback_and_enrols_nobody(server, name, evaluate, arguments, error):
    server.create(name, segments={"device": ["mobile"]})
    actual = evaluate(**{"flag": name, **arguments})
    assert (actual.value, actual.reason, actual.error) == ("fallback", "ERROR", error)
    assert [arm["trials"] for arm in server.get(name)["arms"]] == [0, 0]


def test_an_experiment_is_not_a_boolean_flag(server, name, evaluate):
    server.create(name)
    actual = evaluate(name, fallback=False, targetingKey="u1")
    assert (actual.value, actual.error) == (False, "TYPE_MISMATCH")
