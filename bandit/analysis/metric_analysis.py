"""One metric's cells, summed into groups and compared between arms.

Arrays here end in an axis of arms, or of challengers once arms have been compared.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Final, Literal

import numpy as np

from bandit.analysis.aggregates import AGE_STEPS, Aggregates, CellMoments, Progress, Rules
from bandit.experiment import Metric
from bandit.metric import get_goal_sign
from bandit.stats.covariates import (
    IMBALANCE_ALARM,
    Slopes,
    adjust_for_covariates,
    compute_balance_p_values,
    fit_slopes,
)
from bandit.stats.differences import (
    THIN_COUNT,
    ParametricTest,
    compute_min_expected_count,
    estimate_always_valid_difference,
    estimate_difference,
    make_always_valid,
)
from bandit.stats.estimate import Difference
from bandit.stats.summary import Flags, Floats, Summaries
from bandit.stats.totals import UNCLUSTERED, Average, Indices, Totals

Test = Literal[ParametricTest, "ks", "mann-whitney"]
RANK_TESTS: Final = ("ks", "mann-whitney")  # they need each unit's value, not sums

# The effect that a test finds with 80% power is 2.8 standard errors at its planned size.
_PLANNED_MIXING = 2.8**2
_UNITS_WITHOUT_A_PLAN = 10_000


@dataclass(frozen=True)
class AnalysisContext:
    """The data and the rules, with what every metric shares."""

    data: Aggregates
    rules: Rules
    always_valid: bool
    test: Test = "auto"
    progress: Progress | None = None

    @cached_property
    def control(self) -> list[int]:
        return [self.data.arms.index(self.rules.control)]

    @cached_property
    def challengers(self) -> list[int]:
        return [arm for arm in range(len(self.data.arms)) if arm not in self.control]

    @cached_property
    def challenger_names(self) -> list[str]:
        return [self.data.arms[arm] for arm in self.challengers]

    @cached_property
    def overall_cells(self) -> Flags:
        """The cells that count each unit once."""
        return np.asarray((self.data.cells.part == 0) & (self.data.cells.units > 0))

    @cached_property
    def period_count(self) -> int:
        return int(self.data.cells.period[self.overall_cells].max(initial=-1)) + 1

    @cached_property
    def is_clustered(self) -> bool:
        cluster = self.data.cells.cluster
        return cluster is not None and bool((cluster != UNCLUSTERED).any())

    @property
    def practical_effect(self) -> float | None:
        rules = self.rules
        return rules.mde if rules.practical_effect is None else rules.practical_effect

    @cached_property
    def analyses(self) -> list[MetricAnalysis]:
        """The primary metric, and then the others in their order."""
        metrics = sorted(self.rules.metrics, key=lambda metric: metric.role != "primary")
        return [MetricAnalysis(self, metric, self.data.metrics[metric.name]) for metric in metrics]

    def count_enrolled(self, period_count: int) -> Floats:
        """Return the units in [period, arm], for the first `period_count`."""
        cells, arm_count = self.data.cells, len(self.data.arms)
        rows = self.overall_cells & (cells.period < period_count)
        slots = cells.period[rows] * arm_count + cells.arm[rows]
        return (
            np.bincount(slots, cells.units[rows], period_count * arm_count)
            .reshape(-1, arm_count)
            .astype(float)
        )

    def split_arms(self, arms: Summaries) -> tuple[Summaries, Summaries]:
        """Return the summaries in `arms` of control and of the challengers."""
        return arms[..., self.control], arms[..., self.challengers]

    def compute_mixing(self, units: Floats) -> Floats:
        """Return the mixing for `units` that tunes an always-valid test to the planned size."""
        required = self.rules.required_units
        planned = sum(required.values()) if required else _UNITS_WITHOUT_A_PLAN
        mixing: Floats = _PLANNED_MIXING * units.sum(axis=-1, keepdims=True) / planned
        return mixing


@dataclass(frozen=True)
class Reading:
    """One metric in some groups of units."""

    totals: Totals
    raw: Summaries
    adjusted: Summaries  # by CUPED; otherwise `raw` itself
    is_binary: bool  # whether `adjusted` counts independent successes and failures
    slopes: Slopes | None
    balance_p_values: Floats | None = None  # of the covariate, as [look, 1, challenger]

    @property
    def is_imbalanced(self) -> bool:
        """Whether the covariate differs between the arms at the last look."""
        p_values = self.balance_p_values
        return p_values is not None and bool((p_values[-1] < IMBALANCE_ALARM).any())


@dataclass(frozen=True)
class MetricAnalysis:
    context: AnalysisContext
    metric: Metric
    moments: CellMoments

    @property
    def sign(self) -> int:
        """The direction in which the metric improves."""
        return get_goal_sign(self.metric.goal)

    @property
    def is_ratio(self) -> bool:
        return "events" in self.moments.columns

    @property
    def is_binary(self) -> bool:
        """Whether each randomised draw is one success or failure."""
        return self.metric.kind == "binary" and not self.is_ratio and not self.context.is_clustered

    @property
    def has_ages(self) -> bool:
        return "value:1" in self.moments.columns

    @property
    def test_applies(self) -> bool:
        """Whether the test that the user named can judge this metric."""
        context = self.context
        if context.test == "auto" or context.always_valid:
            return False
        if context.test in RANK_TESTS:
            return not self.is_ratio and not context.is_clustered
        return self.is_binary or context.test not in ("fisher", "chi-square")

    def sum_cells(
        self,
        rows: Flags,
        group: Indices | int = 0,
        groups: int = 1,
        *,
        looks: Indices | None = None,
        ages: bool = False,
    ) -> Totals:
        """Sum the cells in `rows` as [look, group, arm]. A look holds the periods before it."""
        cells, arm_count = self.context.data.cells, len(self.context.data.arms)
        rows = rows & (cells.units > 0)
        if looks is not None:
            rows &= cells.period < looks[-1]
        columns = self.moments.columns
        column_indices = np.flatnonzero([ages or ":" not in name for name in columns])
        index = np.flatnonzero(rows)
        pooled, with_counts = self.moments.cluster_products, np.append([0, 1], column_indices + 2)
        if pooled is not None:
            pooled = pooled[np.ix_(index, with_counts, with_counts)]
        totals = Totals.from_cells(
            tuple(columns[column] for column in column_indices),
            cells.units[index],
            self.moments.mean[np.ix_(index, column_indices)],
            self.moments.scatter[np.ix_(index, column_indices, column_indices)],
            group=(group * arm_count + cells.arm)[index],
            groups=groups * arm_count,
            cluster=None if cells.cluster is None else cells.cluster[index],
            cluster_products=pooled,
            step=None if looks is None else np.searchsorted(looks, cells.period[index], "right"),
            steps=1 if looks is None else len(looks),
        )
        size = len(totals.columns)
        return totals.with_products(totals.products.reshape(-1, groups, arm_count, size, size))

    def compute_average(self, totals: Totals, start: int = 0, stop: int = AGE_STEPS) -> Average:
        """Return the metric over quarters `start` to `stop` of each unit's window."""

        def select_range(name: str) -> Floats:
            return totals.select_column(
                f"{name}:{start}" if start else name, minus=f"{name}:{stop}"
            )

        weight = select_range("events") if self.is_ratio else totals.select_column("units")
        return totals.compute_average(select_range("value"), weight, self.moments.origin)

    def read_totals(self, totals: Totals, slopes: Slopes | None = None) -> Reading:
        """Return the means of `totals`, adjusted by CUPED if `slopes` is given."""
        average = self.compute_average(totals)
        raw = totals.summarize_average(average)
        if slopes is None:
            return Reading(totals, raw, raw, self.is_binary, None)
        adjusted = totals.summarize_average(adjust_for_covariates(totals, average, slopes))
        return Reading(totals, raw, adjusted, False, slopes)

    def read_looks(self, looks: Indices, *, parts: bool) -> Reading:
        """Return the metric at `looks` as [look, part, arm]. Without `parts`, only part 0.

        CUPED is fitted to part 0.
        """
        data = self.context.data
        if parts:
            totals = self.sum_cells(
                data.cells.units > 0, data.cells.part, len(data.parts) + 1, looks=looks
            )
        else:
            totals = self.sum_cells(self.context.overall_cells, looks=looks)
        if "covariate" not in totals.columns or self._needs_counts(totals):
            return self.read_totals(totals)
        overall = totals[:, :1]
        balance = compute_balance_p_values(overall, self.context.control, self.context.challengers)
        slopes = fit_slopes(overall, self.compute_average(overall))
        slopes = slopes.clear_where((balance < IMBALANCE_ALARM).any(axis=-1, keepdims=True))
        return replace(self.read_totals(totals, slopes), balance_p_values=balance)

    def _needs_counts(self, totals: Totals) -> bool:
        """Return whether `totals` gets a test of counts or ranks, which takes no covariate."""
        if self.test_applies:
            return self.context.test not in ("z", "student", "welch")
        if self.context.always_valid or not self.is_binary:
            return False
        arms = self.context.split_arms(self.read_totals(totals[:, :1]).raw)
        return bool((compute_min_expected_count(*arms) < THIN_COUNT).any())

    def compare_fixed(self, arms: Summaries, is_binary: bool) -> Difference:
        """Compare each challenger in `arms` with control, as if the data were read only once."""
        test = self.context.test
        if self.context.always_valid and is_binary:
            test = "z"
        elif not self.test_applies or test in RANK_TESTS:
            test = "auto"
        return estimate_difference(*self.context.split_arms(arms), binary=is_binary, test=test)

    def compare_arms(self, arms: Summaries, is_binary: bool, units: Floats) -> Difference:
        """Compare each challenger with control. `units` are those of the whole look, by arm."""
        context = self.context
        if not context.always_valid:
            return self.compare_fixed(arms, is_binary)
        tau: Floats | float | None = context.rules.mde
        if tau is None or self.metric.role != "primary":
            if not is_binary:
                return make_always_valid(
                    self.compare_fixed(arms, is_binary), context.compute_mixing(units)
                )
            tau = np.sqrt(
                context.compute_mixing(units)
                * self.compare_fixed(arms, is_binary).compute_null_variance(0.0)
            )
        return estimate_always_valid_difference(
            *context.split_arms(arms), binary=is_binary, tau=tau
        )
