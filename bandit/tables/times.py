"""Read dates and times as people and programs write them."""

import re
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from zoneinfo import available_timezones

import polars as pl

from bandit.tables.cells import AmbiguousColumn, Column, Search, is_missing, mask_invalid

_UTC = pl.Datetime("us", "UTC")
_EARLIEST = datetime(1000, 1, 1, tzinfo=UTC)
_DAY = 86_400e6  # microseconds
_SPREADSHEET_1970 = 25_569  # the serial number of 1 January 1970

_SLASHED = r"\d\d?([/-])\d\d?[/-]"
_DATES = {
    r"\d{4}-\d\d?-\d\d?": "%Y-%m-%d",
    r"\d{4}/\d\d?/\d\d?": "%Y/%m/%d",
    r"\d{4}\.\d\d?\.\d\d?": "%Y.%m.%d",
    r"\d\d?\.\d\d?\.\d{4}": "%d.%m.%Y",
    r"\d\d?\.\d\d?\.\d\d": "%d.%m.%y",
    r"\d\d? [A-Za-z]+ \d{4}": "%d %B %Y",
    r"\d\d?-[A-Za-z]+-\d{4}": "%d-%B-%Y",
    r"\d\d?-[A-Za-z]+-\d\d": "%d-%B-%y",
    r"[A-Za-z]+ \d\d?, \d{4}": "%B %d, %Y",
    r"[A-Za-z]+ \d\d? \d{4}": "%B %d %Y",
}
_CLOCKS = [("", "")] + [
    (separator, f"{separator}{clock}{zone}")
    for separator in ("T", " ", ", ")
    for clock in ("%H:%M:%S", "%H:%M:%S%.f", "%H:%M", "%I:%M:%S %p", "%I:%M %p")
    for zone in ("", "%#z", " %#z")
]
# "14:05 Europe/Paris", "14:05 CET", "14:05+01:00[Europe/Paris]" or "14:05 +0100 CET"
_ZONE_SUFFIX = re.compile(r"(?<=[\dMZ])\s*(\[[\w/+-]+\]|\b(?![AP]M$)[A-Z][A-Za-z]+(/[\w+-]+)*)$")
_OFFSET_SUFFIX = re.compile(r":\d\d(\.\d+)? ?(Z|[+-]\d\d(:?\d\d)?)$")
# Hours ahead of UTC. CST, IST, BST and AST each stand for several zones, so they are left out.
_ZONE_OFFSETS = {
    **{"UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2, "EET": 2, "EEST": 3},
    **{"EST": -5, "EDT": -4, "CDT": -5, "MST": -7, "MDT": -6, "PST": -8, "PDT": -7, "HST": -10},
    **{"MSK": 3, "SGT": 8, "HKT": 8, "JST": 9, "KST": 9, "AEST": 10, "AEDT": 11},
    **{"NZST": 12, "NZDT": 13},
}
_get_zone_names = cache(available_timezones)


class Time(Column):
    """A time, in UTC unless it has an offset or a zone. A number is Unix time or a day's serial."""

    expected = "a date or time, such as 2026-01-31 or 2026-01-31 14:05:00"

    def parse_cells(self, cells: pl.Series, search: Search) -> pl.Series:
        if cells.dtype in (pl.Date, pl.Datetime):
            return cells.cast(_UTC)
        text = cells.cast(pl.String)
        times = _parse_like_first(text, search)
        if times.null_count() > text.null_count():
            text = mask_invalid(text.str.strip_chars(), times.is_null() & ~is_missing(text))
        # Each pass reads the cells that are written like the first one still unread.
        while (unread := mask_invalid(text, times.is_null())).count():
            more = _parse_like_first(unread, search)
            if not more.count():
                break
            times = times.fill_null(more)
        return times


def _parse_like_first(text: pl.Series, search: Search) -> pl.Series:
    first = str(text.first(ignore_nulls=True))
    if ":" in first and (suffix := _ZONE_SUFFIX.search(first)):
        local = mask_invalid(text, text.str.ends_with(suffix[0])).str.strip_suffix(suffix[0])
        times = _parse_like_first(local, search)
        has_offset = _OFFSET_SUFFIX.search(first[: suffix.start()])
        return times if has_offset else _convert_from_zone(times, suffix[1].strip("[]"), search)
    time_format = _detect_format(first, search)
    if time_format is None:
        return _parse_numbers(text)
    times = _parse_text(text, time_format)
    return mask_invalid(
        times, times >= _EARLIEST
    )  # %Y would also take the 01 or the 24 of 01/02/24


def _convert_from_zone(local_times: pl.Series, zone: str, search: Search) -> pl.Series:
    """An hour that occurs twice at the end of summer time is read as the first."""
    if zone in _ZONE_OFFSETS:
        return local_times - timedelta(hours=_ZONE_OFFSETS[zone])
    if zone not in _get_zone_names():
        row, cell = search(pl.escape_regex(zone)) or (0, zone)
        raise AmbiguousColumn(
            f"has {cell!r} in row {row}, and {zone!r} does not name one time zone; "
            "write an offset such as -06:00 or a name such as America/Chicago"
        )
    zoned = local_times.dt.replace_time_zone(zone, ambiguous="earliest", non_existent="null")
    return zoned.cast(_UTC)


def _parse_numbers(text: pl.Series) -> pl.Series:
    number = pl.lit(text.cast(pl.Float64, strict=False))
    microseconds = (
        pl.when(number.is_between(0, 1e5))
        .then((number - _SPREADSHEET_1970) * _DAY)
        .when(number.is_between(1e8, 1e10))
        .then(number * 1e6)
        .when(number.is_between(1e11, 1e13))
        .then(number * 1e3)
        .when(number.is_between(1e14, 1e16))
        .then(number)
        .when(number.is_between(1e17, 1e19))
        .then(number / 1e3)
    )
    compact = _parse_text(mask_invalid(text, text.str.len_bytes() == len("20260131")), "%Y%m%d")
    return pl.select(microseconds.round().cast(pl.Int64).cast(_UTC).fill_null(compact)).to_series()


def _parse_text(text: pl.Series, time_format: str) -> pl.Series:
    return text.str.to_datetime(
        time_format, time_unit="us", time_zone="UTC", strict=False, cache="%M" not in time_format
    )


def _detect_format(cell: str, search: Search) -> str | None:
    date = next(
        (time_format for shape, time_format in _DATES.items() if re.match(shape + r"(?!\d)", cell)),
        None,
    )
    if slashed := re.match(_SLASHED + r"(\d{4}|\d\d)(?!\d)", cell):
        order = ("%d", "%m") if _is_day_first(search) else ("%m", "%d")
        date = slashed[1].join([*order, "%Y" if len(slashed[2]) == 4 else "%y"])
    return date and _detect_clock_format(date, re.sub(r"\d", "1", cell))


@lru_cache(maxsize=256)
def _detect_clock_format(date: str, cell: str) -> str | None:
    """The whole format of a cell, which has ones for digits so that cells share the answer."""
    time_formats = [date + clock for separator, clock in _CLOCKS if separator in cell]
    return next(
        (
            time_format
            for time_format in time_formats
            if _parse_text(pl.Series([cell]), time_format).count()
        ),
        None,
    )


def _is_day_first(search: Search) -> bool:
    past_twelve = r"(1[3-9]|[23]\d)"
    day_first = search(rf"^\s*{past_twelve}[/-]\d\d?[/-]")
    month_first = search(rf"^\s*\d\d?[/-]{past_twelve}[/-]")
    if day_first and month_first:
        raise AmbiguousColumn(
            f"mixes orders of day and month: row {day_first[0]} has {day_first[1]!r} "
            f"and row {month_first[0]} {month_first[1]!r}"
        )
    if not day_first and not month_first and (first := search(rf"^\s*{_SLASHED}")):
        raise AmbiguousColumn(
            f"is ambiguous: {first[1]!r} in row {first[0]} may start with the day or the month; "
            "write dates like 2026-01-31"
        )
    return day_first is not None
