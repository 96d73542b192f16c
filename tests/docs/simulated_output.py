"""Compares two printouts of a simulation, whose seeded draws may differ between numpy versions."""

import math
import re
from itertools import groupby

STANDARD_ERRORS = 3.5
FIGURE = re.compile(r"(?<= )[+-]?\d[\d,]*(?:\.\d+)?%?(?= |$)")


def parse_line(line):
    """Return the tokens of `line` and its figures. Only a row of a table has figures."""
    if "   " not in line:
        return tuple(line.strip("─").split()), []
    return tuple(FIGURE.sub("#", line).split()), FIGURE.findall(line)


def parse_figure(text):
    return float(text.rstrip("%").replace(",", ""))


def compute_tolerance(text, column, run_count):
    """Return how far two estimates of the figure `text`, from `run_count` runs each, may differ.

    A run's standard deviation is taken to be at most twice the figure, or a third of the largest in
    its `column`. For a percentage it is at most that of a share of 0 or 1.
    """
    value = abs(parse_figure(text))
    deviation = max(2 * value, max(abs(parse_figure(other)) for other in column) / 3)
    if text.endswith("%"):
        deviation = math.sqrt(max(value * (100 - value), 100))
    rounding = 10.0 ** -len(text.rstrip("%").partition(".")[2])
    return STANDARD_ERRORS * deviation * math.sqrt(2 / run_count) + rounding


def find_mismatches(shown_lines, printed_lines):
    """Return the `shown_lines` that no printed line matches. The first starts with the runs."""
    run_count = parse_figure(shown_lines[0].split()[0])
    printed = [parse_line(line) for line in printed_lines]
    mismatches = []
    for _, table in groupby(filter(None, shown_lines), lambda line: "─" in line):
        rows = [(line, *parse_line(line)) for line in table]
        for line, tokens, figures in rows:
            peers = [other for _, _, other in rows if len(other) == len(figures)]
            columns = zip(figures, zip(*peers, strict=True), strict=True)
            tolerances = [compute_tolerance(text, column, run_count) for text, column in columns]
            candidates = (other for other_tokens, other in printed if other_tokens == tokens)
            if not any(is_within(figures, other, tolerances) for other in candidates):
                mismatches.append(line)
    return mismatches


def is_within(expected, actual, tolerances):
    return all(
        abs(parse_figure(left) - parse_figure(right)) <= tolerance
        for left, right, tolerance in zip(expected, actual, tolerances, strict=True)
    )
