"""Builds allocation tables from rows of counts."""

import numpy as np

from bandit.policy import CohortCounts, ModelSettings, build_allocation_table


def build_table(rows, arm_count=2, *, previous=None, fit_prior=False, seed=0, **overrides):
    """`rows` are (cohort, arm, trials, successes[, rival[, age]]). The prior is Beta(1, 1)."""
    table = np.array([(*row, *(-1, 0)[len(row) - 4 :]) for row in rows], float).reshape(-1, 6)
    cohort, arm, trials, successes, rival, ages = table.T
    counts = CohortCounts.from_columns(
        arm, trials, successes, cohort=cohort, rival=rival, ages=ages
    )
    if not fit_prior:
        ones = np.ones(arm_count)
        overrides = {"prior_alpha": ones, "prior_beta": ones} | overrides
    settings = ModelSettings.from_arm_count(arm_count, **overrides)
    return build_allocation_table(counts, settings, np.random.default_rng(seed), previous)
