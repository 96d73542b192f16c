import numpy as np
import pytest

from simulations import Effect, SegmentWorld, World
from simulations.fixed_policies import Rule
from simulations.logged import read_server_log
from simulations.replay import replay
from tests.support.live_segment_world import compute_propensity_z_scores, run_segments_live
from tests.support.server import wait_until


@pytest.mark.parametrize(
    ("bias", "mode"),
    [([1], "anonymous"), ([1], "sticky"), ([1], "eligible"), ([1, 0.5], "anonymous")],
)
def test_the_server_learns_each_cell_and_its_log_replays(server, name, bias, mode):
    segments = {"device": {"mobile": 1, "desktop": 1}}
    effects = [Effect({"device": "desktop"}, {"1": 8})]
    world = SegmentWorld(World([0.1, 0.25, 0.5]), segments, effects, bias)
    run = run_segments_live(server, name, world, 3_000, 500, np.random.default_rng(0), mode)
    assert np.mean(run.arms[-500:, 0] == np.array([2, 0])[run.cells[-500:]]) > 0.9
    assert np.abs(compute_propensity_z_scores([run], 500)).max() < 7
    if mode != "anonymous":
        return

    directory = server.log_dir / name
    wait_until(lambda: any(directory.rglob("events-*")))
    wait_until(lambda: len(read_server_log(directory).arm) == run.arms.size)
    log = read_server_log(directory, segments=["device"])
    assert log.propensity == pytest.approx(run.propensities.ravel(), abs=1e-8)
    assert (log.attributes["device"].indices == run.cells.repeat(len(bias)) + 2).all()
    assert log.unit is None if len(bias) == 1 else (np.bincount(log.unit) == 2).all()
    rules = [Rule({"device": "desktop"}, "1"), Rule({}, "3")]
    result = replay(log, mapping=rules)
    policies = result.by["position"]["0"] if len(bias) > 1 else result.policies
    assert policies["mapping"].snips.value == pytest.approx(0.65, abs=0.15)
