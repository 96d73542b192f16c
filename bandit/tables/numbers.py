"""Read numbers, counts and booleans as programs and spreadsheets write them."""

from functools import lru_cache

import polars as pl

from bandit import limits
from bandit.tables.cells import (
    AmbiguousColumn,
    Column,
    Match,
    Search,
    fill_nulls,
    mask_invalid,
    normalize_cells,
)

_BOOLEANS = dict.fromkeys(("true", "yes", "t", "y"), "1") | dict.fromkeys(
    ("false", "no", "f", "n"), "0"
)
_PERCENT = r"%\x{ff05}\x{fe6a}"  # with the forms that `normalize_cells` turns into it
# What may surround a number's digits. \p{Sc} is any currency sign.
_PREFIX, _SUFFIX = r"^[\s(+\-\x{2212}\p{Sc}]*", rf"[\s){_PERCENT}\p{{Sc}}]*$"
# A number with a comma or with two points, which shows that its column is not plain.
_PUNCTUATED = _PREFIX + r"([\d\s.']*,[\d,.]+([eE][+-]?\d+)?|\d+(\.\d{3}){2,})" + _SUFFIX
_DOTTED = _PREFIX + r"[1-9]\d{0,2}\.\d{3}" + _SUFFIX
# The accounting format has a negative amount in parentheses, and a dash for zero.
_ACCOUNTING_NEGATIVE = r"^(\p{Sc}?)\s*\(\s*([^()]*\d[^()]*?)\s*\)\s*([%\p{Sc}]?)$"
_ACCOUNTING_ZERO = r"^(\p{Sc}\s*[-\x{2013}]|[-\x{2013}]\s*\p{Sc})$"


class Number(Column):
    """A float, as a spreadsheet may show it: 1,234.5 or 1.234,5, $5, ($5) or 5%. Yes is 1."""

    expected = f"a number (up to {limits.VALUE:g} in size)"

    def parse_cells(self, cells: pl.Series, search: Search) -> pl.Series:
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            values = cells.cast(pl.Float64)
        else:
            values = _parse_text(cells.cast(pl.String), search)
        if is_in_range(values):
            return values
        return mask_invalid(values, (values >= -limits.VALUE) & (values <= limits.VALUE))


class Count(Number):
    """A whole number, zero or more."""

    expected = "a whole number of 0 or more"

    def parse_cells(self, cells: pl.Series, search: Search) -> pl.Series:
        dotted = cells.dtype == pl.String and search(_DOTTED, first_batch_only=True)
        if dotted and not search(_UNAMBIGUOUS, first_batch_only=True):
            raise _build_ambiguity_error("point", dotted)
        try:
            values = super().parse_cells(cells, search)
        except AmbiguousColumn:  # in a count, the comma of 1,234 can only group thousands
            digits = cells.str.strip_chars().str.replace(r"^(\d{1,3}),(\d{3})$", "$1$2")
            values = super().parse_cells(digits.cast(pl.Float64, strict=False), search)
        return mask_invalid(values, (values >= 0) & (values == values.floor())).cast(pl.Int64)


class Boolean(Number):
    """1 or 0, true or false, yes or no."""

    expected = "1 or 0, true or false, or yes or no"

    def parse_cells(self, cells: pl.Series, search: Search) -> pl.Series:
        values = super().parse_cells(cells, search)
        return mask_invalid(values, values.is_in([0.0, 1.0])).cast(pl.Boolean)


def is_in_range(values: pl.Series) -> bool:
    """Return whether each of the floats `values` is null or within `limits.VALUE` of zero."""
    array = fill_nulls(values, 0).to_numpy()
    return bool(array.min(initial=0) >= -limits.VALUE and array.max(initial=0) <= limits.VALUE)


def detect_plain_mark(cells: pl.Series) -> str | None:
    """Return the decimal mark of `cells` if all are ungrouped numbers and it is unambiguous."""
    cells = cells.alias("cell")
    if cells.cast(pl.Float64, strict=False).null_count() == cells.null_count():
        return "."
    plain = cells.str.contains(r"^-?[0-9]+(,[0-9]+)?$").all()
    return "," if plain and cells.str.contains(_build_mark_pattern(",", ".")).any() else None


def _parse_text(cells: pl.Series, search: Search) -> pl.Series:
    """Plain numbers in one cast, and then each distinct spelling among the rest."""
    if search(_PUNCTUATED, first_batch_only=True) and _detect_decimal_mark(search)[0] == ",":
        plain = mask_invalid(cells, ~cells.cast(pl.Binary).bin.contains(b"."))
        values = plain.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
    else:
        values = cells.cast(pl.Float64, strict=False)
    if values.null_count() == cells.null_count():
        return values
    rest = mask_invalid(cells, values.is_null())
    spellings = rest.unique(maintain_order=True).drop_nulls()
    numbers = _parse_formatted(normalize_cells(spellings), search)
    return values.fill_null(rest.replace_strict(spellings, numbers, default=None))


