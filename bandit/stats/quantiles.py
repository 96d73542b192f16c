"""Quantiles from mergeable histograms, with a variance that is clustered by unit.

Buckets are logarithmic and 1% wide. The interval of the share of events above a quantile is
mapped back through the distribution function (Woodruff 1952), which needs no density estimate.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from bandit.stats.summary import Floats, ignore_float_errors
from bandit.stats.totals import Indices

BUCKET_RATIO = 1.01
MIN_MAGNITUDE = 1e-9  # values nearer to zero share bucket 0
_SPAN_ERRORS = 3.0  # standard errors each way; about an always-valid test's critical value


def get_buckets(values: ArrayLike) -> Indices:
    """Return the bucket of each of `values`. Buckets are signed and keep the values' order."""
    values = np.asarray(values, float)
    magnitudes = np.maximum(np.abs(values), MIN_MAGNITUDE) / MIN_MAGNITUDE
    return np.asarray(np.sign(values) * np.ceil(np.log(magnitudes) / np.log(BUCKET_RATIO)), int)


@dataclass(frozen=True)
class Histogram:
    """Sums over units, with a row for each arm, period and bucket. Rows with equal keys add up.

    For one unit, c is its event count in the bucket, a in higher buckets and n in all.
    """

    arm: Indices
    period: Indices
    bucket: Indices
    events: Floats  # the sum of c
    weighted: Floats  # the sum of c * n
    pairs: Floats  # the sum of c * (c + 2 * a)

    @classmethod
    def from_units(
        cls, unit: ArrayLike, arm: ArrayLike, period: ArrayLike, bucket: ArrayLike, count: ArrayLike
    ) -> Self:
        """Sum rows that each give `count` events of `unit` in `bucket`, in any order.

        `unit` is an integer code, and all of a unit's rows must be in the same call.
        """
        unit, arm, period, bucket, count = np.broadcast_arrays(unit, arm, period, bucket, count)
        order = np.lexsort((bucket, unit))
        counts = count[order].astype(float)
        owner = np.unique_inverse(unit[order]).inverse_indices
        totals = np.bincount(owner, counts)
        above = totals.cumsum()[owner] - counts.cumsum()
        keys = np.stack([arm, period, bucket])[:, order].astype(np.int64)
        offsets = keys - keys.min(axis=1, keepdims=True, initial=0)
        flat = np.ravel_multi_index(offsets, offsets.max(axis=1, initial=0) + 1)
        _, first, row, _ = np.unique_all(flat)
        sums = counts, counts * totals[owner], counts * (counts + 2 * above)
        return cls(*keys[:, first], *(np.bincount(row, each).astype(float) for each in sums))


@ignore_float_errors
def estimate_quantiles(
    histogram: Histogram, share: float, looks: Indices, arm_count: int
) -> tuple[Floats, Floats]:
    """Return the quantile below which `share` of the events lie, and its variance.

    Both are [look, arm], where each of `looks` is a number of periods. The variance is NaN until
    enough events lie beyond the quantile.
    """
    buckets, column = np.unique_inverse(np.append(histogram.bucket, 0))
    shape = (len(looks) + 1, arm_count, len(buckets))
    look = np.searchsorted(looks, histogram.period, "right")
    slot = np.ravel_multi_index((look, histogram.arm, column[:-1]), shape)
    events, weighted, pairs = (
        np.bincount(slot, sums, np.prod(shape)).reshape(shape)[:-1].cumsum(axis=0)
        for sums in (histogram.events, histogram.weighted, histogram.pairs)
    )
    total, unit_squares = events.sum(-1, keepdims=True), weighted.sum(-1, keepdims=True)
    cumulative = events.cumsum(-1)

    def sum_above(sums: Floats) -> Floats:
        return np.asarray(sums.sum(-1, keepdims=True) - sums.cumsum(-1))

    def find_quantile(level: Floats | float) -> Floats:
        index = (cumulative >= level * total).argmax(-1, keepdims=True)
        within = np.take_along_axis((cumulative - level * total) / events, index, -1)
        position = buckets[index] + 0.5 - within
        magnitude = MIN_MAGNITUDE * BUCKET_RATIO ** (np.abs(position) - 0.5)
        return np.where((level > 0) & (level < 1), np.sign(buckets[index]) * magnitude, np.nan)

    # The design effect is measured at the bucket edge nearest to the quantile. Where no edge
    # divides the events, each unit's events are taken to be perfectly correlated.
    tail = sum_above(events) / total
    divides = (tail > 0) & (tail < 1)
    scatter = sum_above(pairs) - 2 * tail * sum_above(weighted) + tail**2 * unit_squares
    design_effects = np.where(divides, scatter / (tail * (1 - tail)), unit_squares) / total
    edge = np.where(divides, np.abs(1 - share - tail), np.inf).argmin(-1, keepdims=True)
    design_effect = np.maximum(np.take_along_axis(design_effects, edge, -1), 1)
    span = _SPAN_ERRORS * np.sqrt(design_effect * share * (1 - share) / total)
    quantile = find_quantile(share)
    width = find_quantile(share + span) - find_quantile(share - span)
    return quantile[..., 0], (width[..., 0] / (2 * _SPAN_ERRORS)) ** 2
