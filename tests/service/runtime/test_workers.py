import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx

from bandit.log import read_log
from tests.support.journey import PLAN, build_requests, build_rewards
from tests.support.server import EXPERIMENTS, Server, wait_until


def send_traffic(url, seed, progress):
    """Rewards explore decisions alone, a batch late, until it has seen enough of the test."""
    rng, received, pending_rewards, in_confirm = random.Random(seed), [], [], 0
    # A connection for each call spreads the calls over the workers.
    with httpx.Client(headers={"connection": "close"}, timeout=60, trust_env=False) as http:
        while in_confirm < 10 and len(received) < 100_000:
            requests = [{"unit_id": f"u{rng.randrange(5_000)}"} for _ in range(25)]
            decisions = http.post(f"{url}/choose-batch", json={"requests": requests}).json()[
                "results"
            ]
            http.post(f"{url}/reward-batch", json={"requests": pending_rewards}).raise_for_status()
            pending_rewards = build_rewards(d for d in decisions if d["phase"] == "explore")
            received += [
                unit | decision for unit, decision in zip(requests, decisions, strict=True)
            ]
            in_confirm += not pending_rewards
            progress.append(seed)
    return received


def test_a_freeze_under_load_is_clean_and_every_count_is_exact(tmp_path):
    flags = ("--workers", 4, "--deadline-ms", 20_000, "--log-flush-seconds", 0)
    with Server(tmp_path, *flags) as server, ThreadPoolExecutor(6) as pool:
        server.create("shop", list("abc"))
        url, progress = f"{server.url}{EXPERIMENTS}/shop", []
        callers = [pool.submit(send_traffic, url, seed, progress) for seed in range(6)]
        wait_until(lambda: len(progress) > 100, 60)
        at_freeze = server.post("shop/freeze", **PLAN)
        received = [decision for caller in callers for decision in caller.result()]
        state, report = server.get("shop"), server.get("shop/report")
        reasons = Counter(decision["reason"] for decision in received)
        for reason, number in reasons.items():
            assert sum(server.get_samples("pullarm_decisions_total", reason=reason)) == number
        assert server.post_batch("shop/choose", build_requests(1))[0]["phase"] == "confirm"
        wait_until(lambda: server.get_samples("pullarm_log_backlog_events") == [0])

    assert reasons.keys() == {"sampled", "sticky", "split"}
    for arms in (at_freeze["arms"], state["arms"]):
        assert sum(arm["trials"] for arm in arms) == reasons["sampled"]
    stored = {(d["phase"], d["unit_id"], d["arm"]) for d in received}
    assert (
        len(stored) == len({each[:2] for each in stored}) == reasons["sampled"] + reasons["split"]
    )
    assert sum(arm["successes"] for arm in state["arms"]) == reasons["sampled"]
    assert sum(report["units"].values()) == reasons["split"]
    assert {mean["mean"] for mean in report["means"]} == {0}
    logged = read_log(server.log_dir).filter(event="decision").collect().sort("sequence")
    phases = logged["phase"].to_list()[: len(stored)]
    assert phases == ["explore"] * reasons["sampled"] + ["confirm"] * reasons["split"]
