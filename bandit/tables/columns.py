"""Find a table's columns by name and read them, with errors that name the row."""

from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial

import polars as pl

from bandit.errors import InvalidInput
from bandit.tables.batches import iter_batches
from bandit.tables.cells import (
    AmbiguousColumn,
    Column,
    Indicator,
    Match,
    Search,
    Text,
    is_missing,
    to_text,
)
from bandit.tables.formats import translate_read_errors
from bandit.tables.names import find_name, normalize_name
from bandit.tables.numbers import Number
from bandit.tables.reserved import OVERFLOW, RESERVED_COLUMNS, ROW, SHEET
from bandit.tables.text import Rescan
from bandit.tables.totals import TotalRowDetector, reject_labelled_totals
from bandit.validation import format_choices

_PREFETCH_BATCH_COUNT = 2


def get_column_names(table: pl.LazyFrame) -> list[str]:
    """Return the names of the columns that the file of `table` has."""
    return [name for name in _get_schema(table) if name not in RESERVED_COLUMNS]


def has_column(table: pl.LazyFrame, name: str) -> bool:
    """Return whether `table` has the column `name`, in any letter case and spacing."""
    return normalize_name(name) in map(normalize_name, get_column_names(table))


def find_column(table: pl.LazyFrame, name: str) -> str:
    """Return the spelling that `table` has for the column `name`."""
    return (
        name if name in _get_schema(table) else find_name(name, get_column_names(table), "column")
    )


def resolve_outcome(table: pl.LazyFrame, name: str, required: bool = True) -> Column:
    """Return the number column `name` of `table`, or the indicator that COLUMN=VALUE stands for."""
    column_name, separator, value = name.partition("=")
    if not separator or has_column(table, name):
        return Number(find_column(table, name), required)
    indicator = Indicator(find_column(table, column_name), required, value=value)
    seen: dict[str, None] = {}
    with translate_read_errors("the file"):
        for (cells,) in table.select(pl.selectors.by_name(indicator.name)).collect_batches():
            if indicator.match_cells(cells).any():
                return indicator
            seen = seen or dict.fromkeys(to_text(cells).drop_nulls().unique().sort())
    raise InvalidInput(
        f"no row of column {indicator.name!r} has {value!r} ({format_choices(seen)})"
    )


def read_columns(table: pl.LazyFrame, columns: Mapping[str, Column]) -> pl.DataFrame:
    """Return the `columns` of `table` under their keys, with `ROW`.

    Rows that are empty or repeat the header are skipped.
    """
    return pl.concat(iter_columns(table, columns))


def iter_columns(
    table: pl.LazyFrame,
    columns: Mapping[str, Column],
    *,
    allow_empty: bool = False,
    rescan: Rescan | None = None,
) -> Iterator[pl.DataFrame]:
    """Yield `read_columns(table, columns)` in batches, without holding the table in memory.

    A thread parses the next batches while the caller works on one. With `allow_empty`, a table
    with no rows gives one empty batch. The `rescan` of `open_table` makes a long file faster.
    """
    batches = _parse_sheets(table, columns, allow_empty, rescan)
    with ThreadPoolExecutor(1) as thread:
        prefetched = deque(thread.submit(next, batches, None) for _ in range(_PREFETCH_BATCH_COUNT))
        while (batch := prefetched.popleft().result()) is not None:
            prefetched.append(thread.submit(next, batches, None))
            yield batch


def _get_schema(table: pl.LazyFrame) -> pl.Schema:
    with translate_read_errors("the file"):
        return table.collect_schema()


def _parse_sheets(
    table: pl.LazyFrame, columns: Mapping[str, Column], allow_empty: bool, rescan: Rescan | None
) -> Iterator[pl.DataFrame]:
    """Each sheet has its own row numbers, number format and totals."""
    if SHEET not in _get_schema(table):
        yield from _parse_batches(table, columns, allow_empty, rescan)
        return
    for (name,), rows in table.collect().partition_by(SHEET, as_dict=True).items():
        try:
            for batch in _parse_batches(rows.lazy(), columns, allow_empty, None):
                yield batch.with_columns(pl.lit(name).alias(SHEET))
        except InvalidInput as error:
            raise InvalidInput(f"sheet {name!r}: {error}") from None


