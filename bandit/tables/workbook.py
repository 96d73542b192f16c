"""Read the sheets of an Excel or OpenDocument workbook."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import fastexcel
import polars as pl

from bandit.errors import InvalidInput
from bandit.tables.cells import to_text
from bandit.tables.header import SAMPLE_ROW_COUNT, find_header
from bandit.tables.names import find_name, normalize_name
from bandit.tables.reserved import ROW, SHEET

logging.getLogger("fastexcel").setLevel(logging.ERROR)  # it warns about each empty column


@dataclass(frozen=True)
class _Sheet:
    name: str
    header_index: int
    column_names: list[str]

    def has_columns(self, names: Sequence[str]) -> bool:
        return set(map(normalize_name, names)) <= set(map(normalize_name, self.column_names))


def read_workbook(path: Path, sheets: Sequence[str], key_columns: Sequence[str]) -> pl.LazyFrame:
    """Return the rows of the named `sheets`, or else of the only sheet with the `key_columns`."""
    try:
        book = fastexcel.read_excel(path)
        if not sheets:
            return _load_rows(book, _find_data_sheet(book, path, key_columns)).lazy()
        names = dict.fromkeys(find_name(name, book.sheet_names, "sheet") for name in sheets)
        selected = [_find_sheet_header(name, _load_first_rows(book, name)) for name in names]
        for sheet in selected:
            for column in key_columns:
                find_name(column, sheet.column_names, f"column of sheet {sheet.name!r}")
        return _concatenate_sheets({sheet.name: _load_rows(book, sheet) for sheet in selected})
    except fastexcel.FastExcelError as error:
        raise InvalidInput(f"cannot read {path}: {str(error).splitlines()[0]:.200}") from None


def _find_data_sheet(book: fastexcel.ExcelReader, path: Path, key_columns: Sequence[str]) -> _Sheet:
    sheets = [
        _find_sheet_header(name, first_rows)
        for name in book.sheet_names
        if (first_rows := _load_first_rows(book, name)).height > 1
    ]
    if not sheets:
        raise InvalidInput(f"{path} has no sheet with rows of data")
    # A cover sheet has one column. If no sheet matches, the caller reports the missing column.
    tables = [sheet for sheet in sheets if len(sheet.column_names) > 1] or sheets
    matches = [
        sheet for sheet in (sheets if key_columns else tables) if sheet.has_columns(key_columns)
    ]
    if len(matches) > 1:
        names = ", ".join(repr(sheet.name) for sheet in matches)
        raise InvalidInput(
            f"{path} has data in {len(matches)} sheets ({names}): give --sheet for each one to read"
        )
    return (matches or tables)[0]


def _load_first_rows(book: fastexcel.ExcelReader, name: str) -> pl.DataFrame:
    return pl.DataFrame(
        book.load_sheet(
            name, header_row=None, skip_rows=0, n_rows=SAMPLE_ROW_COUNT, dtypes="string"
        )
    )


def _find_sheet_header(name: str, first_rows: pl.DataFrame) -> _Sheet:
    return _Sheet(name, *find_header(first_rows.fill_null("").rows(), f"sheet {name!r}"))


def _load_rows(book: fastexcel.ExcelReader, sheet: _Sheet) -> pl.DataFrame:
    body = book.load_sheet(
        sheet.name, header_row=None, skip_rows=sheet.header_index + 1, schema_sample_rows=None
    )
    columns = (pl.nth(index).alias(name) for index, name in enumerate(sheet.column_names))
    return pl.DataFrame(body).select(columns).with_row_index(ROW, sheet.header_index + 2)


def _concatenate_sheets(sheets: dict[str, pl.DataFrame]) -> pl.LazyFrame:
    """Align columns by name. Cells become text, since a column's type may differ by sheet."""
    spellings: dict[str, str] = {}
    frames = [
        pl.DataFrame(
            to_text(cells).alias(spellings.setdefault(normalize_name(cells.name), cells.name))
            for cells in rows.drop(ROW)
        ).with_columns(rows[ROW], pl.lit(name).alias(SHEET))
        for name, rows in sheets.items()
    ]
    return pl.concat(frames, how="diagonal").lazy()
