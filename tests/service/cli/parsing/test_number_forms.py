import pytest

from bandit.errors import InvalidInput
from service.cli.parsing.number_forms import (
    parse_amount,
    parse_count,
    parse_days,
    parse_effect,
    parse_integer,
    parse_number,
    parse_seconds,
)


@pytest.mark.parametrize(
    ("form", "value", "spellings"),
    [
        (
            parse_count,
            100_000,
            ["100000", "100_000", "100,000", "1e5", "1E+5", "100k", "0.1M", "100000.0"],
        ),
        (parse_count, 1_234, ["1.234k", "1,234", 1_234]),
        (parse_integer, 2**63 - 1, [str(2**63 - 1)]),
        (parse_amount, 1_234.5, ["1,234.5", "1.2345k"]),
        (parse_number, 0.041, ["0.041", ".041", "4.1%", " 4.1 % ", "4.1e-2"]),
        (parse_number, 1.234, ["1.234"]),
        (parse_number, 1_234_567, ["1,234,567"]),
        (parse_effect, -0.005, ["-0.005", "\N{MINUS SIGN}0.5pp"]),
        (parse_days, 14, ["14", "14d", "2w"]),
        (parse_seconds, 86_400, ["86,400", "86400s", "1440m", "1440min", "24h", "1d"]),
    ],
)
def test_every_unambiguous_spelling_is_read(form, value, spellings):
    assert [form(each) for each in spellings] == [value] * len(spellings)


@pytest.mark.parametrize(
    ("form", "typed", "cause"),
    [
        (parse_count, "10.000", "ambiguous: write 10000 or 10.0000"),
        (parse_count, "1,500k", "ambiguous"),
        (parse_number, "1,234", "ambiguous: write 1234 or 1.2340"),
        (parse_number, "0,005", "the decimal mark is a point"),
        (parse_count, "1,00,000", "not a whole number"),
        (parse_count, "2.5", "not a whole number"),
        (parse_count, "50%", "not a whole number"),
        (parse_integer, "512M", "not a whole number"),
        (parse_days, "3m", "not a number of days"),
        (parse_effect, "2%", "absolute or relative: .* 0.02 or 2pp"),
        *(
            (parse_number, text, "not a number")
            for text in ("", "%", "nan", "snan", "inf", "1e999")
        ),
        (parse_count, "1e99999999999", "not a whole number"),
    ],
)
def test_any_other_names_its_cause(form, typed, cause):
    with pytest.raises(InvalidInput, match=cause):
        form(typed)
