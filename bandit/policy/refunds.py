"""Subtracts the refunds of folded trials, which are stored apart from the values they reduce."""

from dataclasses import replace
from typing import Any

import numpy as np

from bandit.policy.arrays import sum_by_index
from bandit.policy.counts import CohortCounts
from bandit.policy.segment_counts import index_distinct_rows


def subtract_refunds(counts: CohortCounts) -> CohortCounts:
    """Return the rows of `counts`, in order, with no negative `totals` or `squares`.

    A negative sum in cohort 0 is subtracted from that cohort's rows with the same keys, in
    proportion to their sums. In another cohort it is a rounding error, and becomes 0.
    """
    sums: dict[str, Any] = {
        name: np.maximum(getattr(counts, name), 0.0) for name in ("totals", "squares")
    }
    is_folded = counts.cohort == 0
    if (is_folded & ((counts.totals < 0) | (counts.squares < 0))).any():
        rows = counts.select_rows(is_folded)
        group, _ = index_distinct_rows(*rows.segments.T, rows.position, rows.rival, rows.arm)
        for name, column in sums.items():
            net = np.maximum(sum_by_index(group, getattr(rows, name), 0), 0)
            gross = sum_by_index(group, column[is_folded], 0)
            column[is_folded] *= np.divide(net, gross, out=net, where=gross > 0)[group]
    return replace(counts, **sums)
