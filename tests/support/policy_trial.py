"""Explores a world with the product's model, then tests the frozen policy with its report."""

from dataclasses import dataclass

import numpy as np

from bandit.analysis import (
    Aggregates,
    CellMoments,
    Cells,
    Progress,
    Rules,
    build_report,
    compute_required_units,
)
from bandit.experiment import DAY, Metric
from bandit.segment import FIRST_LABEL_INDEX
from simulations import SegmentThompson
from simulations.history import History

BATCH_COUNT, PERIOD_COUNT = 4, 4
WEIGHTS = {"control": 0.5, "policy": 0.5}


@dataclass(frozen=True)
class PolicyTrial:
    true_gain: float
    is_shipped: bool
    is_covered: bool  # whether the report's interval holds `true_gain`


def run_policy_trial(world, horizon, mde, rng):
    """Explore `world` for `horizon` requests, and test the policy against arm 0 for `mde`.

    The policy is always tested and any gain is worth shipping, so only the statistics stop it.
    """
    arms = learn_policy(world, horizon, rng)
    rates = np.array([world.rates[0], world.rates[arms, np.arange(len(arms))]])
    baseline, policy_rate = rates @ world.cell_shares
    sizing = {"mde": mde, "significance": 0.05, "weights": WEIGHTS, "control": "control"}
    required_units = compute_required_units(
        kind="binary",
        ratio=False,
        baseline=baseline,
        variance=None,
        goal="higher",
        power=0.8,
        **sizing,
    )
    rules = Rules(
        metrics=(Metric(name="order", role="primary"),),
        practical_effect=0,
        required_units=required_units,
        policy_arms=("policy",),
        **sizing,
    )
    shares = np.tile(world.cell_shares, 2) / 2
    unit_count = int(1.1 * sum(required_units.values()) / PERIOD_COUNT)
    units = rng.multinomial(unit_count, shares, PERIOD_COUNT).reshape(PERIOD_COUNT, *rates.shape)
    ends = tuple(DAY * day for day in range(1, PERIOD_COUNT + 1))
    report = build_report(
        build_aggregates(world, units, rng.binomial(units, rates)),
        rules,
        Progress(ends[-1], ends, PERIOD_COUNT, True, 0.0, 0.0),
    )
    gain = policy_rate - baseline
    # A report with a sample ratio alarm has no interval, which counts as a miss.
    lower, upper = report.comparisons[0].ci if report.comparisons else (np.inf, np.inf)
    return PolicyTrial(gain, report.verdict == "ship", lower <= gain <= upper)


def learn_policy(world, horizon, rng):
    """Return the frozen policy's arm for each cell of `world` after `horizon` requests."""
    bandit, history = SegmentThompson(), History(len(world.cells), 0, None)
    history.add_arms(len(world.rates))
    for _ in range(BATCH_COUNT):
        cells = rng.choice(len(world.cells), horizon // BATCH_COUNT, p=world.cell_shares)
        trials = np.zeros(world.rates.shape, np.int64)
        np.add.at(trials, (bandit.select_arms(world, history, cells, rng)[:, 0], cells), 1)
        history.record(len(cells), 1.0 * trials, 1.0 * rng.binomial(trials, world.rates), rng)
    bandit.select_arms(world, history, cells[:1], rng)  # refits to the last batch
    return bandit.table.freeze_policy().rank_cells(world.cells + FIRST_LABEL_INDEX)[:, 0]


def build_aggregates(world, units, successes):
    """Sum `units` and `successes`, shaped (periods, variants, cells), by segment value."""
    parts = [(name, value) for name, values in world.segments.items() for value in values]
    masks = [
        offsets == offset
        for offsets, values in zip(world.cells.T, world.segments.values(), strict=True)
        for offset in range(len(values))
    ]
    membership = np.column_stack([np.ones(len(world.cells), np.int64), *masks])
    units, successes = units @ membership, successes @ membership
    period, variant, part = np.indices(units.shape).reshape(3, -1)
    means = successes / np.maximum(units, 1)
    moments = CellMoments(
        ("value",), means.reshape(-1, 1), (successes * (1 - means)).reshape(-1, 1, 1)
    )
    cells = Cells(variant, period, part, units.ravel())
    return Aggregates(tuple(WEIGHTS), tuple(parts), cells, {"order": moments})
