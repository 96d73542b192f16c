import os
import signal
import subprocess

from tests.support.processes import list_workers
from tests.support.server import EXPERIMENTS, Server, wait_until


def test_totals_are_exact_with_two_workers(tmp_path):
    with Server(tmp_path, "--workers", 2, "--deadline-ms", 20_000) as server:
        server.http.headers["connection"] = "close"  # so that none stays with a stopped worker
        server.create("home", ['say "hi" \\ é', "b"])
        units, rewarded = 50, 25
        for index, pid in enumerate(list_workers(server)):
            os.kill(pid, signal.SIGSTOP)  # so that the other worker accepts every connection
            for unit in range(index, units, 2):
                server.post("home/choose", unit_id=unit)
                server.post("home/reward", unit_id=unit // 2)
            os.kill(pid, signal.SIGCONT)
        timed = "pullarm_request_duration_seconds_count"
        wait_until(lambda: server.get_samples(timed, route="reward") == [units])
        assert sum(server.get_samples("pullarm_decisions_total", reason="sampled")) == units
        assert sum(server.get_samples("pullarm_arm_trials")) == units
        assert server.get_samples("pullarm_rewards_total", status="recorded") == [rewarded]
        assert server.get_samples("pullarm_reward_delay_seconds_count") == [rewarded]

        os.kill(list_workers(server)[0], signal.SIGKILL)
        assert sum(server.get_samples("pullarm_decisions_total", reason="sampled")) == units


def test_the_series_of_a_deleted_experiment_disappear(server, name):
    server.create(name)
    server.post(f"{name}/choose", unit_id="u")
    server.post(f"{name}/reward", unit_id="u")
    assert server.get_samples("pullarm_decisions_total", experiment=name) == [1]
    server.post(f"{name}/conclude", arm="a")
    server.http.delete(f"{EXPERIMENTS}/{name}").raise_for_status()
    wait_until(lambda: f'"{name}"' not in server.http.get("/metrics").text)


def test_promtool_accepts_the_exposition(server, name):
    server.create(name, plan={"mde": 0.1, "baseline": 0.5})
    server.post(f"{name}/choose", unit_id="u")
    server.post(f"{name}/reward", unit_id="u")
    text = server.http.get("/metrics").text
    result = subprocess.run(
        ["promtool", "check", "metrics"], input=text, capture_output=True, text=True
    )
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


def test_no_label_takes_its_value_from_an_unchecked_request(server, name):
    server.create(name)
    for path, body in (
        ("made-up/choose", {"unit_id": "u"}),
        (f"{name}/made-up", {}),
        (f"{name}/reward", {"unit_id": "u", "metric": "made-up"}),
        (f"{name}/choose", {"unit_id": "made-up", "eligible": ["made-up"]}),
    ):
        assert server.http.post(f"{EXPERIMENTS}/{path}", json=body).status_code < 500
    assert "made-up" not in server.http.get("/metrics").text
