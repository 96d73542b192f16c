"""Open CSV, TSV, JSON Lines, Parquet and xlsx files as one kind of lazy table."""

import csv
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import wraps
from pathlib import Path

import polars as pl

from bandit.errors import InvalidInput
from bandit.tables.delimited import scan_delimited
from bandit.tables.json_lines import flatten_records, scan_json_lines
from bandit.tables.reserved import ROW
from bandit.tables.text import Rescan, get_content_suffix

_PARQUET_SUFFIXES = (".parquet", ".pq")
_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_READ_ERRORS = (
    *(EOFError, OSError, UnicodeError, zlib.error, zipfile.BadZipFile, csv.Error),
    pl.exceptions.PolarsError,
)
_is_rescan_enabled = ContextVar("is_rescan_enabled", default=True)


class RescanFailed(Exception):
    """The batches that a rescan has delivered must be discarded.

    Before polars raises for a chunk, it may deliver later chunks with that chunk's row numbers.
    """


def retry_without_rescan[**Arguments, Result](
    read: Callable[Arguments, Result],
) -> Callable[Arguments, Result]:
    """Make `read` start again after `RescanFailed`, with no rescan from `open_table`."""

    @wraps(read)
    def read_with_retry(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        with suppress(RescanFailed):
            return read(*args, **kwargs)
        with _is_rescan_enabled.set(False):
            return read(*args, **kwargs)

    return read_with_retry


def read_table(
    path: str | Path, sheets: Sequence[str] = (), key_columns: Sequence[str] = ()
) -> pl.LazyFrame:
    """Return the table in `path`, whose extension gives its format, for `read_columns`.

    Cells of text formats stay text, so that ids such as 007 and 1e5 are preserved. A workbook
    gives the rows of the named `sheets`, or else of its only sheet that has the `key_columns`.
    """
    return open_table(path, sheets, key_columns)[0]


def open_table(
    path: str | Path, sheets: Sequence[str] = (), key_columns: Sequence[str] = ()
) -> tuple[pl.LazyFrame, Rescan | None]:
    """Return `read_table(path, sheets, key_columns)` and the `rescan` for `iter_columns`.

    A function that uses the rescan must be decorated with `retry_without_rescan`.
    """
    path = Path(path)
    if not path.is_file():
        raise InvalidInput(f"{path} is not a file" if path.exists() else f"{path} does not exist")
    with translate_read_errors(str(path)):
        suffix = get_content_suffix(path)
        if suffix in _PARQUET_SUFFIXES + _WORKBOOK_SUFFIXES and suffix != path.suffix.lower():
            raise InvalidInput(f"{path} holds a {suffix} file: extract it first")
        if suffix in _WORKBOOK_SUFFIXES:
            from bandit.tables.workbook import read_workbook  # its library is slow to import

            return read_workbook(path, sheets, key_columns), None
        if sheets:
            raise InvalidInput(f"--sheet {sheets[0]!r} needs a workbook, which {path} is not")
        if suffix in _PARQUET_SUFFIXES:
            return flatten_records(pl.scan_parquet(path, glob=False)).with_row_index(ROW, 1), None
        if suffix in _JSON_SUFFIXES:
            table, rescan = scan_json_lines(path)
        else:
            table, rescan = scan_delimited(path)
        return table, rescan if _is_rescan_enabled.get() else None


@contextmanager
def translate_read_errors(source_name: str) -> Iterator[None]:
    """Raise the errors of decoders and parsers as `InvalidInput` that names `source_name`."""
    try:
        yield
    except _READ_ERRORS as error:
        cause = str(error).strip().partition("\n")[0][:200]
        if "CSV malformed" in cause or "could not parse" in cause:
            cause = 'a quote (") is unmatched, or stands inside a cell that is not quoted'
        elif " at character " in cause:
            cause = "a line is not valid JSON"
        elif "utf-8" in cause.lower():
            cause = "its text mixes encodings; save it as UTF-8"
        raise InvalidInput(f"cannot read {source_name}: {cause}") from None
