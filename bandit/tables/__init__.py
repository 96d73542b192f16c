"""Read a table from any file that people keep one in.

    table = read_table("orders.csv")
    rows = read_columns(table, {"user": Text("user_id"), "spend": Number("Revenue")})

Column names match in any letter case. Every frame has a `ROW` column, the row's number in the file.
"""

from bandit.tables.cells import Column, Label, Text
from bandit.tables.columns import (
    find_column,
    get_column_names,
    has_column,
    iter_columns,
    read_columns,
    resolve_outcome,
)
from bandit.tables.formats import open_table, read_table, retry_without_rescan
from bandit.tables.names import find_name, normalize_label, normalize_name
from bandit.tables.numbers import Boolean, Count, Number
from bandit.tables.reserved import OVERFLOW, ROW, SHEET, describe_row
from bandit.tables.text import Rescan
from bandit.tables.times import Time
from bandit.tables.totals import reject_labelled_totals

__all__ = [
    "OVERFLOW",
    "ROW",
    "SHEET",
    "Boolean",
    "Column",
    "Count",
    "Label",
    "Number",
    "Rescan",
    "Text",
    "Time",
    "describe_row",
    "find_column",
    "find_name",
    "get_column_names",
    "has_column",
    "iter_columns",
    "normalize_label",
    "normalize_name",
    "open_table",
    "read_columns",
    "read_table",
    "reject_labelled_totals",
    "resolve_outcome",
    "retry_without_rescan",
]
