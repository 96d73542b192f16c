from datetime import UTC, datetime

import polars as pl
import pytest

from bandit.errors import InvalidInput
from bandit.tables import ROW, Boolean, Count, Label, Number, Text, Time, read_columns


def read_values(kind, cells, required=True):
    table = pl.LazyFrame({"x": cells, "other": "filled"}).with_row_index(ROW, 1)
    return read_columns(table, {"x": kind("x", required)})["x"].to_list()


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1e3", " 2 ", "+3", "\N{MINUS SIGN}4", "\N{FULLWIDTH DIGIT FIVE}"], [1e3, 2, 3, -4, 5]),
        (["1,234", "12.5"], [1234, 12.5]),
        (["1,234", "12,5"], [1.234, 12.5]),
        (["1,234", "0,125"], [1.234, 0.125]),
        (["1,234", "1,000,000"], [1234, 1e6]),
        (["1.234", "1.234,5"], [1234, 1234.5]),
        (["1\N{NO-BREAK SPACE}234,5", "1,5E+03"], [1234.5, 1500]),
        (["1.234", "2"], [1.234, 2]),
        (["$1,100.85", "-$3", "$-2", "0", "$1,000"], [1100.85, -3, -2, 0, 1000]),
        (["1.100,85\N{NO-BREAK SPACE}€", "1.000 €", "€ 2,5"], [1100.85, 1000, 2.5]),
        (["10.7%", "-5 %", "0", "1,000.5%"], [0.107, -0.05, 0, 10.005]),
        (["10,7%", "1,234%"], [0.107, 0.01234]),
        (["10,7\N{FULLWIDTH PERCENT SIGN}", "5%"], [0.107, 0.05]),
        (["($1,005.00)", " $-   ", "$ (2.50)", "$3.00"], [-1005, 0, -2.5, 3]),
        (["(1.005,5 €)", "- €", "(2) €"], [-1005.5, 0, -2]),
        (["(5.5%)", "1%"], [-0.055, 0.01]),
        (["Yes", "no", "TRUE", "f"], [1, 0, 1, 0]),
        (["NA", "", None, "NaN", "null", "1"], [None] * 5 + [1]),
        ([float("nan"), 1.0], [None, 1]),
        ([True, None], [1, None]),
    ],
)
def test_numbers(cells, values):
    assert read_values(Number, cells, required=False) == values


def test_counts_may_group_thousands():
    assert read_values(Count, ["12,000", "980"]) == [12_000, 980]
    assert read_values(Count, ["12.000", "1.200.000"]) == [12_000, 1_200_000]


def test_a_decimal_comma_far_down_cannot_change_what_came_before():
    with pytest.raises(InvalidInput, match=r"row 70001 has '1,5' and row 1 '1\.234'"):
        read_values(Number, ["1.234"] * 70_000 + ["1,5"])


def test_ids_and_labels():
    assert read_values(Text, [7.0, 1.5]) == ["7", "1.5"]
    assert read_values(Text, [2**62 + 1]) == [str(2**62 + 1)]
    labels = [" e\N{COMBINING ACUTE ACCENT} ", "None", " "]
    assert read_values(Label, labels, required=False) == ["é", "None", None]


@pytest.mark.parametrize(
    "cells",
    [
        ["2026-02-01", "2026-01-31"],
        ["2026-02-01T00:00:00Z", "2026-01-31 01:00:00.000+01:00"],
        ["2026-02-01 00:00:00 UTC", "2026-01-31 00:00"],
        ["2026-02-01 01:00:00 Europe/Paris", "2026-01-30 19:00 America/New_York"],
        ["2026-02-01T01:00:00+01:00[Europe/Paris]", "2026-01-31 01:00:00 +0100 CET"],
        ["1/31/2026 4:00 PM PST", "2026-01-31 00:00:00 GMT"],
        ["01/02/2026", "31/01/2026"],
        ["2/1/2026 12:00 AM", "1/31/26"],
        ["01.02.2026", "31.01.26"],
        ["2026/02/01", "31/01/26"],
        ["1 Feb 2026", "January 31, 2026"],
        ["01-Feb-26", "20260131"],
        [46054, 46053],
        ["1769904000", "1769817600000"],
        [datetime(2026, 2, 1), datetime(2026, 1, 31)],
        [datetime(2026, 2, 1).date(), datetime(2026, 1, 31).date()],
    ],
)
def test_times(cells):
    assert read_values(Time, cells) == [
        datetime(2026, 2, 1, tzinfo=UTC),
        datetime(2026, 1, 31, tzinfo=UTC),
    ]


@pytest.mark.parametrize(
    ("kind", "cells", "message"),
    [
        (Number, ["1", "12 EUR"], "row 2 of column 'x' has '12 EUR', where a number"),
        (Number, ["1", "inf"], "row 2 .* has 'inf'"),
        (Number, ["1", "1e300"], "row 2 .* has '1e300'"),
        (Number, ["1", "#DIV/0!"], "row 2 .* has '#DIV/0!'"),
        (Number, ["1", "1,234"], "ambiguous: the comma of '1,234' in row 2"),
        (Number, ["1.5", "1,5"], "mixes decimal marks"),
        (Number, ["$1", "£2"], "mixes currencies: row 1 has '\\$1' and row 2 '£2'"),
        (Number, ["5%", "7"], "mixes percentages and other numbers: row 1 has '5%' and row 2 '7'"),
        (Number, ["5\N{FULLWIDTH PERCENT SIGN}", "7"], "mixes percentages and other numbers"),
        (Number, ["5%", "\N{FULLWIDTH DIGIT SEVEN}"], "mixes percentages and other numbers"),
        (Number, ["980 €", "1.200 €"], "the point of '1.200 €' in row 2"),
        (Number, ["$980", "$1,200"], "ambiguous: the comma of"),
        (Number, ["$1", "$"], "row 2 .* where a number"),
        (Number, [[1], [2]], "lists or records"),
        (Count, ["1", "1.5"], "row 2 .* whole number"),
        (Count, ["12.000", "980"], "the point of '12.000' in row 1"),
        (Number, ["1", "(-2)"], "row 2 .* where a number"),
        (Number, ["1", "-"], "row 2 .* where a number"),
        (Time, ["2026-01-01 10:00 CST"], "row 1, and 'CST' does not name one time zone"),
        (Boolean, ["1", "2"], "row 2 .* true or false"),
        (Time, ["01/02/2026", "02/02/2026"], "'01/02/2026' in row 1 may start with the day or"),
        (Time, ["13/02/2026", "02/13/2026"], "mixes orders of day and month"),
        (Time, ["2026-01-01", "2026-02-30"], "row 2 .* has '2026-02-30'"),
        (Time, ["2026-01-01", "soon"], "row 2 .* has 'soon'"),
    ],
)
def test_a_cell_that_is_wrong_or_ambiguous_is_named(kind, cells, message):
    with pytest.raises(InvalidInput, match=message):
        read_values(kind, cells, required=False)
