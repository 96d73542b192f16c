"""What a column's cells can be read as, and the column types for text."""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import polars as pl

# How R, pandas, databases and spreadsheets write a missing value.
_MISSING_VALUES = ("", "na", "n/a", "#n/a", "nan", "null", "none", "<na>", "\\n")

Match = tuple[int, str]  # a row number and the text of its cell


class Search(Protocol):
    def __call__(self, pattern: str, first_batch_only: bool = False) -> Match | None:
        """Return the column's first cell that matches `pattern`."""


class AmbiguousColumn(Exception):
    """A column can be read in two ways. The message follows the column's name."""


@dataclass(frozen=True)
class Column:
    """A column to read. An empty cell is an error if it is `required`, and otherwise null."""

    name: str
    required: bool = True

    expected: ClassVar[str]

    def parse_cells(self, cells: pl.Series, search: Search) -> pl.Series:
        """Return the values of `cells`, with null for any that is missing or invalid.

        `search` looks through the whole column, where a cell is ambiguous by itself.
        """
        raise NotImplementedError


class Text(Column):
    """Text exactly as written, such as an id. A whole number means its digits."""

    expected = "text"

    def parse_cells(self, cells: pl.Series, search: Search) -> pl.Series:
        return to_text(cells)


class RawText(Text):
    """`Text` in which an empty cell may be the empty string, which saves a pass over the column."""

    def parse_cells(self, cells: pl.Series, search: Search) -> pl.Series:
        return cells if cells.dtype == pl.String else to_text(cells)


class Label(Text):
    """A name that a person may have typed: spaces around it and the form of accents are ignored."""

    def parse_cells(self, cells: pl.Series, search: Search) -> pl.Series:
        return to_text(to_text(cells).str.strip_chars().str.normalize("NFC"))


@dataclass(frozen=True, kw_only=True)
class Indicator(Text):
    """1 where the cell is `value`, in any letter case, and 0 elsewhere, also in an empty cell."""

    value: str

    def parse_cells(self, cells: pl.Series, search: Search) -> pl.Series:
        return self.match_cells(cells).cast(pl.Float64)

    def match_cells(self, cells: pl.Series) -> pl.Series:
        """Return whether each of `cells` is the value."""
        text, expected = to_text(cells.alias("cell")), normalize_cells(pl.Series([self.value]))
        spellings = text.unique()
        matches = spellings.filter(normalize_cells(spellings) == expected)
        return text.is_in(matches.implode()).fill_null(False)


def to_text(cells: pl.Series) -> pl.Series:
    """Return `cells` as text, with null for an empty one and no decimals on a whole number."""
    text = cells.cast(pl.String)
    if cells.dtype.is_float():
        text = text.str.strip_suffix(".0").set(cells.is_nan(), None)
    empty = text == ""
    return text.set(empty, None) if empty.any() else text


def mask_invalid(values: pl.Series, valid: pl.Series) -> pl.Series:
    """Return `values` with null where `valid` is not true."""
    return values if valid.all() else pl.select(pl.when(valid).then(values)).to_series()


def fill_nulls(values: pl.Series, value: float) -> pl.Series:
    """Return `values.fill_null(value)`, without queueing behind a running scan if none is null."""
    return values.fill_null(value) if values.has_nulls() else values


def hash_cells(cells: pl.Series) -> pl.Series:
    """Return `cells.hash()`, without queueing behind a running scan."""
    return cells.to_frame().hash_rows()


def is_missing(cells: pl.Series) -> pl.Series:
    """Return whether each of `cells` is empty or a usual spelling of a missing value."""
    return normalize_cells(cells).is_in(_MISSING_VALUES).fill_null(True)


def normalize_cells(cells: pl.Series) -> pl.Series:
    """Return `cells` as trimmed lower-case text, with ASCII digits and spaces."""
    return cells.cast(pl.String).str.normalize("NFKC").str.strip_chars().str.to_lowercase()
