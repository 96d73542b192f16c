"""Finds a pair of segments whose combination changes how the arms rank."""

from itertools import combinations

import numpy as np

from bandit import limits
from bandit.features import FeatureLayout, Term
from bandit.policy.arrays import sum_by_index
from bandit.policy.segment_counts import SegmentCounts
from bandit.policy.segment_fit import SegmentFit

_MAX_PAIR_TERMS = 3
_MIN_Z_SCORE = 3.0


def list_candidate_pairs(layout: FeatureLayout, arm_count: int) -> list[Term]:
    """Return the pairs that `layout` can gain while a model of `arm_count` arms stays in bounds."""
    if sum(len(term) == 2 for term in layout.terms) >= _MAX_PAIR_TERMS:
        return []
    return [
        pair
        for pair in combinations(range(len(layout.segment_sizes)), 2)
        if pair not in layout.terms
        and layout.append_term(pair).feature_count - 1 <= limits.compute_max_indices(arm_count)
    ]


def select_pair(candidates: list[Term], counts: SegmentCounts, fit: SegmentFit) -> Term | None:
    """Return the one of `candidates` that best explains the residuals of `fit`, if any does."""
    z_scores = {pair: _compute_z_score(pair, counts, fit) for pair in candidates}
    significant = [pair for pair in candidates if z_scores[pair] > _MIN_Z_SCORE]
    return max(significant, key=z_scores.__getitem__, default=None)


def _compute_z_score(pair: Term, counts: SegmentCounts, fit: SegmentFit) -> float:
    """Return the score test of a variance component for each (value pair, arm).

    Given a value pair's total, its successes by arm are multinomial under the fitted model.
    """
    layout = FeatureLayout(fit.coefficients.layout.segment_sizes, (pair,))
    arm_count = len(fit.coefficients.effects)
    keys = layout.encode_cells(counts.cells)[counts.cell, 0] * arm_count + counts.arm
    size = (layout.feature_count + 1) * arm_count
    observed, expected = (
        sum_by_index(keys, values, size).reshape(-1, arm_count)[:-1]
        for values in (counts.successes, fit.expected_successes)
    )
    shares = expected / (expected.sum(1, keepdims=True) + 1e-300)
    expected = shares * observed.sum(1, keepdims=True)
    null_mean = (expected * (1 - shares)).sum()
    trace = (expected**2 * (1 - 2 * shares)).sum() + ((expected * shares).sum(1) ** 2).sum()
    statistic = ((observed - expected) ** 2).sum()
    return float((statistic - null_mean) / np.sqrt(2 * abs(trace) + null_mean + 1))
