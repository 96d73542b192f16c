"""Experiments and requests of awkward shapes. `scale` is 1 for the usual size, or 10."""

import random
from itertools import count

import orjson

from tests.support.server import EXPERIMENTS

LARGE_PLAN = {"mde": 0.0001, "baseline": 0.05}
_name_numbers = count()


def generate_name(prefix):
    return f"{prefix}-{next(_name_numbers)}"


def build_requests(size, **fields):
    return [{"unit_id": generate_name("u"), **fields} for _ in range(size)]


def build_arms(size, payload_bytes=0):
    payload = {f"key-{key}": "é" * 10 for key in range(payload_bytes // 32)} or None
    return [{"name": f"modèle-{arm}", "payload": payload} for arm in range(size)]


def build_metrics(size):
    """Return `size` metrics: a binary primary, then sums and means with a covariate."""
    others = [
        {"name": f"m{n}", "kind": ("sum", "mean")[n % 2], "covariate": "past"}
        for n in range(1, size)
    ]
    return [{"name": "conversion", "role": "primary"}, *others]


def build_segments(size):
    return {f"s{n}": [f"v{value}" for value in range(5)] for n in range(size)}


def build_segmented_requests(size, declared):
    rng = random.Random(0)
    return [
        unit
        | {
            "segments": {name: rng.choice(values) for name, values in declared.items()},
            "covariates": {"past": rng.random()},
        }
        for unit in build_requests(size)
    ]


def enrol_units(server, name, requests):
    """Send `requests` to `name`, and reward one unit in twenty."""
    server.post_batch(f"{name}/choose", requests)
    rewards = [{"unit_id": each["unit_id"], "metric": "conversion"} for each in requests[::20]]
    server.post_batch(f"{name}/reward", rewards)


def send_request(server, method, path, body=None):
    """Send `body` and assert success. A relative `path` is under /v1/experiments."""
    response = server.http.request(
        method,
        path if path.startswith("/") else f"{EXPERIMENTS}/{path}",
        content=None if body is None else orjson.dumps(body),
        headers={"content-type": "application/json"},
    )
    assert response.is_success, response.text
    assert b'"type":"about:blank"' not in response.content, response.text[:500]
    assert b'"reason":"degraded"' not in response.content
