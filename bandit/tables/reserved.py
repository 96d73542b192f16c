"""The columns that the readers add to a table, and how a message names a row."""

import polars as pl

ROW = "#row"  # the row's number in the file, as an editor or a spreadsheet shows it
SHEET = "#sheet"  # the name of the row's sheet, when sheets were selected by name
OVERFLOW = "#overflow"  # in delimited text, a cell beyond the header's last
RESERVED_COLUMNS = (ROW, SHEET, OVERFLOW)


def describe_row(rows: pl.DataFrame, index: int = 0) -> str:
    """Return the location of row `index` of `rows`, such as "row 5" or "row 5 of sheet 'May'"."""
    sheet = f" of sheet {rows[index, SHEET]!r}" if SHEET in rows.columns else ""
    return f"row {rows[index, ROW]}{sheet}"
