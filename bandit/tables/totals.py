"""Reject the rows of totals that spreadsheets and reports add, which would count data twice."""

import math
from collections.abc import Iterable
from itertools import permutations

import polars as pl

from bandit.errors import InvalidInput
from bandit.tables.cells import fill_nulls
from bandit.tables.formats import translate_read_errors
from bandit.tables.reserved import ROW, SHEET, describe_row

# "Total", "Grand total", "Total: Campaigns", "Total (filtered)"
TOTAL_LABEL = r"(?i)^\s*(grand |sub-?)?totals?\s*(:.*|\(.*\)|- .*)?\s*$"
# A row with such a cell is a total only if its value is also the sum of the other rows.
_POSSIBLE_LABEL = r"(?i)total|^\s*(all|overall|sum|summe|gesamt\w*)\b"
_UNLABELLED_FACTOR = 10  # a total with no label is this many times the largest other value
_MAX_LISTED_ROWS = 5


class TotalRowDetector:
    """Sums number columns batch by batch, to test whether the first or last row is their total."""

    def __init__(self, keys: Iterable[str]) -> None:
        # Both cover the rows between the first and the last.
        self._sums = dict.fromkeys(keys, 0.0)
        self._maxima = dict(self._sums)
        self._edge_rows: list[pl.DataFrame] = []

    def add_batch(self, batch: pl.DataFrame) -> None:
        """Add the next rows. `batch` has `ROW` and the columns named by `keys`."""
        if not self._edge_rows:
            self._edge_rows, batch = [batch[:1]], batch[1:]
        if batch.height:
            for rows in (*self._edge_rows[1:], batch[:-1]):
                self._accumulate_rows(rows)
            self._edge_rows[1:] = [batch[-1:]]

    def reject_totals(self, table: pl.LazyFrame) -> None:
        """Raise if the first or last row is a total. `table` is searched for that row's label."""
        edges = [rows.row(0, named=True) for rows in self._edge_rows]
        for row, other in permutations(edges, 2):
            for key, inner_sum in self._sums.items():
                value, other_value = row[key] or 0, other[key] or 0
                if not (value and math.isclose(value, inner_sum + other_value, rel_tol=1e-6)):
                    continue
                if abs(value) > _UNLABELLED_FACTOR * max(self._maxima[key], abs(other_value)):
                    raise InvalidInput(f"row {row[ROW]} holds the total of the others; remove it")
                label = _POSSIBLE_LABEL if self._maxima[key] else TOTAL_LABEL
                reject_labelled_totals(table.filter(pl.col(ROW) == row[ROW]), label)

    def _accumulate_rows(self, rows: pl.DataFrame) -> None:
        for key in self._sums:
            values = fill_nulls(rows[key].cast(pl.Float64), 0).to_numpy()
            self._sums[key] += values.sum()
            self._maxima[key] = max(
                self._maxima[key], values.max(initial=0), -values.min(initial=0)
            )


def reject_labelled_totals(table: pl.LazyFrame, pattern: str = TOTAL_LABEL) -> None:
    """Raise if a cell of `table` matches `pattern`, or is Excel's "X Total" for a value X."""
    cells = (pl.selectors.string() - pl.selectors.by_name(SHEET, require_all=False)).as_expr()
    subtotal = cells.str.extract(r"^(.+) Total$").is_in(cells.implode())
    labels = pl.when(cells.str.contains(pattern) | subtotal).then(cells)
    location = pl.selectors.by_name(ROW, SHEET, require_all=False)
    with translate_read_errors("the file"):
        labelled = table.select(location, label=pl.coalesce(labels, pl.lit(None, pl.String)))
        totals = labelled.drop_nulls("label").collect()
    if totals.height:
        findings = [
            f"{describe_row(totals, index)} looks like a row of totals ({label.strip()!r:.80})"
            for index, label in enumerate(totals["label"].head(_MAX_LISTED_ROWS))
        ]
        remedy = "remove it" if totals.height == 1 else f"remove the {totals.height:,} such rows"
        raise InvalidInput(f"{', '.join(findings)}; {remedy}")
