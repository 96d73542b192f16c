"""Counts and tables for tests of the log-linear model."""

from random import Random

import numpy as np

from bandit.policy import CohortCounts, ModelSettings, build_allocation_table


def build_counts(rates, trials=100_000, **columns):
    """Return the expected counts for `rates`, which maps a cell to its arms' rates.

    `trials` is one number, or a mapping like `rates`.
    """
    cells, values = np.array(list(rates)), np.array(list(rates.values()))
    trials = np.array(list(trials.values())) if isinstance(trials, dict) else trials
    trials = np.broadcast_to(trials, values.shape)
    cell, arm = np.nonzero(trials)
    successes = (values * trials)[cell, arm]
    return CohortCounts.from_columns(
        arm, trials[cell, arm], successes, segments=cells[cell], **columns
    )


def build_table(counts, arm_count, segment_sizes=(), previous=None, **overrides):
    settings = ModelSettings.from_arm_count(arm_count, segment_sizes=segment_sizes, **overrides)
    return build_allocation_table(counts, settings, np.random.default_rng(1), previous)


def draw_slates(table, cell, count, eligible=None):
    """Return `count` slates as an array shaped (count, positions, the four fields of a draw)."""
    return np.array(table.draw_arms([(cell, eligible)] * count, Random(2).random))


def compute_shares(table, cell, eligible=None):
    """Return the share of 2,000 draws that each arm gets at position 0."""
    arms = draw_slates(table, cell, 2_000, eligible)[:, 0, 0].astype(int)
    return np.bincount(arms, minlength=len(table.weights)) / len(arms)


def assert_exact_propensities(slates):
    """Check that, at each position, each arm's frequency in `slates` matches its propensity."""
    for arms, _, propensities, _ in slates.transpose(1, 2, 0):
        _, first, index, counts = np.unique(arms, True, True, True)
        stated = propensities[first]
        assert (propensities == stated[index]).all()
        assert abs(stated.sum() - 1) < 1e-9
        assert (np.abs(counts - len(arms) * stated) < 4.5 * np.sqrt(len(arms) * stated)).all()