def _parse_batches(
    table: pl.LazyFrame, columns: Mapping[str, Column], allow_empty: bool, rescan: Rescan | None
) -> Iterator[pl.DataFrame]:
    name_by_key = {key: find_column(table, column.name) for key, column in columns.items()}
    names = list(dict.fromkeys(name_by_key.values()))
    file_names = [name for name in names if name != SHEET]
    schema = _get_schema(table)
    for name in names:
        if schema[name].is_nested():
            raise InvalidInput(f"column {name!r} holds lists or records, not single values")
    searches: dict[str, Search] = {}
    get_blank_rows = cache(partial(_find_blank_rows, table))
    # Ids, times and even counts depend on how a number is written.
    text_names = {name_by_key[key] for key, column in columns.items() if type(column) is not Number}
    number_names = [name for name in names if name not in text_names]
    detector = TotalRowDetector(key for key in columns if isinstance(columns[key], Number))

    def parse_batch(batch: pl.DataFrame) -> pl.DataFrame:
        if not searches:
            searches.update({n: cache(partial(_search_column, table, batch, n)) for n in names})
        values = (
            _parse_column(columns[key], batch[name], batch[ROW], searches[name]).alias(key)
            for key, name in name_by_key.items()
        )
        return pl.DataFrame([batch[ROW], *values])

    with translate_read_errors("the file"):
        for batch in iter_batches(table, list({ROW, OVERFLOW, *names}), number_names, rescan):
            _reject_overflow(batch)
            if _has_blank_row([batch[name] for name in file_names]):
                batch = batch.filter(~batch[ROW].is_in(get_blank_rows().implode()))
            batch = _drop_header_rows(batch, file_names)
            if batch.height:
                detector.add_batch(parsed := parse_batch(batch))
                yield parsed
        if searches:
            detector.reject_totals(table)
        elif allow_empty:
            yield parse_batch(table.clear().collect())
        else:
            raise InvalidInput("the file has no rows of data")


def _parse_column(column: Column, cells: pl.Series, rows: pl.Series, search: Search) -> pl.Series:
    try:
        values = column.parse_cells(cells.alias("cell"), search)  # polars reads ^x$ as a pattern
    except AmbiguousColumn as error:
        raise InvalidInput(f"column {cells.name!r} {error}") from None
    if values.null_count() > (0 if column.required else cells.null_count()):
        invalid = pl.DataFrame({"row": rows, "cell": cells.alias("cell").cast(pl.String)})
        invalid = invalid.filter(values.is_null())
        if not column.required:
            invalid = invalid.filter(~is_missing(invalid["cell"]))
        for row, cell in invalid.head(1).rows():
            found = f"has {cell[:80]!r}" if cell and cell.strip() else "is empty"
            expected = "" if isinstance(column, Text) else f", where {column.expected} is needed"
            raise InvalidInput(f"row {row} of column {cells.name!r} {found}{expected}")
    return values


def _reject_overflow(batch: pl.DataFrame) -> None:
    if OVERFLOW in batch.columns and batch[OVERFLOW].null_count() < batch.height:
        too_long = batch.filter(batch[OVERFLOW].str.contains(r"\S")).head(1)
        for row in too_long[ROW]:
            reject_labelled_totals(too_long.lazy())
            raise InvalidInput(
                f"row {row} has more cells than the header; a cell that holds the separator, "
                "such as a number with a comma, needs quotes"
            )


def _drop_header_rows(batch: pl.DataFrame, names: list[str]) -> pl.DataFrame:
    """Concatenated files and printed pages repeat the header, perhaps after a byte-order mark."""
    if any(batch[name].dtype != pl.String for name in names):
        return batch
    headers = batch
    for name in names:
        pattern = rf"(?i)^[\s\x{{feff}}]*{pl.escape_regex(name)}\s*$"
        headers = headers.filter(headers[name].alias("cell").str.contains(pattern))
        if headers.is_empty():
            return batch
    return batch.filter(~batch[ROW].is_in(headers[ROW].implode()))


def _is_blank(cells: pl.Expr) -> pl.Expr:
    return pl.all_horizontal(cells.cast(pl.String).str.strip_chars().fill_null("") == "")


def _has_blank_row(columns: list[pl.Series]) -> bool:
    # One column without a blank cell is enough. Numbers are tested first, in constant time.
    for cells in sorted(columns, key=lambda cells: cells.dtype == pl.String):
        # Spaces sort before "!".
        if not cells.has_nulls() and (cells.dtype != pl.String or not (cells < "!").any()):
            return False
    renamed = pl.DataFrame({str(index): cells for index, cells in enumerate(columns)})
    return renamed.select(_is_blank(pl.all())).to_series().any()


def _find_blank_rows(table: pl.LazyFrame) -> pl.Series:
    names = [name for name, dtype in table.collect_schema().items() if not dtype.is_nested()]
    cells = pl.selectors.by_name([name for name in names if name not in (ROW, SHEET)]).as_expr()
    return table.filter(_is_blank(cells)).select(ROW).collect(engine="streaming").to_series()


def _search_column(
    table: pl.LazyFrame,
    first_batch: pl.DataFrame,
    name: str,
    pattern: str,
    first_batch_only: bool = False,
) -> Match | None:
    for rows in (first_batch.lazy(),) if first_batch_only else (first_batch.lazy(), table):
        cells = rows.select(ROW, cell=pl.selectors.by_name(name).cast(pl.String))
        for row, cell in (
            cells.filter(pl.col("cell").str.contains(pattern)).head(1).collect().rows()
        ):
            return row, cell[:80]
    return None
