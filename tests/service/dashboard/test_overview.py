from itertools import count

import pytest

from bandit.assignment.split import Split
from bandit.engine import Engine
from service.dashboard.alarms import NO_REWARDS_MIN_TRIALS
from service.dashboard.overview import refresh_summaries


def get_summary(server, name):
    return server.http.get(f"/overview/{name}").json()["summary"]


def test_the_page_allows_no_other_origin(server):
    policy = server.http.get("/").headers["content-security-policy"]
    assert "default-src 'none'" in policy
    sources = {source for rule in policy.split("; ") for source in rule.split()[1:]}
    assert sources == {"'none'", "'self'", "'script'"}


def test_only_the_assets_are_served(server):
    assert "javascript" in server.http.get("/assets/main.js").headers["content-type"]
    for path in ("files.py", "..%2Ffiles.py", "%2E%2E"):
        assert server.http.get(f"/assets/{path}").status_code == 404


def test_a_poll_carries_no_payloads_or_unit_ids(server, name):
    arms = [{"name": "a", "payload": "a-payload"}, "b"]
    server.create(name, arms, overrides={"a-unit": "b"})
    response = server.http.get(f"/overview/{name}")
    assert [arm["name"] for arm in response.json()["state"]["arms"]] == ["a", "b"]
    assert "a-payload" not in response.text
    assert "a-unit" not in response.text


def test_trials_without_rewards_raise_an_alarm_until_one_comes(server, name, send_traffic):
    server.create(name)
    send_traffic(name, {"a": 0, "b": 0}, NO_REWARDS_MIN_TRIALS)
    summary = get_summary(server, name)
    assert ([alarm["code"] for alarm in summary["alarms"]], summary["leader"]) == (
        ["no_rewards"],
        None,
    )

    send_traffic(name, {"a": 1, "b": 1}, 1)
    assert get_summary(server, name)["alarms"] == []


def test_a_broken_split_raises_an_alarm_until_the_experiment_is_concluded(server, name):
    plan = {"mde": 0.01, "baseline": 0.1}
    server.create(name, plan=plan)
    split = Split(server.get(name)["plan"]["salt"], {"a": 0.5, "b": 0.5})
    units = [unit for unit in map(str, range(600)) if split.assign_key(unit) == "a"]
    server.post_batch(f"{name}/choose", [{"unit_id": unit} for unit in units])
    assert [alarm["code"] for alarm in get_summary(server, name)["alarms"]] == ["sample_ratio"]

    server.post(f"{name}/conclude", arm="a")
    assert get_summary(server, name).items() >= {"alarms": [], "verdict": "invalid"}.items()


def test_a_breach_in_explore_stays_an_alarm_while_its_arm_is_served(server, name):
    latency = {"name": "latency", "kind": "mean", "role": "guardrail", "goal": "lower", "limit": 99}
    server.create(name, metrics=[{"name": "click"}, latency], on_harm="alert", uniform_share=1)
    decisions = server.post_batch(f"{name}/choose", [{"unit_id": index} for index in range(400)])
    latencies = [{"a": 50, "b": 900}[decision["arm"]] for decision in decisions]
    rewards = [
        {"unit_id": index, "metric": "latency", "event_id": 1, "value": value + index % 3}
        for index, value in enumerate(latencies)
    ]
    server.post_batch(f"{name}/reward", rewards)
    for arm, expected in (("b", ["harm"]), ("a", [])):
        server.post(f"{name}/conclude", arm=arm)
        assert [alarm["code"] for alarm in get_summary(server, name)["alarms"]] == expected


def test_an_unknown_round_is_not_found(server, name):
    server.create(name)
    assert server.http.get(f"/overview/{name}?round=2").status_code == 404


@pytest.mark.anyio
async def test_slow_reports_are_refreshed_in_rotation(redis_server):
    clock = count().__next__  # so one report uses up the budget
    async with Engine.open(redis_server.url, deadline_seconds=20) as engine:
        definition = {"arms": ["a", "b"], "plan": {"mde": 0.01, "baseline": 0.1}}
        states = [(await engine.create({"name": name, **definition}))[0] for name in ("one", "two")]
        unit_counts = []
        for unit in range(3):
            for state in states:
                await engine.choose(state.name, unit_id=unit)
            await refresh_summaries(engine, states, clock)
            unit_counts.append(
                [
                    summary and summary.unit_count
                    for summary in map(engine.get_report_summary, states)
                ]
            )
    assert unit_counts == [[1, None], [1, 2], [3, 2]]
