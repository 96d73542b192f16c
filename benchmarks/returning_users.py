"""How often each kind of challenger ships, or is stopped, when users come back.

python -m benchmarks.returning_users [--runs 2000] [--only TEXT]
"""

import argparse
from dataclasses import replace

import numpy as np

from bandit.analysis import ArmSums, CellMoments, build_report, find_breaches
from bandit.analysis.evidence import Evidence
from bandit.analysis.metric_analysis import AnalysisContext
from bandit.experiment import Metric, Plan
from bandit.stats.summary import ignore_float_errors
from simulations.fixed_split import build_rules
from simulations.returning import Population, ReturningTest
from simulations.true_arms import TrueArms

RATE, MDE = 0.1, 0.02
DESIGNS = ("fixed", "sequential")
# A name, the population, the first week's gain in multiples of the mde, and practical_effect.
SCENARIOS = [
    ("Equal arms", Population(), 0, None),
    ("Equal arms, `practical_effect` 0", Population(), 0, 0),
    ("A lasting gain of `mde`", Population(), 1, None),
    ("A lasting gain of twice `mde`", Population(), 2, None),
    ("The same, converting only once", Population(converts_once=True), 2, None),
    ("The same, at 7 visits a week", Population(converts_once=True, visits_per_week=7), 2, None),
    ("Twice `mde`, gone after a week", Population(gain="novelty"), 2, None),
    ("1.25 times `mde`, gone after a week", Population(gain="novelty"), 1.25, None),
    (
        "Twice `mde`, only by converting sooner",
        Population(gain="sooner", converts_once=True),
        2,
        None,
    ),
]


def build_test_rules(design, practical_effect=None):
    plan = Plan(mde=MDE, design=design, practical_effect=practical_effect)
    arms = TrueArms(np.ones((3, 2, 1)), is_valued=False, goal="higher")
    return build_rules(plan, {"control": 0.5, "new": 0.5}, arms, RATE, 0)


def measure_ship_rate(design, population, multiple, practical_effect, runs):
    rules, rng = build_test_rules(design, practical_effect), np.random.default_rng(0)
    rates, shipped = np.array([RATE, RATE + multiple * MDE]), 0
    for _ in range(runs):
        test = ReturningTest.draw_units(population, rules, rates, rng)
        aggregates, progress = test.build_inputs(len(test.counts))
        shipped += build_report(aggregates, rules, progress).verdict == "ship"
    return shipped / runs


def build_guardrail(margin):
    return Metric(name="latency", kind="mean", role="guardrail", goal="lower", margin=margin)


def draw_latencies(rng, shape):
    """Return each unit's total latency and its event count. Units differ in both."""
    events = 1 + rng.poisson(rng.gamma(0.5, 2, shape))
    return rng.gamma(4 * events, rng.lognormal(2.4, 0.4, shape)), events


def draw_latency_moments(rng, units):
    vectors = np.stack(draw_latencies(rng, units.sum()), axis=1)
    starts = units.cumsum() - units
    mean = np.add.reduceat(vectors, starts) / units[:, None]
    centred = vectors - mean.repeat(units, axis=0)
    scatter = np.add.reduceat(centred[:, :, None] * centred[:, None], starts)
    return CellMoments(("value", "events"), mean, scatter)


@ignore_float_errors
def measure_stop_rate(design, margin, runs):
    """Return the share of equal arms that `on_harm` or the design stops, read once a period."""
    rules, rng = build_test_rules(design), np.random.default_rng(0)
    guarded = replace(rules, metrics=(*rules.metrics, build_guardrail(margin)), on_harm="stop")
    stopped = 0
    for _ in range(runs):
        test = ReturningTest.draw_units(Population(), rules, np.array([RATE, RATE]), rng)
        data, progress = test.build_inputs(len(test.counts))
        latency = draw_latency_moments(rng, np.maximum(data.cells.units, 1))
        data = replace(data, metrics=data.metrics | {"latency": latency})
        if design == "sequential":
            alarms = build_report(data, guarded, progress).alarms
            stopped += any(alarm.code == "harm" for alarm in alarms)
        else:  # the test that build_report makes at each read, for all the reads at once
            context = AnalysisContext(data, guarded, always_valid=True)
            stopped += Evidence(context, np.arange(1, len(test.counts) + 1)).breached.any()
    return stopped / runs


def measure_suspension_rate(margin, runs):
    """Return the share of explore runs in which any of three equal challengers is suspended."""
    rng, guardrail, suspended = np.random.default_rng(0), build_guardrail(margin), 0
    looks = np.geomspace(30, 3_000, 30).astype(int)
    for _ in range(runs):
        totals, events = draw_latencies(rng, (looks[-1], 4))
        squares = totals**2 / events * (1 + (events - 1) / (4 * events + 1))  # given the total
        sums = np.stack([events, totals, squares, np.ones_like(events)], axis=1).cumsum(axis=0)
        suspended += any(
            find_breaches({guardrail: ArmSums(*each)}, "abcd", 0) for each in sums[looks - 1]
        )
    return suspended / runs


def print_row(name, shares):
    print(f"| {name} | {' | '.join(f'{share:.2%}' for share in shares)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=2_000)
    parser.add_argument("--only", default="", help="run the rows whose name has this text")
    arguments = parser.parse_args()
    runs = arguments.runs
    print(f"| Ships, of {runs:,} runs | `fixed` | `sequential` |\n|---|--:|--:|")
    for name, *scenario in SCENARIOS:
        if arguments.only in name:
            print_row(name, [measure_ship_rate(design, *scenario, runs) for design in DESIGNS])
    print("\n| A harmless arm is stopped | `fixed` | `sequential` | Explore |\n|---|--:|--:|--:|")
    for margin in (5, 0):
        if arguments.only in (name := f"With a margin of {margin} ms"):
            stopped = [measure_stop_rate(design, margin, runs) for design in DESIGNS]
            print_row(name, [*stopped, measure_suspension_rate(margin, runs)])


if __name__ == "__main__":
    main()
