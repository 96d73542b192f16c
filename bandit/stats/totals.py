"""The delta method. Means, ratios, clusters and CUPED are all read from one matrix of sums.

A draw is what was randomised: a unit, or a cluster of them. Each draw has a vector of totals,
and a group of draws keeps the sum of their outer products. An average is a ratio of two totals.
Its error is, to first order, the sum over draws of `gradient @ vector`.
"""

from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bandit.stats.summary import Floats, Summaries, ignore_float_errors

Indices = NDArray[np.int64]

UNCLUSTERED = -1  # the cluster of a cell whose units were each randomised alone
POOLED = -2  # the cluster of a cell that carries the summed products of many clusters
_CANCELLED = 1e-12  # a sum this small beside its terms is rounding error


@dataclass(frozen=True)
class Average:
    mean: Floats
    gradient: Floats  # [..., column]
    n: Floats  # Kish's effective number of draws: fewer than there are, if their weights differ


@dataclass(frozen=True)
class Totals:
    """Groups of draws. The columns are `draws`, `units` and then the caller's."""

    products: Floats  # [..., column, column]
    columns: tuple[str, ...]
    centre: Floats  # taken from each unit's values, so that large, close values keep their variance

    @classmethod
    def from_cells(
        cls,
        columns: tuple[str, ...],
        units: Indices,
        mean: Floats,
        scatter: Floats,
        *,
        group: Indices,
        groups: int,
        cluster: Indices | None = None,
        cluster_products: Floats | None = None,
        step: Indices | None = None,
        steps: int = 1,
    ) -> Self:
        """Sum cells of units into [step, group], each step including those before it.

        A cell has the mean and the centred cross-products of its units' values. Cells that share a
        group and a cluster are one draw. An `UNCLUSTERED` cell's units are each a draw, and a
        `POOLED` cell's draws are already summed in `cluster_products`.
        """
        size = len(columns) + 2
        centre = np.zeros(size)
        if not any(name.startswith("events") for name in columns):
            centre[2:] = units @ mean / max(units.sum(), 1)
        vectors = np.concatenate([np.ones((len(units), 2)), mean], axis=1) - centre
        totals: Floats = vectors * units[:, None].astype(float)
        slot = group if step is None else step * groups + group

        alone = slice(None) if cluster is None else cluster == UNCLUSTERED
        products = totals[alone, :, None] * vectors[alone, None, :]
        products[:, 2:, 2:] += scatter[alone]
        summed = _sum_by_index(slot[alone], products, steps * groups)
        if cluster is not None and (joined := cluster >= 0).any():
            key = cluster[joined] * groups + group[joined]
            summed += sum_cluster_products(key, slot[joined], totals[joined], steps * groups)
        if cluster_products is not None:
            pooled, shift = cluster == POOLED, np.eye(size)
            shift[:, 1] -= centre
            centred = shift @ cluster_products[pooled] @ shift.T
            summed += _sum_by_index(slot[pooled], centred, steps * groups)
        summed = summed.reshape(steps, groups, size, size)
        return cls(summed.cumsum(axis=0), ("draws", "units", *columns), centre)

    def __getitem__(self, index: Any) -> Totals:
        """Index the leading axes."""
        return self.with_products(self.products[index])

    def with_products(self, products: Floats) -> Totals:
        return replace(self, products=products)

    @property
    def units(self) -> Floats:
        return self.products[..., 0, 1]

    def select_column(self, column: str, minus: str | None = None) -> Floats:
        """The weights that select a column, or the difference of two."""
        return np.array([(name == column) - (name == minus) for name in self.columns], dtype=float)

    @ignore_float_errors
    def compute_average(
        self, numerator: Floats, denominator: Floats, origin: float = 0.0
    ) -> Average:
        sums = self.products[..., 0, :]
        weight = sums @ denominator
        squares = self.products @ denominator @ denominator
        weight = np.where(np.abs(weight) > _CANCELLED * (np.abs(sums) @ denominator**2), weight, 0)
        ratio = np.where(weight != 0, sums @ numerator / weight, np.nan)
        gradient = (numerator - ratio[..., None] * denominator) / weight[..., None]
        mean = ratio + (origin + self.centre @ numerator)
        return Average(
            np.where(np.abs(mean) <= _CANCELLED * np.abs(ratio), 0, mean),
            gradient,
            np.where(weight != 0, np.round(weight**2 / squares, 9), 0),
        )

    def compute_covariance(self, first: Floats, second: Floats) -> Floats:
        """Of two averages with these gradients, before the correction for small samples."""
        covariance: Floats = (first[..., None, :] @ self.products @ second[..., None])[..., 0, 0]
        return covariance

    @ignore_float_errors
    def compute_variance(self, gradient: Floats) -> Floats:
        """As `covariance`, and exactly zero for constant data."""
        variance = self.compute_covariance(gradient, gradient)
        squares = np.diagonal(self.products, axis1=-2, axis2=-1)
        noise = _CANCELLED * squares + (1e-15 * self.centre) ** 2 * squares[..., 1:2]
        return np.where(variance <= (gradient**2 * noise).sum(axis=-1), 0, variance)

    @ignore_float_errors
    def summarize_average(self, average: Average) -> Summaries:
        """The sample of independent values whose mean would be as precise as this average."""
        n = average.n
        variance = self.compute_variance(average.gradient) * n**2 / (n - 1)
        return Summaries(n, average.mean, np.where(n > 1, variance, np.nan))


def _sum_by_index(slot: Indices, products: Floats, slots: int) -> Floats:
    width = products.shape[-1] ** 2
    indices = (slot[:, None] * width + np.arange(width)).ravel()
    return np.bincount(indices, products.ravel(), slots * width).astype(float, copy=False)


def sum_cluster_products(key: Indices, slot: Indices, totals: Floats, slots: int) -> Floats:
    """Return what each step adds to the products of its clusters' running totals."""
    order = np.lexsort((slot, key))
    key, slot = key[order], slot[order]
    starts = np.flatnonzero((np.diff(key, prepend=-1) != 0) | (np.diff(slot, prepend=-1) != 0))
    key, slot, added = key[starts], slot[starts], np.add.reduceat(totals[order], starts)
    first = np.diff(key, prepend=-1) != 0
    added[:, 0] = first
    earlier = added.cumsum(axis=0) - added
    earlier -= earlier[np.flatnonzero(first)[first.cumsum() - 1]]
    # (e + a)(e + a)' - ee' is the symmetric part of a(a + 2e)'.
    size = added.shape[1]
    pairs = product(added.T.copy(), (added + 2 * earlier).T.copy())  # contiguous columns
    sums = [np.bincount(slot, left * right, slots) for left, right in pairs]
    half: Floats = np.transpose(sums).reshape(slots, size, size)
    return ((half + half.transpose(0, 2, 1)) / 2).ravel()
