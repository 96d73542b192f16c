"""One experiment served from the server's allocation table, for what the simulator lacks."""

import numpy as np

from bandit.policy import CohortCounts, build_allocation_table


def run_experiment(settings, serve_batch, batch_count, rng):
    """Return the last table and the counts after `batch_count` batches, each a cohort.

    `serve_batch(table, cohort)` returns the batch's `CohortCounts`.
    """
    counts = CohortCounts.from_columns([], [], [])
    table = build_allocation_table(counts, settings, rng)
    for cohort in range(batch_count):
        counts = counts.concatenate_rows(serve_batch(table, cohort))
        table = build_allocation_table(counts, settings, rng, table)
    return table, counts


def run_unrestricted(settings, rates, horizon, batch_count, rng):
    """Return the last table and each arm's trials after `horizon` steps on arms with `rates`."""

    def serve_batch(table, cohort):
        trials = rng.multinomial(horizon // batch_count, table.weights)
        successes = rng.binomial(trials, rates)
        return CohortCounts.from_columns(np.arange(len(rates)), trials, successes, cohort=cohort)

    table, counts = run_experiment(settings, serve_batch, batch_count, rng)
    return table, np.bincount(counts.arm, counts.trials)
