"""Corrections for testing many hypotheses."""

from collections.abc import Iterable
from typing import Literal, get_args

import numpy as np

from bandit.errors import InvalidInput
from bandit.stats.summary import Floats, to_finite

Correction = Literal["holm", "bonferroni", "benjamini-hochberg", "none"]


def adjust(p_values: Iterable[float | None], correction: Correction = "holm") -> list[float | None]:
    """Adjusted p-values, as R's `p.adjust`. None stays None and does not count as a test.

    Holm and Bonferroni bound the chance of any false positive. Benjamini-Hochberg bounds their
    expected share of the positives, if the tests are independent or positively dependent.
    """
    values = np.array(list(p_values), dtype=float)
    if ((values < 0) | (values > 1)).any():
        raise InvalidInput("p-values must lie between 0 and 1", field="p_values")
    return [to_finite(value) for value in adjust_rows(values[None], correction)[0]]


def adjust_rows(p_values: Floats, correction: Correction) -> Floats:
    """Each entry of the first axis is one family. NaN is no test."""
    if correction not in get_args(Correction):
        known = ", ".join(get_args(Correction))
        raise InvalidInput(f"correction must be one of {known}", field="correction")
    if correction == "none" or p_values.size <= len(p_values):
        return p_values
    families = p_values.reshape(len(p_values), -1)
    rows, order = np.arange(len(families))[:, None], families.argsort(axis=1)
    ranked = families[rows, order]
    tests, rank = (~np.isnan(ranked)).sum(axis=1, keepdims=True), np.arange(ranked.shape[1])
    if correction == "holm":
        ranked = np.maximum.accumulate(ranked * (tests - rank), axis=1)
    elif correction == "bonferroni":
        ranked = ranked * tests
    else:
        ranked = np.fmin.accumulate((ranked * tests / (rank + 1))[:, ::-1], axis=1)[:, ::-1]
    adjusted = np.empty_like(families)
    adjusted[rows, order] = np.minimum(ranked, 1)
    return adjusted.reshape(p_values.shape)
