"""How figures are written in a report's sentences."""

import math
from collections.abc import Callable, Sequence

from bandit.analysis.report import Interval
from bandit.digits import MIN_DIGITS, count_digits
from bandit.experiment import DAY, HOUR


def format_number(value: float | None, *, signed: bool = False, digits: int = MIN_DIGITS) -> str:
    """Format `value` to `digits` significant digits, with no exponent at common magnitudes."""
    if value is None:
        return "unknown"
    sign = "+" if signed else ""
    if not 1e-7 < abs(value) < 1e15:
        return f"{value + 0.0:{sign}.{digits}g}"
    decimals = max(digits - 1 - math.floor(math.log10(abs(value))), 0)
    text = f"{value:{sign},.{decimals}f}"
    return text.rstrip("0").removesuffix(".") if decimals else text


def format_duration(seconds: float) -> str:
    """Format `seconds` in the largest unit of which it holds at least two."""
    for name, length in (("days", DAY), ("hours", HOUR), ("minutes", 60)):
        if seconds >= 2 * length:
            return f"{seconds / length:,.0f} {name}"
    return f"{max(math.ceil(seconds), 2)} seconds"


def _format_signed(value: float | None, digits: int) -> str:
    return format_number(value, signed=True, digits=digits)


def format_interval(
    interval: Interval | None, format_end: Callable[[float, int], str] = _format_signed
) -> str:
    """Format `interval`. `format_end` takes an end and its significant digits."""
    low, high = interval or (None, None)
    if low is None:
        return "no interval" if high is None else f"at most {format_end(high, MIN_DIGITS)}"
    if high is None:
        return f"at least {format_end(low, MIN_DIGITS)}"
    digits = count_digits(low, high)
    return " to ".join(format_end(end, digits) for end in (low, high))


def format_p_value(p_value: float | None) -> str:
    """Format `p_value` as "p = X", or as a bound if it is below 0.0001."""
    if p_value is None:
        return "no p-value"
    return "p < 0.0001" if p_value < 1e-4 else f"p = {p_value:.3g}"


def format_segment(segment: str, value: str | None) -> str:
    """Return the clause that selects the units whose `segment` has `value`."""
    return f"where {segment} is {'not given' if value is None else value}"


def join_sentences(sentences: Sequence[str], noun: str) -> str:
    """Join the first three of `sentences`, and count the rest as more `noun`."""
    suffix = f" There are {len(sentences) - 3:,} more {noun}." if len(sentences) > 3 else ""
    return " ".join(sentences[:3]) + suffix
