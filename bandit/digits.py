"""The precision of printed figures. It imports no numpy, so that commands start quickly."""

MIN_DIGITS = 4
_MAX_DIGITS = 12


def count_digits(*values: float | None) -> int:
    """Return the fewest significant digits, 4 or more, that tell `values` apart."""
    numbers = [value for value in values if value is not None]

    def count_distinct(digits: int) -> int:
        return len({f"{value:.{digits}g}" for value in numbers})

    distinct_count = count_distinct(_MAX_DIGITS)
    return next(
        n for n in range(MIN_DIGITS, _MAX_DIGITS + 1) if count_distinct(n) >= distinct_count
    )
