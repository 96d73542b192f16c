"""Pause, rollback, rounds, overrides and the registry, over HTTP."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.server import EXPERIMENTS, wait_until

PLAN = {"winner": "b", "mde": 0.01, "baseline": 0.1}
EXPLORE_ONLY = [
    ("POST", "/arms", {"name": "c"}),
    ("PATCH", "/arms/b", {"active": False}),
    ("POST", "/freeze", PLAN | {"mde": 0.02}),
]
CONCLUDED_ONLY = [("POST", "/next-round", {"arms": ["c"]}), ("DELETE", "", None)]
RUNNING_ONLY = [("POST", "/pause", None), ("POST", "/resume", None)]


def send_request(server, method, path, body=None):
    return server.http.request(method, f"{EXPERIMENTS}/{path}", json=body)


def choose_arms(server, name, count=100):
    return server.post_batch(f"{name}/choose", [{"unit_id": unit} for unit in range(count)])


def summarize_decisions(decisions):
    return {(each["arm"], each["reason"], each["recorded"]) for each in decisions}


def sum_arm_column(server, name, column):
    return sum(arm[column] for arm in server.get(name)["arms"])


@pytest.mark.parametrize(
    ("phase", "wrong", "offered"),
    [
        ("explore", CONCLUDED_ONLY, "freeze"),
        ("confirm", EXPLORE_ONLY + CONCLUDED_ONLY, "conclude"),
        ("concluded", EXPLORE_ONLY + RUNNING_ONLY, "next-round"),
    ],
)
def test_a_wrong_step_changes_nothing_and_says_what_is_allowed(server, name, phase, wrong, offered):
    server.create(name, plan=PLAN if phase == "confirm" else None)
    if phase == "concluded":
        server.post(f"{name}/conclude", arm="a")
    history = server.get(name)["history"]
    for method, path, body in wrong:
        response = send_request(server, method, name + path, body)
        assert (response.status_code, response.json()["code"]) == (409, "wrong_phase")
        assert offered in response.json()["detail"].partition("allowed")[2]
    assert server.get(name)["history"] == history


def test_a_creation_can_be_retried_with_its_keys_in_any_order(server, name):
    def post_definition(**payload):
        arms = ["a", {"name": "b", "payload": payload}]
        return server.http.post(EXPERIMENTS, json={"name": name, "arms": arms}).status_code

    assert post_definition(model=1, depth=2) == 201
    server.post(f"{name}/pause")
    assert [
        post_definition(model=1, depth=2),
        post_definition(depth=2, model=1),
        post_definition(model=2),
    ] == [200, 200, 409]


def test_a_pause_gives_everyone_control_and_moves_nobody(server, name):
    server.create(name)
    before = choose_arms(server, name)
    server.post(f"{name}/pause")
    assert summarize_decisions(choose_arms(server, name, 200)) == {("a", "paused", False)}
    assert server.post(f"{name}/reward", unit_id=0) == {"status": "recorded"}
    server.post(f"{name}/resume")
    assert choose_arms(server, name) == [each | {"reason": "sticky"} for each in before]
    assert sum_arm_column(server, name, "trials") == 100


def test_a_pause_stops_the_plans_clock(server, name):
    def get_elapsed_seconds():
        return server.get(name)["progress"]["elapsed_seconds"]

    server.create(name, plan=PLAN)
    server.post(f"{name}/pause")
    stopped = get_elapsed_seconds()
    time.sleep(0.3)
    assert get_elapsed_seconds() == stopped
    resumed = time.monotonic()
    server.post(f"{name}/resume")
    time.sleep(0.05)
    assert stopped < get_elapsed_seconds() <= stopped + time.monotonic() - resumed + 0.005


def test_a_rollback_serves_the_other_arm_and_keeps_the_report(server, name):
    server.create(name, plan=PLAN)
    choose_arms(server, name)
    server.post(f"{name}/conclude", arm="b")
    report = server.get(f"{name}/report")
    assert summarize_decisions(choose_arms(server, name)) == {("b", "concluded", False)}
    last = server.post(f"{name}/conclude", arm="a", note="b times out")["history"][-1]
    assert (last["detail"]["rolled_back"], last["detail"]["note"]) == ("b", "b times out")
    assert summarize_decisions(choose_arms(server, name)) == {("a", "concluded", False)}
    assert server.get(f"{name}/report") == report


def test_the_next_round_starts_afresh_and_the_last_keeps_its_results(server, name):
    server.create(name, ["a", {"name": "b", "payload": {"model": 2}}], plan=PLAN)
    old = choose_arms(server, name)
    between = (datetime.now(UTC) - timedelta(seconds=6)).isoformat()
    server.post(f"{name}/conclude", arm="b")
    report = server.get(f"{name}/report")

    state = server.post(f"{name}/next-round", arms=["c"])
    assert (state["round"], state["phase"], state["control"]) == (2, "explore", "b")
    assert [arm["payload"] for arm in state["arms"]] == [{"model": 2}, None]
    assert summarize_decisions(choose_arms(server, name)) == {
        ("b", "sampled", True),
        ("c", "sampled", True),
    }

    late = [{"decision_id": each["decision_id"]} for each in old]
    late += [{"unit_id": unit, "occurred_at": between} for unit in range(100)]
    assert {each["status"] for each in server.post_batch(f"{name}/reward", late)} <= {
        "expired",
        "ignored",
    }
    assert sum_arm_column(server, name, "successes") == 0
    assert server.get(f"{name}/report", round=1) == report
    assert send_request(server, "GET", f"{name}/report?round=3").status_code == 404
    wait_until(lambda: list(server.log_dir.glob(f"{name}/**/*units*.parquet")))
    assert len(send_request(server, "GET", f"{name}/export?round=1").text.splitlines()) == 101


def test_a_late_reward_stays_out_of_the_next_rounds_log(server, name):
    server.create(name, sticky=False, metrics=[{"name": "click"}, {"name": "order"}])
    choose_arms(server, name, 1)
    server.post(f"{name}/conclude", arm="b")
    server.post(f"{name}/next-round", arms=["c"])
    earlier = (datetime.now(UTC) - timedelta(minutes=10)).isoformat()
    receipt = server.post(f"{name}/reward", unit_id=0, metric="order", occurred_at=earlier)
    assert receipt["status"] in ("expired", "ignored")


def test_an_arms_name_keeps_its_meaning_in_every_round(server, name):
    def start_next_round(arm, payload):
        body = {"arms": [{"name": arm, "payload": payload}]}
        return send_request(server, "POST", f"{name}/next-round", body).status_code

    server.create(name, ["a", {"name": "b", "payload": 1}])
    server.post(f"{name}/conclude", arm="a")
    assert start_next_round("b", 2) == 409
    assert [start_next_round("c", 1), start_next_round("c", 1), start_next_round("c", 2)] == [
        200,
        200,
        409,
    ]
    assert (
        send_request(server, "POST", f"{name}/arms", {"name": "b", "payload": 2}).status_code == 409
    )


@pytest.mark.parametrize("plan", [None, PLAN], ids=["explore", "confirm"])
def test_forcing_an_arm_records_nothing(server, name, plan):
    server.create(name, overrides={"7": "b"}, plan=plan)
    assert summarize_decisions([server.post(f"{name}/choose", unit_id=7)]) == {
        ("b", "forced", False)
    }
    assert server.post(f"{name}/reward", unit_id=7) == {"status": "ignored"}
    assert send_request(server, "GET", f"{name}/assignment?unit_id=7").status_code == 404
    assert send_request(server, "PATCH", name, {"overrides": {"7": "typo"}}).status_code == 422
    assert send_request(server, "PATCH", name, {"overrides": {}}).status_code == 200
    assert server.post(f"{name}/choose", unit_id=7)["reason"] in ("sampled", "split")


def search_names(server, search_text, **query):
    page = server.http.get(EXPERIMENTS, params={"search": search_text, **query}).json()
    return [state["name"] for state in page["experiments"]], page["next"]


def test_the_registry_finds_words_from_any_round(server, name):
    server.create(name, ["a", "zebrafish"], hypothesis="Größere Bilder (50%) sell")
    server.post(f"{name}/conclude", arm="a", note="Okapi was slower")
    server.post(f"{name}/next-round", arms=["c"])
    send_request(server, "PATCH", name, {"hypothesis": "Narwhals sell"})
    for query in ("GRÖSSERE bilder", "(50%)", "okapi zebrafish", "narwhal"):
        assert search_names(server, query) == ([name], None)
    for query in ("okapi walrus", "okap.", "zebra*"):
        assert search_names(server, query) == ([], None)
    assert search_names(server, "okapi", phase="concluded") == ([], None)


def test_a_search_is_paged(server, name):
    names = [f"{name}-{number}" for number in range(3)]
    for each in names:
        server.create(each, decision="Keep the quokka or not")
    assert search_names(server, "quokka", limit=2) == (names[:2], names[1])
    assert search_names(server, "quokka", limit=2, after=names[1]) == (names[2:], None)


def test_the_history_keeps_a_hypothesis_that_was_rewritten(server, name):
    server.create(name, hypothesis="Orders rise")
    state = send_request(server, "PATCH", name, {"hypothesis": "Clicks rise"}).json()
    assert "Orders rise" in str(state["history"])
