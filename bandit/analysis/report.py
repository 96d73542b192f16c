"""The report of an experiment, as the service returns it and `pullarm analyze --json` prints it.

Every number is a finite Python number. What cannot be computed is None, beside a `reason`.
An effect is always the challenger minus control, whatever the metric's goal.
"""

from dataclasses import dataclass, field
from typing import Literal

from bandit.analysis.aggregates import Pause
from bandit.metric import Goal

Verdict = Literal["ship", "keep_control", "inconclusive", "invalid"]
Interval = tuple[float | None, float | None]  # a one-sided interval has one open end
CriterionName = Literal["no_harm", "statistical", "practical", "consistent", "safe"]
AlarmCode = Literal["harm", "sample_ratio", "late_rewards", "covariate_imbalance", "dominant_unit"]


@dataclass(frozen=True, kw_only=True)
class Alarm:
    """A finding that needs an operator's attention, whether or not the test has ended."""

    code: AlarmCode
    arm: str | None = None
    metric: str | None = None
    message: str


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """One challenger against control on one metric."""

    metric: str
    arm: str
    role: Literal["primary", "secondary", "guardrail"]
    kind: Literal["binary", "sum", "mean", "coverage"]
    goal: Goal
    test: str | None
    test_reason: str | None  # why this test
    n: int
    n_control: int
    mean: float | None
    mean_control: float | None
    effect: float | None  # adjusted by CUPED where there is a covariate; the means are not
    ci: Interval | None
    relative_effect: float | None
    relative_ci: Interval | None
    p_value: float | None
    p_adjusted: float | None
    p_value_kind: Literal["fixed", "always_valid"]
    variance_reduction: float | None  # the share of the effect's variance that CUPED removed
    reason: str | None  # why a figure is missing


@dataclass(frozen=True, kw_only=True)
class Criterion:
    """One condition for shipping one challenger."""

    arm: str
    name: CriterionName
    passed: bool | None  # None: it cannot be judged from this data or plan
    sentence: str
    figures: dict[str, float | None]


@dataclass(frozen=True, kw_only=True)
class SampleRatio:
    """Whether the arms received their planned shares of what was randomised."""

    p_value: float | None
    alarm: bool
    counted: Literal["units", "clusters"]
    observed: dict[str, int]
    expected: dict[str, float]
    worst_period: int | None
    worst_period_p_value: float | None
    worst_period_label: str | None = None  # its date, or "period N" counting from 1
    worst_period_observed: dict[str, int] | None = None
    reason: str | None


@dataclass(frozen=True, kw_only=True)
class Slice:
    """The primary metric's effect within some of the data."""

    n: int
    n_control: int
    mean: float | None
    mean_control: float | None
    effect: float | None
    ci: Interval | None
    relative_effect: float | None
    p_value: float | None
    reason: str | None


@dataclass(frozen=True, kw_only=True)
class SegmentEffect(Slice):
    value: str | None  # None: units that gave no value
    p_adjusted: float | None
    carries_effect: bool


@dataclass(frozen=True, kw_only=True)
class Segment:
    """One challenger's effect on the primary metric, by the values of one segment."""

    segment: str
    metric: str
    arm: str
    effects: tuple[SegmentEffect, ...]
    heterogeneity_p_value: float | None  # that the effect is the same for every value
    stratified_effect: float | None  # had both arms held the same mix of values
    simpson_reversal: bool  # every value points one way and the total points the other


@dataclass(frozen=True, kw_only=True)
class PeriodEffect(Slice):
    period: int  # of enrolment, from 0


@dataclass(frozen=True, kw_only=True)
class AgeEffect(Slice):
    quarter: int  # of each unit's window, from 0


@dataclass(frozen=True, kw_only=True)
class ExposureEffect(Slice):
    """One step of the follow-up, over the units that have completed it."""

    start_days: float  # since the unit's window opened
    end_days: float
    relative_ci: Interval | None


@dataclass(frozen=True, kw_only=True)
class Novelty:
    """Whether one challenger's effect on the primary metric lasts."""

    metric: str
    arm: str
    by_period: tuple[PeriodEffect, ...]
    by_age: tuple[AgeEffect, ...]  # empty unless time since enrolment is known
    second_half: Slice | None  # units enrolled in the later half of the test
    steady_state: Slice | None
    steady_state_basis: str | None  # what `steady_state` is measured on, in words
    start_carries_effect: bool
    by_exposure: tuple[ExposureEffect, ...] = ()  # the first window, then each completed step
    fades_with_exposure: bool = False


@dataclass(frozen=True, kw_only=True)
class Guardrail:
    """One challenger against one guardrail, overall or within one value of a segment."""

    metric: str
    arm: str
    segment: str | None  # None: overall. Within segments, only breaches are listed.
    value: str | None
    against: Literal["margin", "limit"]
    threshold: float  # as declared
    percentile: float | None = None  # if given, this is compared instead of the mean
    estimate: float | None  # how much worse than control (margin), or the arm's mean (limit)
    bound: float | None  # the one-sided confidence bound of `estimate`, on its bad side
    status: Literal["within", "beyond", "unproven"]
    sentence: str


@dataclass(frozen=True, kw_only=True)
class RunningMean:
    """One arm's mean over every enrolled unit."""

    metric: str
    arm: str
    n: int
    mean: float | None
    provisional: bool  # some of these units can still gain rewards


@dataclass(frozen=True, kw_only=True)
class Remaining:
    """What a collecting test still needs. A sequential test may end sooner."""

    units: dict[str, int]
    days: float | None  # until the final report, at the traffic so far
    sentence: str


@dataclass(frozen=True, kw_only=True)
class Report:
    status: Literal["collecting", "final"]
    verdict: Verdict | None  # None until final
    winner: str | None  # the arm that ships
    control: str
    design: Literal["fixed", "sequential"]
    significance: float
    reasons: tuple[str, ...]
    arm_verdicts: dict[str, Verdict]  # of each challenger; empty until final
    criteria: tuple[Criterion, ...]  # empty if the data is invalid
    units: dict[str, int]  # everyone enrolled, or all that the deciding look used
    periods: int  # the comparisons use the first this many
    srm: SampleRatio
    comparisons: tuple[Comparison, ...]
    guardrails: tuple[Guardrail, ...]
    segments: tuple[Segment, ...]
    novelty: tuple[Novelty, ...]
    means: tuple[RunningMean, ...]
    coverage: dict[str, float | None] | None  # the share of each arm's requests that it served
    remaining: Remaining | None  # None once final
    notes: tuple[str, ...]  # checks that were skipped, and why
    alarms: tuple[Alarm, ...] = ()
    pauses: tuple[Pause, ...] = ()
    retracted_units: dict[str, int] = field(default_factory=dict)  # enrolled, but not shown the arm
    # For each sentence above that states a rate: the same in percent and percentage points.
    percent_text: dict[str, str] = field(default_factory=dict)
