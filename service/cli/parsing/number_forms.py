"""Numbers as people type them. Each function is a `parser` for one kind of option.

An option's default passes through its parser too, so each takes a number as well as text.
"""

import math
import re
from collections.abc import Mapping
from decimal import Decimal

from bandit.errors import InvalidInput

_HUNDREDTH = Decimal("0.01")
_MULTIPLES = {"k": 10**3, "m": 10**6}
_SECONDS = {"s": 1, "m": 60, "min": 60, "h": 3_600, "d": 86_400, "w": 604_800}
_GROUPED = r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"


def parse_number(text: str | float) -> float:
    """Parse `text` such as 0.05 or 5%."""
    return float(_parse_decimal(text, {"%": _HUNDREDTH}, "a number"))


def parse_significance(text: str | float) -> float:
    """Parse `text` as a false positive rate, and reject a confidence level."""
    if (rate := parse_number(text)) > 0.5:
        raise InvalidInput(
            f"this is the false positive rate, at most 0.5: 95% confidence is 0.05, not {rate:g}"
        )
    return rate


def parse_effect(text: str | float) -> float:
    """Parse `text` as an absolute difference: 0.005, or 0.5pp for percentage points."""
    if "%" in str(text):
        raise InvalidInput(
            f"{text} could be absolute or relative: write the absolute effect, "
            f"as in {parse_number(text):g} or {100 * parse_number(text):g}pp"
        )
    return float(_parse_decimal(text, {"pp": _HUNDREDTH}, "a number"))


def parse_days(text: str | float) -> float:
    """Parse `text` such as 14, 14d or 2w."""
    return float(_parse_decimal(text, {"d": 1, "w": 7}, "a number of days, such as 14 or 2w"))


def parse_seconds(text: str | float) -> float:
    """Parse `text` such as 3600, 90min, 12h, 14d or 2w."""
    return float(_parse_decimal(text, _SECONDS, "a time, such as 3600, 12h or 14d", is_large=True))


def parse_amount(text: str | float) -> float:
    """Parse `text` as an average count: 2.5, 5,000 or 5k."""
    return float(_parse_decimal(text, _MULTIPLES, "a number, such as 5000 or 5k", is_large=True))


def parse_count(text: str | float) -> int:
    """Parse `text` as a count: 100000, 100_000, 100,000, 1e5, 100k or 0.1M."""
    return _parse_whole(text, _MULTIPLES)


def parse_integer(text: str | float) -> int:
    """Parse `text` as a whole number with no suffix, which could be a unit, as in 512M."""
    return _parse_whole(text, {})


def _parse_whole(text: str | float, units: Mapping[str, int]) -> int:
    value = _parse_decimal(text, units, "a whole number", is_large=True)
    if value != int(value):
        raise InvalidInput(f"{text!r} is not a whole number")
    return int(value)


def _parse_decimal(
    text: str | float, units: Mapping[str, int | Decimal], expected: str, is_large: bool = False
) -> Decimal:
    """With `is_large`, 1,500 is valid and 1.500 ambiguous. Elsewhere it is the reverse."""
    normalized = str(text).strip().lower().replace("\N{MINUS SIGN}", "-")
    unit = next((unit for unit in units if normalized.endswith(unit)), "")
    digits = normalized.removesuffix(unit).strip()
    mark = "." if is_large and not unit else ","
    if isinstance(text, str) and re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}[{mark}]\d{{3}}", digits):
        thousands, fraction = digits.replace(mark, ""), digits.replace(mark, ".") + "0"
        raise InvalidInput(f"{text!r} is ambiguous: write {thousands}{unit} or {fraction}{unit}")
    if re.fullmatch(_GROUPED, digits):
        digits = digits.replace(",", "")
    try:
        value = Decimal(digits) * units.get(unit, 1)
    except ArithmeticError:
        value = Decimal("nan")
    if not math.isfinite(value):
        advice = ": the decimal mark is a point" if re.fullmatch(r"-?\d+,\d+", digits) else ""
        raise InvalidInput(f"{text!r} is not {expected}{advice}")
    return value
