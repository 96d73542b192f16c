"""Writes a data directory and its backup through a real server, with what they must contain.

    python -m tests.support.stored_directory tests/bandit/store/formats/N/service

Run it once for each released format, with that release's `python` and the oldest supported Redis.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.server import PULLARM, Server, build_environment

FLAGS = ("--deadline-ms", 20_000)
DECADE_SECONDS = 3 * 10**8
PLAN = {"mde": 0.2, "baseline": 0.3, "winner": "b", "min_duration_seconds": DECADE_SECONDS}
COMMON = {
    "arms": ["a", {"name": "b", "payload": {"k": 1}}],
    "metrics": [{"name": "click"}, {"name": "revenue", "kind": "sum"}],
    "window_seconds": DECADE_SECONDS,
}
DEFINITIONS = {
    "sticky": COMMON | {"auto_freeze": {"p_best": 1, "plan": {"mde": 0.1}}},
    "per-request": COMMON | {"sticky": False},
    "confirm": COMMON | {"segments": {"device": ["phone"]}},
    "concluded": COMMON | {"plan": PLAN},
}
UNIT_COUNT = 12


def send_rewards(server, name, decision_ids):
    """Return the statuses of a click for each decision, followed by those of a sale."""
    events = ({"metric": "click"}, {"metric": "revenue", "event_id": "order", "value": 2.5})
    rewards = [{"decision_id": each, **event} for event in events for each in decision_ids]
    return [result["status"] for result in server.post_batch(f"{name}/reward", rewards)]


def populate_server(server):
    """Return each experiment's decision ids. Those at even indices are rewarded."""
    decision_ids = {}
    for name, definition in DEFINITIONS.items():
        server.create(name, **definition)
        if name == "confirm":
            server.post("confirm/freeze", **PLAN)
            server.post("confirm/pause")
            server.post("confirm/resume")
        decisions = server.post_batch(f"{name}/choose", [{"unit_id": n} for n in range(UNIT_COUNT)])
        decision_ids[name] = [decision["decision_id"] for decision in decisions]
        send_rewards(server, name, decision_ids[name][::2])
    server.post("concluded/conclude", arm="b", note="Shipped")
    return decision_ids


def observe_server(server, decision_ids):
    """Return facts that depend only on the stored data. Every decision is rewarded twice."""
    observed = {}
    for name, ids in decision_ids.items():
        observed[name] = facts = {"before": _read_results(server, name)}
        if name != "per-request":
            facts["assignments"] = [
                server.get(f"{name}/assignment", unit_id=n) for n in range(UNIT_COUNT)
            ]
        facts["statuses"] = [send_rewards(server, name, ids) for _ in range(2)]
        facts["after"] = _read_results(server, name)
    return observed


def _read_results(server, name):
    state = server.get(name)
    fields = ("phase", "plan", "history", "verdict", "lateness_seconds", "auto_freeze")
    results = {field: state[field] for field in fields}
    arm_fields = ("name", "payload", "prior", "trials", "successes")
    results["arms"] = [{field: arm[field] for field in arm_fields} for arm in state["arms"]]
    if state["plan"]:
        report = server.get(f"{name}/report")
        results["report"] = (
            report if state["verdict"] else {f: report[f] for f in ("units", "means")}
        )
    return results


def main(output_directory):
    with tempfile.TemporaryDirectory() as temporary_directory:
        data_directory = Path(temporary_directory, "data")
        with Server(data_directory, *FLAGS) as server:
            decision_ids = populate_server(server)
            command = [PULLARM, "backup", output_directory / "backup", "--data-dir", data_directory]
            subprocess.run(command, check=True, env=build_environment())
        ignored = shutil.ignore_patterns("*.lock", "*.log", "*.sock", "*.pid", "*.db")
        shutil.copytree(data_directory, output_directory / "data", ignore=ignored)
        with Server(data_directory, *FLAGS) as server:
            sample = {"ids": decision_ids, "expected": observe_server(server, decision_ids)}
    (output_directory / "sample.json").write_text(json.dumps(sample) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
