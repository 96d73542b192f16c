"""The error rates of the holdout's report when it is read every week for a year.

    python -m benchmarks.holdout_rates [RUNS]

Units enrol over time, differ in activity, and convert at most once a week.
"""

import sys

import numpy as np

from bandit.analysis import Aggregates, CellMoments, Cells
from bandit.engine.reporting.holdout import compare_with_holdout
from bandit.experiment import Metric

WEEK_COUNT, UNIT_COUNT = 52, 4_000
METRICS = (Metric(name="conversion", kind="sum", role="primary"),)


def compare_totals(totals):
    """`totals` is shaped (group, unit)."""
    zeros, count = np.zeros(2, np.int64), totals.shape[1]
    moments = CellMoments(("value",), totals.mean(1)[:, None], count * totals.var(1)[:, None, None])
    cells = Cells(np.arange(2), zeros, zeros, zeros + count)
    aggregates = Aggregates(("holdout", "served"), (), cells, {"conversion": moments})
    return compare_with_holdout(aggregates, METRICS)[0]


def run_year(rng, lift):
    """Return whether any interval claimed a gain, and whether all covered the true one."""
    activity = rng.beta(0.5, 9.5, (2, UNIT_COUNT)) * [[1], [1 + lift]]
    enrolled_week = np.sort((WEEK_COUNT * rng.random(UNIT_COUNT) ** 2).astype(int))
    totals, claims_gain, is_covered = np.zeros((2, UNIT_COUNT)), False, True
    for week in range(WEEK_COUNT):
        count = np.searchsorted(enrolled_week, week, "right")
        totals[:, :count] += rng.random((2, count)) < activity[:, :count]
        low, high = compare_totals(totals[:, :count]).ci
        true_gain = 0.05 * lift * (week + 1 - enrolled_week[:count]).mean()
        claims_gain, is_covered = claims_gain or low > 0, is_covered and low <= true_gain <= high
    return claims_gain, is_covered


def main(run_count=500):
    rng = np.random.default_rng(0)
    for lift in (0, 0.2):
        claims_gain, is_covered = np.mean([run_year(rng, lift) for _ in range(run_count)], axis=0)
        print(f"lift {lift:.0%}: claims a gain {claims_gain:.1%}, always covers {is_covered:.1%}")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
