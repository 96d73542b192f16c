"""The CPU time of `build_report`.

python benchmarks/verdicts.py
"""

import itertools
import statistics
import time
import timeit

import numpy as np

from bandit.analysis import (
    Aggregates,
    CellMoments,
    Cells,
    Progress,
    Rules,
    build_report,
)
from bandit.experiment import DAY, Metric

SEGMENTS = {"device": ("mobile", "desktop"), "region": ("north", "south", "east", "west")}


def build_final_progress(periods):
    return Progress(periods * DAY, tuple(DAY * np.arange(1, periods + 1)), periods, True, DAY, 0)


def build_busy_test(design, periods):
    """Five metrics and two segments over a million units. The primary has CUPED and quarters."""
    rng = np.random.default_rng(0)
    parts = tuple((name, value) for name, values in SEGMENTS.items() for value in values)
    shares = np.array([1, *(1 / len(SEGMENTS[name]) for name, _ in parts)])
    arm, period, part = np.array(list(itertools.product((0, 1), range(periods), range(7)))).T
    units = (500_000 / periods * shares[part]).astype(int)

    def draw_moments(*columns):
        values = rng.random((len(units), 200, len(columns)))
        centred = values - values.mean(axis=1, keepdims=True)
        scatter = centred.transpose(0, 2, 1) @ centred * units[:, None, None] / 200
        mean = rng.normal(0.5, 0.29 / np.sqrt(units[:, None]), (len(units), len(columns)))
        return CellMoments(columns, mean, scatter)

    metrics = {
        Metric(name="revenue", kind="sum", role="primary"): draw_moments(
            "value", "value:1", "value:2", "value:3", "covariate", "has_covariate"
        ),
        Metric(name="click"): draw_moments("value"),
        Metric(name="orders", kind="sum"): draw_moments("value"),
        Metric(name="crash", role="guardrail", goal="lower", margin=0.01): draw_moments("value"),
        Metric(name="wait", kind="mean", role="guardrail", goal="higher", margin=5): draw_moments(
            "value", "events"
        ),
    }
    by_name = {metric.name: cells for metric, cells in metrics.items()}
    data = Aggregates(("control", "new"), parts, Cells(arm, period, part, units), by_name)
    rules = Rules("control", tuple(metrics), mde=1e-3, design=design, min_duration_seconds=99 * DAY)
    return data, rules, build_final_progress(periods)


def measure_speed():
    for design, periods in ("fixed", 28), ("sequential", 56):
        inputs = build_busy_test(design, periods)
        times = timeit.repeat(
            lambda inputs=inputs: build_report(*inputs),
            timer=time.process_time,
            number=1,
            repeat=100,
        )
        print(f"{design}, {periods} periods: median {1e3 * statistics.median(times):.1f} ms of CPU")


if __name__ == "__main__":
    measure_speed()