def _parse_formatted(text: pl.Series, search: Search) -> pl.Series:
    text = text.replace(_BOOLEANS)
    if text.is_in(["0", "1"]).all():
        return text.cast(pl.Float64)
    _require_one_unit(text, search)
    text = text.str.replace("\N{MINUS SIGN}", "-", literal=True)
    text = text.str.replace(_ACCOUNTING_NEGATIVE, "-$1$2$3").str.replace(_ACCOUNTING_ZERO, "0")
    percent = text.str.ends_with("%")
    text = text.str.replace(r"^([+-]?)\p{Sc}\s*|\s*[%\p{Sc}]$", "$1")
    mark, group = ".", ","
    early = search(_PUNCTUATED, first_batch_only=True)
    if early or text.str.contains(_PUNCTUATED).any():
        mark, evidence = _detect_decimal_mark(search)
        group = "." if mark == "," else ","
        # If the first comma comes after the first batch, earlier rows were read with a point.
        conflict = _build_mark_pattern(group, mark) if early or mark == "." else r"\d\.\d"
        if (not early or text.str.contains(conflict).any()) and (other := search(conflict)):
            raise _build_mixture_error("decimal marks", evidence, other)
    grouped = text.str.contains(rf"^[+-]?[1-9]\d{{0,2}}([{group} ']\d{{3}})+([{mark}]\d*)?$")
    plain = text.str.replace_all(f"[{group} ']", "").zip_with(grouped, text)
    plain = (plain + "e-2").zip_with(percent, plain)
    values = plain.str.replace(mark, ".", literal=True).cast(pl.Float64, strict=False)
    return mask_invalid(values, ~plain.str.contains(group, literal=True))


def _require_one_unit(text: pl.Series, search: Search) -> None:
    """A sign can be dropped only if the whole column is in that currency, or in percent."""
    percent = text.str.contains(r"\d\s*%").any() and search(rf"\d\s*[{_PERCENT}]")
    if percent and (bare := search(rf"[\d--0][^{_PERCENT}]*$")):
        raise _build_mixture_error("percentages and other numbers", percent, bare)
    if text.str.contains(r"\p{Sc}").any() and (money := search(r"\p{Sc}")):
        sign = pl.Series([money[1]]).str.extract(r"(\p{Sc})")[0]
        if other := search(rf"[\p{{Sc}}--{sign}]"):
            raise _build_mixture_error("currencies", money, other)
        if (dotted := search(_DOTTED)) and not search(_UNAMBIGUOUS):
            raise _build_ambiguity_error("point", dotted)


def _detect_decimal_mark(search: Search) -> tuple[str, Match]:
    """The mark of a column that has commas, and the first cell that shows it, as 1,234 does not."""
    if evidence := search(_UNAMBIGUOUS):
        return _get_cell_mark(evidence[1]), evidence
    raise _build_ambiguity_error("comma", search(",") or (0, ""))


@lru_cache(maxsize=256)
def _get_cell_mark(cell: str) -> str:
    return "," if pl.Series([cell]).str.contains(_build_mark_pattern(",", ".")).any() else "."


def _build_mixture_error(kinds: str, first: Match, second: Match) -> AmbiguousColumn:
    return AmbiguousColumn(
        f"mixes {kinds}: row {first[0]} has {first[1]!r} and row {second[0]} {second[1]!r}"
    )


def _build_ambiguity_error(mark_name: str, match: Match) -> AmbiguousColumn:
    return AmbiguousColumn(
        f"is ambiguous: the {mark_name} of {match[1]!r} in row {match[0]} may group thousands or "
        "mark decimals; save the numbers with a decimal point and no grouping"
    )


def _build_mark_pattern(mark: str, group: str) -> str:
    """A pattern for numbers that are valid only if `mark` is the decimal mark."""
    forms = (
        rf"\d*[{mark}](\d{{1,2}}|\d{{4,}})",
        rf"(0?|\d{{4,}})[{mark}]\d+",
        rf"\d+([{group}\s']\d{{3}})+[{mark}]\d+",
        rf"\d+([{group}]\d{{3}}){{2,}}",
        rf"\d[{mark}]\d+[eE][+-]?\d+",
    )
    return f"{_PREFIX}({'|'.join(forms)}){_SUFFIX}"


_UNAMBIGUOUS = f"{_build_mark_pattern(',', '.')}|{_build_mark_pattern('.', ',')}"
