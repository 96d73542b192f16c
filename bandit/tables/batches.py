"""A table's cells in batches, with plain numbers left to the file's own parser.

That is much faster than reading them as text and converting it. If the parser rejects a cell, the
text is read instead, so every other number format and every error has one code path.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import polars as pl

from bandit.tables.formats import RescanFailed
from bandit.tables.numbers import detect_plain_mark, is_in_range
from bandit.tables.reserved import ROW
from bandit.tables.text import Rescan

_BATCH_ROW_COUNT = 2**16


def iter_batches(
    table: pl.LazyFrame, names: Sequence[str], number_names: Sequence[str], rescan: Rescan | None
) -> Iterator[pl.DataFrame]:
    """Yield those of the columns `names` that `table` has.

    After the first batch, `rescan` may deliver the columns `number_names` as floats. If it then
    rejects a cell, this raises `RescanFailed`.
    """
    selected = pl.selectors.by_name(names, require_all=False)
    table = table.select(selected)
    if rescan and (first := table.head(_BATCH_ROW_COUNT).collect()).height == _BATCH_ROW_COUNT:
        typed = _scan_typed(first[list(number_names)], rescan)
        # This starts the scan, which then runs while the caller works on the first batch.
        typed_batches = None if typed is None else _start_scan(typed.select(selected))
        yield first
        has_typed_rows = False
        if typed_batches is not None:
            with suppress(pl.exceptions.PolarsError):
                for batch in typed_batches:
                    if not all(is_in_range(cells) for cells in batch if cells.dtype.is_float()):
                        break
                    yield batch
                    has_typed_rows = True
                else:
                    return
        if has_typed_rows:
            raise RescanFailed
        table = table.filter(pl.col(ROW) > first[ROW][-1])
    yield from table.collect_batches(chunk_size=_BATCH_ROW_COUNT)


def _scan_typed(first: pl.DataFrame, rescan: Rescan) -> pl.LazyFrame | None:
    """The table with floats in the columns that are plain in `first`."""
    marks = {cells.name: detect_plain_mark(cells) for cells in first}
    for mark in ",." if "," in marks.values() else ".":
        float_names = [name for name in marks if marks[name] == mark]
        if (typed := rescan(float_names, mark)) is not None:
            return typed
    return None


def _start_scan(table: pl.LazyFrame) -> Iterator[pl.DataFrame]:
    """The batches after the first. Numbers are contiguous, so that numpy reads them in place."""
    batches = table.slice(_BATCH_ROW_COUNT).collect_batches(chunk_size=_BATCH_ROW_COUNT)
    return (
        pl.DataFrame([cells.rechunk() if cells.dtype.is_numeric() else cells for cells in batch])
        for batch in batches
    )
