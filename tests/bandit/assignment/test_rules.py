from datetime import UTC, datetime

import pytest

from bandit.assignment.rules import build_rules
from bandit.assignment.split import hash_surface_key
from bandit.assignment.variants import Variants
from bandit.experiment import Experiment
from bandit.record import Round


@pytest.mark.parametrize("traffic_by_cluster", [True, False])
def test_a_round_stored_by_format_1_keeps_hashing_the_unit(traffic_by_cluster):
    round_ = Round(
        number=1,
        experiment=Experiment(name="shop", arms=["a", "b"], traffic=(0, 0.5)),
        started_at=datetime(2026, 1, 1, tzinfo=UTC),
        traffic_by_cluster=traffic_by_cluster,
    )
    (apply_range,) = build_rules(None, round_, Variants(round_))
    for number in range(100):
        unit_id, cluster_id = f"u{number}", f"c{number % 10}"
        point = hash_surface_key("shop", cluster_id if traffic_by_cluster else unit_id)
        assert (apply_range(unit_id, cluster_id) is None) == (point < 0.5)
