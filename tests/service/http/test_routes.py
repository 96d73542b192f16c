"""Preconditions, PUT and the order of search results."""

import pytest

from tests.support.journey import PLAN
from tests.support.server import EXPERIMENTS

STEPS = [
    ("PATCH", "", {"hypothesis": "New"}),
    ("PUT", "", {"arms": ["a", "b", "c"]}),
    ("POST", "/arms", "d"),
    ("PATCH", "/arms/d", {"active": False}),
    ("POST", "/change-arms", {"add": ["e"], "retire": ["c"]}),
    ("POST", "/pause", None),
    ("POST", "/resume", None),
    ("POST", "/freeze", PLAN),
    ("POST", "/conclude", {"arm": "b"}),
    ("POST", "/next-round", {"arms": ["c"]}),
    ("POST", "/conclude", {"arm": "b"}),
    ("DELETE", "", None),
]


def test_every_step_needs_the_current_etag_which_traffic_leaves_alone(server, name):
    url, stale = f"{EXPERIMENTS}/{name}", '"other"'
    etag = server.create(name)["etag"]
    for index, (method, path, body) in enumerate(STEPS):
        server.post(f"{name}/choose", unit_id=index)
        response = server.http.request(method, url + path, json=body, headers={"if-match": stale})
        assert (response.status_code, response.json()["code"]) == (412, "precondition_failed")
        assert server.http.get(url).headers["etag"] == etag

        header = [etag, f"W/{etag}", f"{stale}, {etag}", "*"][index % 4]
        response = server.http.request(method, url + path, json=body, headers={"if-match": header})
        assert response.is_success, response.text
        stale, etag = etag, response.headers.get("etag")
        assert method == "DELETE" or response.json().get("state", response.json())["etag"] == etag


def test_put_creates_once_and_checks_the_name(server, name):
    url, definition = f"{EXPERIMENTS}/{name}", {"name": name, "arms": ["a", "b"]}
    assert server.http.put(url, json=definition, headers={"if-match": "*"}).status_code == 412
    assert server.http.put(url, json=definition | {"name": "x"}).json()["field"] == "name"
    responses = [server.http.put(url, json=definition) for _ in range(2)]
    assert [(r.status_code, len(r.json()["changes"])) for r in responses] == [(201, 1), (200, 0)]


@pytest.mark.parametrize("limit", [1, 2, 10])
def test_an_exact_name_ranks_first_and_pages_skip_nothing(server, name, limit):
    exact = f"m-{name}-"
    expected = [exact, f"a-{exact}", f"b-{exact}", f"z-{exact}"]
    for each in expected:
        server.create(each)
    names, after = [], ""
    while after is not None:
        query = {"search": exact.upper(), "limit": limit, "after": after}
        page = server.http.get(EXPERIMENTS, params=query).json()
        names += [state["name"] for state in page["experiments"]]
        after = page["next"]
    assert names == expected
