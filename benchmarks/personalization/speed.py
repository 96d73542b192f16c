"""CPU time of a refit and of a draw, at the sizes that the limits promise.

OPENBLAS_NUM_THREADS=1 python -m benchmarks.personalization.speed
"""

import time
from random import Random

import numpy as np

from bandit.policy import CohortCounts, ModelSettings, build_allocation_table

# Arms, values of each segment, slate size, cells with traffic, rows of counts.
SHAPES = {
    "5 arms, 4 segments": (5, (3, 8, 2, 4), 1, 192, 20_000),
    "5 arms, 10,000 cells": (5, (10, 10, 10, 10), 1, 10_000, 100_000),
    "5 arms, 10 segments, 10,000 cells": (5, (5,) * 10, 1, 10_000, 100_000),
    "10 arms, 300 values": (10, (300,), 1, 300, 50_000),
    "32 arms, 300 values": (32, (300,), 1, 300, 100_000),
    "100 arms, 50 values": (100, (30, 10, 10), 1, 3_000, 100_000),
    "3 of 80": (80, (), 3, 1, 20_000),
    "12 of 1,000": (1_000, (), 12, 1, 100_000),
}
_DRAW_COUNT = 20_000


def build_counts(arm_count, value_counts, slate_size, cell_count, row_count, rng):
    numbers = rng.choice(int(np.prod(value_counts)), cell_count, replace=False)
    cells = np.stack(np.unravel_index(numbers, (1, *value_counts)), axis=1)[:, 1:] + 2
    cells, arm = (
        cells[rng.integers(cell_count, size=row_count)],
        rng.integers(arm_count, size=row_count),
    )
    position = rng.integers(slate_size, size=row_count)
    rates = (
        0.04 * rng.lognormal(0, 0.3, (302, arm_count))[cells[:, :1].sum(1), arm] / (1 + position)
    )
    cohort = rng.integers(50, size=row_count)
    successes = rng.binomial(20, rates)
    return CohortCounts.from_columns(
        arm, 20, successes, cohort=cohort, position=position, segments=cells
    )


def measure_seconds(function, *arguments):
    start = time.process_time()
    result = function(*arguments)
    return time.process_time() - start, result


def measure_draw_microseconds(table, requests):
    random, start = Random(0).random, time.process_time()
    for offset in range(0, len(requests), 50):
        table.draw_arms(requests[offset : offset + 50], random)
    return 1e6 * (time.process_time() - start) / len(requests)


def main():
    print("| Shape | First fit | Refit | Known cell | New cell | Half the arms eligible |")
    print("|---|--:|--:|--:|--:|--:|")
    rng = np.random.default_rng(0)
    for name, shape in SHAPES.items():
        arm_count, value_counts, slate_size = shape[:3]
        counts = build_counts(*shape, rng)
        sizes = tuple(count + 2 for count in value_counts)
        settings = ModelSettings.from_arm_count(
            arm_count, segment_sizes=sizes, slate_size=slate_size
        )
        earlier = counts.select_rows(counts.cohort < 49)
        first_seconds, table = measure_seconds(build_allocation_table, earlier, settings, rng)
        refit_seconds, table = measure_seconds(build_allocation_table, counts, settings, rng, table)

        cells = list(map(tuple, counts.segments[:_DRAW_COUNT].tolist()))
        known = [(cell, None) for cell in cells]
        measure_draw_microseconds(table, known)
        # An index beyond the segment's size is a value that was appended after the fit.
        new = [((400 + index, *cell[1:]), None) for index, cell in enumerate(cells[:500])]
        eligible = [(cell, rng.permutation(arm_count)[::2].tolist()) for cell in cells[:500]]
        new_text = f"{measure_draw_microseconds(table, new):.0f} µs" if sizes else "-"
        print(
            f"| {name} | {1e3 * first_seconds:,.0f} ms | {1e3 * refit_seconds:,.0f} ms "
            f"| {measure_draw_microseconds(table, known):.1f} µs | {new_text} "
            f"| {measure_draw_microseconds(table, eligible):.0f} µs |",
            flush=True,
        )


if __name__ == "__main__":
    main()
