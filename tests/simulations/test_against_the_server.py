import numpy as np
import pytest

from simulations import Thompson, World, seasonal_decline, simulate
from simulations.logged import read_server_log
from simulations.replay import replay
from tests.support.live_world import run_live_world
from tests.support.server import wait_until


def test_the_simulator_and_the_server_agree_on_regret(server, name):
    world = World([0.2, 0.3, 0.4], delay=300, drift=seasonal_decline)
    rng, runs = np.random.default_rng(0), 30
    live = [run_live_world(server, f"{name}-{run}", world, 1500, 100, rng) for run in range(runs)]
    result = simulate(world, {"it": Thompson()}, horizon=1500, runs=2000, batch_size=100, workers=1)
    expected = result.policies["it"]
    # The server's draws are not seeded, so the margin is wide: 5 standard errors of its mean.
    margin = 5 * expected.regret_se * (2000 / runs) ** 0.5
    assert np.mean(live) == pytest.approx(expected.regret_mean, abs=margin)


def test_replay_recovers_known_values_from_the_servers_log(server, name):
    rates, rng, count = {"a": 0.2, "b": 0.3, "c": 0.5}, np.random.default_rng(0), 12_000
    server.create(name, list(rates), uniform_share=0.4)
    successes = 0
    for start in range(0, count, 1000):
        requests = [
            {"unit_id": unit} | ({"eligible": ["a", "b"]} if unit % 2 else {})
            for unit in range(start, start + 1000)
        ]
        decisions = server.post_batch(f"{name}/choose", requests)
        rewarded = [
            {"unit_id": request["unit_id"]}
            for request, decision in zip(requests, decisions, strict=True)
            if rng.random() < rates[decision["arm"]]
        ]
        server.post_batch(f"{name}/reward", rewarded + rewarded[:10])
        server.get(name)
        successes += len(rewarded)

    directory = server.log_dir / name
    wait_until(lambda: any(directory.rglob("events-*")))
    wait_until(lambda: read_server_log(directory).reward.sum() == successes)
    policies = replay(read_server_log(directory), confidence=1 - 1e-6).policies
    assert policies["logged"].ips.value == pytest.approx(successes / count)
    assert policies["always c"].decisions == count / 2
    truths = {f"always {arm}": rate for arm, rate in rates.items()}
    for policy, truth in (truths | {"uniform": (0.25 + 1 / 3) / 2}).items():
        result = policies[policy]
        assert result.mean_weight == pytest.approx(1, abs=0.12)
        for estimate in result.ips, result.snips, result.rejection:
            assert estimate.ci[0] < truth < estimate.ci[1] < truth + 0.2
