import random
from itertools import count

import pytest


@pytest.fixture
def send_traffic(server):
    """Sends `unit_count` new units, each of which converts at its arm's rate in `rates`."""
    unit_ids, rng = count(), random.Random(0)

    def send_traffic(name, rates, unit_count, metric=None, **attributes):
        requests = [{"unit_id": next(unit_ids), **attributes} for _ in range(unit_count)]
        rewards = [
            {"decision_id": decision["decision_id"], "metric": metric}
            for decision in server.post_batch(f"{name}/choose", requests)
            if decision["recorded"] and rng.random() < rates[decision["arm"]]
        ]
        server.post_batch(f"{name}/reward", rewards)

    return send_traffic
