"""The means and scatter matrices of groups of units, and how groups with equal keys merge."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bandit.stats.summary import Floats

Codes = NDArray[np.integer[Any]]

_ODD_MIXER = np.uint64(0x9E3779B97F4A7C15)
_MIN_ROWS_PER_CELL = 1_000  # from here a loop over cells is faster than scattered sums
_MAX_COMPARED_CELLS = 5  # up to here one comparison per cell is faster than a radix sort


@dataclass(frozen=True)
class Groups:
    """Groups of units along the last axis. Single units have no `units` and no `scatter`."""

    keys: Sequence[Codes]
    units: Codes | None
    mean: Sequence[Sequence[Floats] | Floats]  # [metric][column]
    scatter: Sequence[Floats] | None  # [metric][column, column]


def drain_groups(pieces: list[Groups]) -> Groups:
    """Concatenate `pieces`, and clear that list."""

    def join_field(field: str) -> Any:
        arrays = [getattr(piece, field) for piece in pieces]
        if arrays[0] is None:
            return None
        if field == "units":
            return np.concatenate(arrays)
        return [np.concatenate(each, axis=-1) for each in zip(*arrays, strict=True)]

    whole = Groups(*map(join_field, vars(pieces[0]))) if len(pieces) > 1 else pieces[0]
    pieces.clear()
    return whole


def merge_groups(groups: Groups, with_scatter: bool) -> Groups:
    """Merge the `groups` whose keys are equal. Their scatter is needed only `with_scatter`.

    Values are measured from one of their group, so that constant data has a scatter of
    exactly zero and large values that lie close together keep their variance.
    """
    combined, span = _combine_keys(groups.keys)
    if groups.units is None and span * _MIN_ROWS_PER_CELL <= len(combined):
        return _merge_units_by_cell(groups, _find_members(combined, span))
    cell, representatives = _encode_keys(combined, span)

    def sum_by_cell(values: Any) -> Floats:
        totals = np.zeros(len(representatives))
        np.add.at(totals, cell, values)
        return totals

    weights = None if groups.units is None else groups.units.astype(float)
    units = sum_by_cell(1.0 if weights is None else weights)
    means, scatters = [], []
    for index, columns in enumerate(groups.mean):
        mean = np.array([column[representatives] for column in columns], float)
        scatter = np.zeros((len(columns), len(columns), len(representatives)))
        varying = []
        for position, column in enumerate(columns):
            if (column != column[:1]).any():
                offset = column - mean[position].take(cell)
                weighted = offset if weights is None else offset * weights
                total = sum_by_cell(weighted)
                mean[position] += total / units
                if with_scatter:
                    varying.append((position, offset, weighted, total))
        for (i, offset, _, total), (j, _, weighted, other) in combinations_with_replacement(
            varying, 2
        ):
            scatter[i, j] = scatter[j, i] = sum_by_cell(offset * weighted) - total * other / units
        if with_scatter and groups.scatter is not None:
            scatter += [[sum_by_cell(within) for within in row] for row in groups.scatter[index]]
        means.append(mean)
        scatters.append(scatter)
    keys = [key[representatives].astype(np.int64) for key in groups.keys]
    return Groups(keys, units.astype(np.int64), means, scatters)


def _merge_units_by_cell(units: Groups, members: list[Codes]) -> Groups:
    """`merge_groups` for single units in few cells. `members` has the row indices of each cell."""
    representatives = np.array([rows[0] for rows in members])
    means, scatters = [], []
    for columns in units.mean:
        mean = np.array([column[representatives] for column in columns], float)
        scatter = np.zeros((len(columns), len(columns), len(members)))
        varying = [i for i, column in enumerate(columns) if (column != column[0]).any()]
        for index, rows in enumerate(members):
            offsets, shifts = {}, {}
            for i in varying:
                offsets[i] = columns[i].take(rows).astype(float, copy=False)
                offsets[i] -= mean[i, index]
                shifts[i] = offsets[i].sum() / len(rows)
                mean[i, index] += shifts[i]
            for i, j in combinations_with_replacement(varying, 2):
                product = offsets[i] @ offsets[j] - len(rows) * shifts[i] * shifts[j]
                scatter[i, j, index] = scatter[j, i, index] = product
        means.append(mean)
        scatters.append(scatter)
    keys = [key[representatives].astype(np.int64) for key in units.keys]
    return Groups(keys, np.array([len(rows) for rows in members]), means, scatters)


def _find_members(cell: Codes, cell_count: int) -> list[Codes]:
    """The indices at which `cell` has each of its values, which are below `cell_count`."""
    if cell_count <= _MAX_COMPARED_CELLS:
        members = [np.flatnonzero(cell == value) for value in range(cell_count)]
    else:
        ends = np.bincount(cell).cumsum()
        members = np.split(np.argsort(cell, kind="stable"), ends)
    return [rows for rows in members if len(rows)]


def _combine_keys(keys: Sequence[Codes]) -> tuple[Codes, int]:
    """One key for each row, and a number above them all."""
    combined: Codes = np.zeros(len(keys[0]), np.uint8)
    span = 1
    for key in keys:
        if not len(key) or not key.strides[0]:  # the latter is one value, broadcast
            continue
        low = int(key.min())
        if (width := int(key.max()) - low + 1) == 1:
            continue
        span *= width
        if span < 2**64:
            narrow = np.min_scalar_type(span)
            combined = combined.astype(narrow) * narrow.type(width) + (key - low).astype(narrow)
        else:  # hash the keys together, as a cluster's id already is
            combined = combined.astype(np.uint64) * _ODD_MIXER + key.astype(np.uint64)
    return combined, span


def _encode_keys(keys: Codes, span: int) -> tuple[Codes, Codes]:
    """A number for each row, which equal keys share; and one row with each number."""
    # A key's low bits choose its slot in a table, and the last row to write there keeps it.
    slots = 2 ** (min(span, len(keys)) - 1).bit_length()
    slot = np.bitwise_and(keys, slots - 1, dtype=np.intp, casting="unsafe")
    table = np.full(slots, -1)
    table[slot] = np.arange(len(keys))
    taken = np.flatnonzero(table >= 0)
    representatives = table[taken]
    table[taken] = np.arange(len(taken))
    numbers = table.take(slot)
    if span > slots:  # sort the few rows whose slot went to another key
        rest = np.flatnonzero(keys[representatives].take(numbers) != keys)
        _, first, more = np.unique(keys[rest], return_index=True, return_inverse=True)
        numbers[rest] = len(representatives) + more
        representatives = np.append(representatives, rest[first])
    return numbers, representatives
