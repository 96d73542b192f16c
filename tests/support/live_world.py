"""Runs a simulator's world against a real server."""

import numpy as np


def run_live_world(server, name, world, horizon, batch_size, rng):
    """Return one run's true regret. Rewards are sent after the batch in which they arrive."""
    server.create(name, world.arms, anonymous=True)
    regret, undelivered = 0.0, []
    for start in range(0, horizon, batch_size):
        stop = start + batch_size
        rates = world.sets[0] * world.compute_level(start, stop, horizon)
        decisions = server.post_batch(f"{name}/choose", [{}] * batch_size)
        served = rates[[world.arms.index(decision["arm"]) for decision in decisions]]
        regret += (rates.max() - served).sum()
        for index in np.flatnonzero(rng.random(batch_size) < served):
            delay = rng.geometric(1 / (1 + world.delay)) - 1
            undelivered.append((start + index + delay, decisions[index]["decision_id"]))
        arrived = [{"decision_id": decision} for step, decision in undelivered if step < stop]
        undelivered = [reward for reward in undelivered if reward[0] >= stop]
        server.post_batch(f"{name}/reward", arrived)
        server.get(name)  # reading the state refreshes the allocation
    return regret
