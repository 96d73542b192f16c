"""One confirm test on simulated arms, sized and judged by the server's own code."""

from collections.abc import Callable
from functools import partial
from typing import Literal

import numpy as np

from bandit.analysis import (
    Aggregates,
    CellMoments,
    Cells,
    Progress,
    Report,
    Rules,
    build_report,
    compute_required_units,
)
from bandit.analysis.schedule import PLANNED_LOOKS, SEQUENTIAL_SIZE
from bandit.experiment import DAY, Metric, Plan
from bandit.policy.arrays import Floats, Ints
from simulations.returning import Population, ReturningTest
from simulations.true_arms import TrueArms

_MIN_RATE = 1e-6  # a test cannot be sized at a rate of exactly 0 or 1
_MIN_VARIANCE = 1e-30
_METRIC_NAME = "reward"


def build_rules(
    plan: Plan, weights: dict[str, float], arms: TrueArms, baseline: float, variance: float
) -> Rules:
    """Size `plan` for the metric of `arms`, whose control has `baseline` and `variance`.

    Control is the first of `weights`. A period lasts a day, and rewards arrive within it.
    """
    control = next(iter(weights))
    kind: Literal["sum", "binary"] = "sum" if arms.is_valued else "binary"
    if kind == "binary":
        effect = arms.sign * plan.mde
        baseline = np.clip(baseline, _MIN_RATE - min(effect, 0), 1 - _MIN_RATE - max(effect, 0))
    required = compute_required_units(
        kind=kind,
        ratio=False,
        baseline=baseline,
        variance=max(variance, _MIN_VARIANCE),
        mde=plan.mde,
        goal=arms.goal,
        significance=plan.significance,
        power=plan.power,
        weights=weights,
        control=control,
    )
    metric = Metric(name=_METRIC_NAME, kind=kind, role="primary", goal=arms.goal)
    sizes = {"weights": weights, "required_units": required}
    duration = {"min_duration_seconds": PLANNED_LOOKS * DAY}
    return Rules.from_plan(control, [metric], dict(plan) | sizes | duration)


def run_test(
    rules: Rules,
    arms: TrueArms,
    rng: np.random.Generator,
    *,
    peek: bool = False,
    population: Population | None = None,
) -> Report:
    """Return the first final report of a test of `arms`, which hold one run, under `rules`.

    With `peek` a report is read after every period, else only at the end. Without a returning
    `population`, each unit is seen once.
    """
    build_inputs: Callable[[int], tuple[Aggregates, Progress]]
    if population is None:
        units = _draw_enrolments(rules, rng)
        successes = rng.binomial(units, arms.rates[:, 0]).astype(np.float64)
        sums = arms.draw_values(successes[..., None], rng)[..., 0]
        period_count, build_inputs = len(units), partial(_build_inputs, rules, units, sums)
    else:
        test = ReturningTest.draw_units(population, rules, arms.rates[:, 0], rng)
        period_count, build_inputs = len(test.counts), test.build_inputs
    reports = (
        build_report(aggregates, rules, progress)
        for aggregates, progress in map(
            build_inputs, range(1 if peek else period_count, period_count + 1)
        )
    )
    return next(report for report in reports if report.verdict)


def _draw_enrolments(rules: Rules, rng: np.random.Generator) -> Ints:
    """Return units as [period, arm]. Enrolment goes on until every arm has its size."""
    assert rules.weights and rules.required_units  # noqa: S101
    shares, required = (
        np.array(list(each.values())) for each in (rules.weights, rules.required_units)
    )
    size_multiple = SEQUENTIAL_SIZE if rules.design == "sequential" else 1
    units = rng.multinomial(
        -(-int(required.sum()) // PLANNED_LOOKS), shares, size_multiple * PLANNED_LOOKS
    )
    while (shortfall := ((size_multiple * required - units.sum(axis=0)) / shares).max()) > 0:
        units[-1] += rng.multinomial(int(np.ceil(shortfall)), shares)
    return units


def _build_inputs(
    rules: Rules, units: Ints, sums: Floats, period_count: int
) -> tuple[Aggregates, Progress]:
    is_closed, arm_count = period_count == len(units), units.shape[1]
    units, (totals, squares) = units[:period_count], sums[:, :period_count]
    period, arm = np.divmod(np.arange(units.size), arm_count)
    means = totals / np.maximum(units, 1)
    scatter = np.maximum(squares - totals * means, 0).reshape(-1, 1, 1)
    data = Aggregates(
        arms=tuple(rules.weights or ()),
        parts=(),
        cells=Cells(arm, period, np.zeros_like(arm), units.ravel()),
        metrics={_METRIC_NAME: CellMoments(("value",), means.reshape(-1, 1), scatter)},
    )
    ends = tuple(DAY * day for day in range(1, period_count + 1))
    return data, Progress(ends[-1], ends, period_count, is_closed, 0.0, 0.0)
