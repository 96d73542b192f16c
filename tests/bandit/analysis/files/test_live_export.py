"""An export and its state give the server's own report."""

import itertools
import json

import numpy as np
import pytest

from bandit.analysis.files import analyze_export
from service.cli.rendering.json_output import print_json
from service.cli.rendering.report_text import print_report
from tests.support.documents import approximate_document
from tests.support.server import EXPERIMENTS, wait_until

METRICS = [
    {"name": "revenue", "kind": "sum", "role": "primary", "covariate": "past"},
    {"name": "click", "kind": "binary", "role": "secondary"},
    {"name": "ms", "kind": "mean", "role": "guardrail", "goal": "lower", "margin": 5},
    {"name": "served", "kind": "coverage", "role": "guardrail", "limit": 0.5},
]


def send_traffic(server, name, clustered, first_unit=0):
    random = np.random.default_rng(8)
    requests = [
        {"unit_id": f"-{unit};\t"}
        | ({"segments": {"age": ("-18", "'18")[unit % 2]}} if unit % 7 else {})
        | ({"covariates": {"past": 1e6 + unit % 11}} if unit % 5 else {})
        | ({"cluster_id": f"={unit % 90}"} if clustered and unit % 9 else {})
        for unit in range(first_unit, first_unit + 600)
    ]
    rewards = []
    for unit, decision in enumerate(server.post_batch(f"{name}/choose", requests)):
        events = [("revenue", unit % 11 + random.normal(3 * (decision["arm"] == "=new")))]
        events += [("ms", random.normal(80, 2)) for _ in range(unit % 3)]
        events += [("click", 1)] * (unit % 4 == 0)
        rewards += [
            {"decision_id": decision["decision_id"], "metric": m, "value": v, "event_id": str(n)}
            for n, (m, v) in enumerate(events)
        ]
    server.post_batch(f"{name}/reward", rewards)


def flatten_document(document, path=""):
    if isinstance(document, dict | list):
        for key in document if isinstance(document, dict) else range(len(document)):
            yield from flatten_document(document[key], f"{path}/{key}")
    else:
        yield path, document


UNFINISHED = ["collecting", "no units", "concluded early"]


@pytest.mark.parametrize("kind", ["final", "clustered", "per decision", *UNFINISHED])
def test_the_export_gives_the_live_report(server, name, tmp_path, capsys, kind):
    mde = 0.01 if kind in UNFINISHED else 1
    server.create(
        name,
        ("'old", "=new"),
        metrics=METRICS,
        optimize="click",
        sticky=kind != "per decision",
        segments={"age": ["-18", "'18", "unused"]},
        window_seconds=600 if kind in UNFINISHED else 1,
        lateness_seconds=0,
        plan={"mde": mde, "variance": 10, "min_duration_seconds": 0},
    )
    if kind != "no units":
        send_traffic(server, name, kind == "clustered")
    if kind == "concluded early":
        server.post(f"{name}/conclude", arm="'old")
    status = "collecting" if kind in ("collecting", "no units") else "final"
    first_units = itertools.count(600, 600)

    def has_status():
        # Depending on the random split, clusters resize the test beyond the units sent so far.
        if kind == "clustered" and not server.get(name)["progress"]["enrolment_closed"]:
            send_traffic(server, name, True, next(first_units))
        return server.get(f"{name}/report")["status"] == status

    wait_until(has_status)
    live, state = server.get(f"{name}/report"), server.get(name)
    for form in ("csv", "parquet"):
        export = server.http.get(f"{EXPERIMENTS}/{name}/export", params={"format": form})
        (tmp_path / f"e.{form}").write_bytes(export.content)
        report = analyze_export(tmp_path / f"e.{form}", state)
        print_json(report)
        actual, expected = (
            dict(flatten_document(json.loads(capsys.readouterr().out))),
            dict(flatten_document(live)),
        )
        if status == "collecting":  # the days that remain follow the clock
            last_reason = f"/reasons/{len(report.reasons) - 1}"  # a chance alarm may come first
            for path in ("/remaining/days", "/remaining/sentence", last_reason):
                del actual[path], expected[path]
        assert actual == approximate_document(expected)
    print_report(report)
    assert report.reasons[0] in capsys.readouterr().out
