"""The inputs of a report. Redis, files and the simulator all reduce their units to these cells."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray

from bandit.experiment import POLICY, Metric
from bandit.stats.multiplicity import Correction
from bandit.stats.quantiles import Histogram

AGE_STEPS = 4  # time since enrolment is measured in quarters of the metric's window


@dataclass(frozen=True)
class Cells:
    """Groups of units, one per row. A unit is in part 0 and in one part of each segment.

    `cluster` is given if any clusters were randomised. It is a cluster's index, `UNCLUSTERED` if
    each unit of the cell was randomised alone, or `POOLED` if the cell holds many clusters.
    """

    arm: NDArray[np.int64]  # index into Aggregates.arms
    period: NDArray[np.int64]  # of enrolment, from 0; all 0 when times are unknown
    part: NDArray[np.int64]  # 0 is everyone; p is Aggregates.parts[p - 1]
    units: NDArray[np.int64]
    cluster: NDArray[np.int64] | None = None


@dataclass(frozen=True)
class CellMoments:
    """One metric in every cell: the mean and the centred cross-products of a vector per unit.

    `columns` names the vector's entries:

    - `value`: the unit's total, or 0 or 1. In a ratio it is the total of `event - origin`.
    - `events`: only in a ratio, its denominator.
    - `covariate` and `has_covariate`: only with CUPED. A missing covariate is 0 in both, and a
      present one may be shifted by any constant.
    - `value:1` to `value:3`, with `events:1` to `events:3` in a ratio: only where time since
      enrolment is known. The same, counting what happened from that quarter of the window on.

    `cluster_products` is read in `POOLED` cells. A cluster's running vector is 1, its unit count
    and its units' summed vectors, over one part and the periods so far. The cell holds what its
    period adds to the sum of those vectors' outer products.
    """

    columns: tuple[str, ...]
    mean: NDArray[np.float64]  # [cell, column]
    scatter: NDArray[np.float64]  # [cell, column, column]; read only in an UNCLUSTERED cell
    origin: float = 0.0  # keeps the variance of a ratio whose events are large and close together
    cluster_products: NDArray[np.float64] | None = None  # [cell, 2 + column, 2 + column]


@dataclass(frozen=True)
class Outlier:
    """The unit whose total of one metric has the largest magnitude in its arm and period."""

    arm: int
    period: int
    label: str  # such as "unit u17" or "row 2"
    total: float  # after any cap, with no origin subtracted
    events: float = 1.0  # its denominator, in a ratio


@dataclass(frozen=True)
class Aggregates:
    """The sums over a test's units.

    `follow_up` is the primary metric by exposure, and is read in part 0. Its `value` is the first
    window's, and `value:S` counts only step S of `Progress.exposure_ends`. A ratio has `events`
    and `events:S` too. Any other metric has `repeat`, which is `value` times `value:1`.
    """

    arms: tuple[str, ...]
    parts: tuple[tuple[str, str | None], ...]  # (segment, value); None stands for not given
    cells: Cells
    metrics: dict[str, CellMoments]
    coverage: CellMoments | None = None  # a ratio: requests served over requests made
    follow_up: CellMoments | None = None
    histograms: Mapping[str, Histogram] = field(default_factory=dict)  # of percentile guardrails
    outliers: Mapping[str, Sequence[Outlier]] = field(default_factory=dict)  # by metric
    period_labels: tuple[str, ...] = ()  # such as each period's date


@dataclass(frozen=True)
class Pause:
    started_at: datetime
    ended_at: datetime | None  # None while it lasts


@dataclass(frozen=True)
class Progress:
    """How far a live test has come. Finished data from a file has none."""

    elapsed_seconds: float  # on the plan's clock, which stops during a pause
    period_ends: tuple[float, ...]  # on that clock, for each period that takes no more units
    matured_periods: int  # in the first this many, no unit's first window can gain a reward
    enrolment_closed: bool  # if so, and every period has matured, the data is complete
    maturity_seconds: float  # from a unit's enrolment until its first window's last reward is due
    matures_in_seconds: float  # from now until that holds for every unit enrolled so far
    last_enrolments: tuple[float, ...] = ()  # on that clock, for each entry of `period_ends`
    exposure_ends: tuple[float, ...] = ()  # from `compute_exposure_ends`
    exposure_delay_seconds: float = 0.0  # added to a step's end, the age at which it is complete
    pauses: tuple[Pause, ...] = ()
    on_time_rewards: dict[str, int] = field(default_factory=dict)  # by metric
    late_rewards: dict[str, int] = field(default_factory=dict)  # in a window, but past lateness
    retracted_units: dict[str, int] = field(default_factory=dict)  # by arm


@dataclass(frozen=True)
class Rules:
    """The plan, as far as the verdict depends on it."""

    control: str
    metrics: tuple[Metric, ...]
    weights: dict[str, float] | None = None  # even if not given
    mde: float | None = None
    practical_effect: float | None = None  # `mde` if not given
    significance: float = 0.05
    design: Literal["fixed", "sequential"] = "fixed"
    required_units: dict[str, int] | None = None  # always units, even when clusters are hashed
    min_duration_seconds: float = 0.0
    alternative: Literal["two-sided", "greater", "less"] = "two-sided"
    correction: Correction = "holm"
    on_harm: Literal["stop", "alert"] = "alert"  # whether a proven breach ends a live test
    policy_arms: tuple[str, ...] = ()  # challengers whose gain is meant to differ by segment

    @classmethod
    def from_plan(
        cls,
        control: str,
        metrics: Sequence[Metric],
        plan: Mapping[str, Any],
        on_harm: Literal["stop", "alert"] = "alert",
    ) -> Self:
        """Return the rules of a live test, from its definition and the `plan` in its state."""
        shared = ("weights", "mde", "practical_effect", "significance", "design")
        sizing = ("required_units", "min_duration_seconds")
        return cls(
            control,
            tuple(metrics),
            **{name: plan[name] for name in shared + sizing},
            correction=plan.get("correction", "holm"),
            on_harm=on_harm,
            policy_arms=(POLICY,) if plan.get("policy") else (),
        )
