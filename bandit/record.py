"""Everything that is stored about an experiment apart from its traffic."""

from datetime import datetime
from typing import Any, Literal

from pydantic import Field

from bandit.experiment import Arm, Experiment, Metric, Plan
from bandit.frozen_policy import PolicyDescription, PolicyVariant
from bandit.messages import Phase
from bandit.metric import EVENT_KINDS
from bandit.validation import Label, Model, Number, Positive

FORMAT = 2  # of everything in Redis: this record, the keys, and what the scripts pack

type RecordedPhase = Literal["explore", "confirm"]
RECORDED_PHASES: tuple[RecordedPhase, ...] = ("explore", "confirm")


class FrozenPlan(Plan):
    """An immutable plan with every default filled in."""

    weights: dict[Label, Positive]
    practical_effect: Number
    required_units: dict[str, int]
    salt: str
    frozen_at: datetime
    policy: PolicyDescription | None = None  # set if the policy is tested


class Step(Model):
    """One entry of an experiment's history."""

    at: datetime
    round: int
    step: str
    detail: dict[str, Any] = {}


class Round(Model):
    """One pass from explore to a conclusion."""

    number: int
    experiment: Experiment
    started_at: datetime
    format: int = FORMAT  # under which the plan was frozen; it fixes the test's layout and rules
    traffic_by_cluster: bool = True  # whether `traffic` hashes the cluster, not the unit
    phase: Phase = "explore"
    control_policy: PolicyVariant | None = None  # concluded in an earlier round
    policy: PolicyVariant | None = None  # this round's, once it is tested or concluded
    challengers: list[str] = []  # as given to `next_round`, to recognise a repeated call
    retired: list[str] = []  # every inactive arm, including the suspended ones
    suspended: list[str] = []
    unsuspended: list[str] = []  # restored after a suspension, and not suspended again
    arm_added_at: dict[str, datetime] = {}  # only for arms added after `started_at`
    arm_changes: int = 0
    # (time, previous seconds) of each increase of `lateness_seconds`, which earlier trials ignore.
    lateness_increases: list[tuple[datetime, float]] = []
    paused_at: datetime | None = None
    explore_ended_at: datetime | None = None

    asked_plan: Plan | None = None
    plan: FrozenPlan | None = None
    clock_origin: datetime | None = None  # the freeze, moved later by each pause
    pauses: list[tuple[datetime, datetime]] = []  # finished since the freeze: (start, end)
    is_resized: bool = False  # whether `plan.required_units` has been adjusted for clusters
    stopped_at: datetime | None = None  # when a guardrail breach ended the test
    verdict: str | None = None  # set with the final report; late rewards may make it "invalid"
    final_progress: dict[str, Any] | None = None  # of that report, with any later late rewards

    concluded_arm: str | None = None
    concluded_at: datetime | None = None
    note: str | None = None  # the latest note of the conclusion
    swept: list[RecordedPhase] = []  # the phases whose units were deleted from Redis

    @property
    def explored(self) -> bool:
        """False for a plain A/B/n test."""
        return self.experiment.plan is None

    @property
    def control(self) -> str:
        """The name of the control variant."""
        return self.control_policy.name if self.control_policy else self.experiment.control

    @property
    def policies(self) -> list[PolicyVariant]:
        """The variants that are policies, in the order of their indices."""
        return [policy for policy in (self.control_policy, self.policy) if policy]

    @property
    def control_arms(self) -> list[str]:
        """The arms that control can show. They stay active."""
        experiment, policy = self.experiment, self.control_policy
        mapped = [experiment.arms[arm].name for arm in policy.frozen.arms] if policy else []
        return [experiment.control, *(experiment.control_slate or ()), *mapped]

    @property
    def span_seconds(self) -> float:
        """For how long after its burn-in a confirm unit's requests count.

        A per-decision window is too short to represent a unit, so there it follows the plan.
        """
        experiment = self.experiment
        span = max(map(experiment.get_window_seconds, experiment.metrics))
        if self.plan and any(map(experiment.is_per_decision, experiment.metrics)):
            return max(span, self.plan.min_duration_seconds / 4)
        return span

    @property
    def maturity_seconds(self) -> float:
        """From a confirm unit's enrolment until its last reward can arrive."""
        experiment = self.experiment
        last_decision = sum(
            experiment.get_window_seconds(metric)
            for metric in experiment.metrics
            if experiment.is_per_decision(metric)
        )
        burn_in = self.plan.burn_in_seconds if self.plan else 0
        return burn_in + self.span_seconds + last_decision + experiment.lateness_seconds

    def get_span_seconds(self, metric: Metric) -> float:
        """Return the length of a confirm unit's first window for `metric`."""
        is_per_decision = self.experiment.is_per_decision(metric)
        return self.span_seconds if is_per_decision else self.experiment.get_window_seconds(metric)

    def is_ratio(self, metric: Metric) -> bool:
        """Return whether `metric` is a ratio of two totals of each unit."""
        return metric.kind in EVENT_KINDS or self.experiment.is_per_decision(metric)


class Record(Model):
    """The document that workers reload. It changes only as a whole, by compare-and-set.

    Finished rounds and the history are in `bandit.store.archive`, so its size does not depend on
    them. A compare-and-set moves `unsaved_rounds` and `unsaved_steps` there atomically.
    """

    format: int = FORMAT
    created_format: int = FORMAT  # selects the defaults of a definition that is sent again
    incarnation: str  # random, so that a reused name inherits nothing
    secret: str  # keys unit digests and decision ids; never shown
    fingerprint: str  # of the definition as created, to recognise a repeated creation
    created_at: datetime
    first_control: list[Arm]  # round 1's control, or its control slate: what a holdout is served
    round: Round
    unswept: dict[int, list[RecordedPhase]] = {}  # by finished round: phases with units in Redis
    upgraded_at: datetime | None = None  # when a record of format 1 was first stored in this one
    event_round: int = 1  # whose keys hold the event ids of this and every later round
    step_count: int = 0  # including `unsaved_steps`

    unsaved_rounds: list[Round] = Field([], exclude=True)
    unsaved_steps: list[Step] = Field([], exclude=True)

    @property
    def name(self) -> str:
        return self.round.experiment.name


def get_control_arms(experiment: Experiment) -> list[Arm]:
    """Return the control slate of `experiment`, or a list of its control arm."""
    names = experiment.control_slate or [experiment.control]
    return [experiment.arms[experiment.arm_index[name]] for name in names]
