"""Runs a world with segments or slates against a real server."""

from dataclasses import dataclass

import numpy as np

MODES = {
    "anonymous": {"anonymous": True},
    "sticky": {"sticky": True},
    "per request": {"sticky": False},
    "eligible": {"sticky": False},
}


@dataclass(frozen=True)
class LiveRun:
    """Arrays with a row for each request and, except `cells`, a column for each position."""

    cells: np.ndarray
    arms: np.ndarray
    propensities: np.ndarray
    regret: float


def run_segments_live(server, name, world, horizon, batch_size, rng, mode="anonymous"):
    """Serve `horizon` requests, and send each batch's rewards before the next batch.

    `mode` is a key of `MODES`. In `eligible`, there is one more arm, which no request allows.
    """
    segments = {segment: list(values) for segment, values in world.segments.items()}
    definition = {"segments": segments, "personalize_by": list(segments)}
    fields = {"eligible": world.world.arms} if mode == "eligible" else {}
    arms = [*world.world.arms, *["excluded"] * bool(fields)]
    server.create(name, arms, slate_size=world.slate_size, **definition, **MODES[mode])
    units = ({} if mode == "anonymous" else {"unit_id": index} for index in range(horizon))
    requests = [
        {
            "segments": {
                key: segments[key][offset] for key, offset in zip(segments, cell, strict=True)
            }
        }
        for cell in world.cells.tolist()
    ]
    cells = rng.choice(len(requests), horizon, p=world.cell_shares)
    items = []
    for batch in cells.reshape(-1, batch_size):
        decisions = server.post_batch(
            f"{name}/choose", [requests[cell] | fields | next(units) for cell in batch]
        )
        rewards = []
        for cell, decision in zip(batch, decisions, strict=True):
            for item, bias in zip(
                decision.get("slate") or [decision], world.position_bias, strict=True
            ):
                arm = world.world.arms.index(item["arm"])
                rate = bias * world.rates[arm, cell]
                items.append((arm, item["propensity"], rate))
                if rng.random() < rate:
                    rewards.append({"decision_id": item["decision_id"]})
        server.post_batch(f"{name}/reward", rewards)
        server.get(name)  # reading the state refreshes the allocation
    arms, propensities, rates = np.array(items).T.reshape(3, horizon, -1)
    best_rewards = np.sort(world.rates.T)[:, ::-1][:, : world.slate_size] @ world.position_bias
    return LiveRun(cells, arms.astype(int), propensities, best_rewards[cells].sum() - rates.sum())


def compute_propensity_z_scores(runs, batch_size):
    """Return a z score of observed against stated frequency for each (cell, position, arm).

    Within a batch every served arm reveals its propensity. Arms that expect under 10 requests in
    a batch are left out, since they may have been served to nobody.
    """
    excess, variance = {}, {}
    for run in runs:
        batch = np.arange(len(run.cells)) // batch_size
        for position, arms in enumerate(run.arms.T):
            keys = np.stack([batch, run.cells, arms], axis=1)
            distinct, rows, counts = np.unique(keys, True, return_counts=True, axis=0)
            for (index, cell, arm), row, count in zip(distinct, rows, counts, strict=True):
                request_count = np.count_nonzero((batch == index) & (run.cells == cell))
                propensity = run.propensities[row, position]
                if (expected := request_count * propensity) >= 10:
                    key = (cell, position, arm)
                    excess[key] = excess.get(key, 0) + count - expected
                    variance[key] = variance.get(key, 0) + expected * (1 - propensity)
    return np.array([excess[key] / np.sqrt(variance[key]) for key in excess])
