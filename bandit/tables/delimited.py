"""Scan CSV and other delimited text."""

import csv
import io
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import polars as pl

from bandit.errors import InvalidInput
from bandit.tables.header import SAMPLE_ROW_COUNT, find_header
from bandit.tables.reserved import OVERFLOW, ROW
from bandit.tables.text import SAMPLE_BYTES, Rescan, open_bytes, open_text

_SEPARATORS = ",;\t|"
_QUOTING_CHARACTERS = "\"'`~\\"  # the sniffer's quotes, and the usual escape character


def scan_delimited(path: Path) -> tuple[pl.LazyFrame, Rescan]:
    """Return the table in `path` with every cell as text, and the function that rescans it."""
    source, sample = open_text(path)
    lines = "".join(islice(io.StringIO(sample), SAMPLE_ROW_COUNT))
    if "\0" in lines:
        raise InvalidInput(f"cannot read {path}: it holds a NUL byte, so it is not text")
    separator = _detect_separator(lines, path)
    records = csv.reader(io.StringIO(sample), delimiter=separator)
    header, names = find_header(list(islice(records, SAMPLE_ROW_COUNT)), str(path))
    # polars ignores a row that is too long unless it is asked for the cell past the end.
    schema = dict.fromkeys([*names, OVERFLOW], pl.String)
    scan = partial(
        pl.scan_csv,
        source,
        separator=separator,
        has_header=False,
        skip_rows=header + 1,
        missing_columns="insert",
        extra_columns="ignore",
        truncate_ragged_lines=True,
        row_index_name=ROW,
        row_index_offset=header + 2,
        glob=False,
    )

    def scan_floats(names: Sequence[str], mark: str) -> pl.LazyFrame | None:
        # With decimal commas polars also accepts a decimal point, which may group thousands.
        if mark == "," and _contains_point(path):
            return None
        return scan(schema=schema | dict.fromkeys(names, pl.Float64), decimal_comma=mark == ",")

    return scan(schema=schema), scan_floats


def _detect_separator(lines: str, path: Path) -> str:
    if set(lines) & set(_SEPARATORS + _QUOTING_CHARACTERS) <= {","}:
        return ","
    import clevercsv  # slow to import

    dialect = clevercsv.Sniffer().sniff(lines, delimiters=_SEPARATORS)
    if dialect is None:
        raise InvalidInput(f"cannot read {path}: its rows have no consistent separator")
    return dialect.delimiter or ","  # a single column has none


def _contains_point(path: Path) -> bool:
    with open_bytes(path) as file:
        return any(b"." in block for block in iter(partial(file.read, SAMPLE_BYTES), b""))
