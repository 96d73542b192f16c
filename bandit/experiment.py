"""The definition of an experiment, and its validation rules."""

import re
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    StrictBool,
    ValidationInfo,
    field_validator,
    model_validator,
)

from bandit import limits
from bandit.errors import InvalidInput
from bandit.metric import OPTIMIZABLE_KINDS, Metric, get_primary_name, require_one_primary
from bandit.segment import (
    FIRST_LABEL_INDEX,
    MISSING_INDEX,
    OTHER,
    OTHER_INDEX,
    NumericSegment,
    Segment,
    get_segment_labels,
)
from bandit.validation import (
    NAME_PATTERN,
    Count,
    Label,
    Model,
    Name,
    Number,
    Positive,
    Prose,
    Seconds,
    Share,
    SmallJson,
    Window,
    format_choices,
    require_distinct,
)

__all__ = ["Arm", "Experiment", "Metric", "Plan"]

HOUR = 3600.0
DAY = 24 * HOUR

POLICY = "policy"  # the name under which a frozen mapping or list is tested
_POLICY_NAME = re.compile(rf"{POLICY}(-\d+)?")  # round N's policy is `policy-N` in later rounds
SEEN_IN_EXPLORE = "seen_in_explore"
# The export has a column for each metric beside these.
UNIT_COLUMNS = ("unit_id", "arm", "enrolled_at", "period", "cluster_id")


class Prior(Model):
    """The parameters of a Beta distribution."""

    alpha: Annotated[Number, Field(ge=0.01, le=1e9)] = 1.0
    beta: Annotated[Number, Field(ge=0.01, le=1e9)] = 1.0


class Arm(Model):
    """One variant. Callers receive its `payload` with every decision."""

    name: Label
    payload: SmallJson = None
    prior: Prior | None = Field(None, description="By default it is fitted from the other arms.")


ArmOrName = Annotated[
    Arm,
    BeforeValidator(
        lambda arm: {"name": arm} if isinstance(arm, str) else arm,
        json_schema_input_type=Label | Arm,
    ),
]


class ArmCounts(Model):
    """An arm's results in earlier traffic."""

    trials: Count
    successes: Count

    @model_validator(mode="after")
    def _validate_counts(self) -> Self:
        if self.successes > self.trials:
            message = f"must be at most trials ({self.trials:,}), got {self.successes:,}"
            raise InvalidInput(message, field="successes")
        return self


class Plan(Model):
    """The arms, effect size and error rates of the confirm phase."""

    mde: Positive
    winner: Label | None = None
    significance: Annotated[Number, Field(ge=1e-9, le=0.5)] = 0.05
    power: Annotated[Number, Field(ge=0.5, lt=1)] = 0.8
    weights: dict[Label, Positive] | None = Field(None, min_length=2, max_length=limits.TESTED_ARMS)
    design: Literal["fixed", "sequential"] = "fixed"
    min_duration_seconds: Seconds = 28 * DAY
    burn_in_seconds: Seconds = 0.0
    practical_effect: Annotated[Number, Field(ge=0)] | None = None
    baseline: Number | None = None
    variance: Positive | None = None
    correction: Literal["holm", "bonferroni", "benjamini-hochberg", "none"] = "holm"


class AutoFreeze(Model):
    """Freeze with `plan` once a challenger that is `after_seconds` old reaches `p_best`."""

    p_best: Annotated[Number, Field(gt=0, le=1)] = 0.95
    after_seconds: Seconds = 14 * DAY
    plan: Plan


Traffic = tuple[Share, Share]
Overrides = Annotated[
    dict[Annotated[str, Field(min_length=1, max_length=limits.ID_LENGTH)], Label],
    Field(max_length=limits.OVERRIDES),
]


def _get_default_control_slate(fields: Mapping[str, Any]) -> list[str] | None:
    slate_size = fields["slate_size"]
    return [arm.name for arm in fields["arms"][:slate_size]] if slate_size > 1 else None


def _get_default_sticky_seconds(fields: Mapping[str, Any]) -> float | None:
    metric = next((m for m in fields["metrics"] if m.name == fields["optimize"]), None)
    if metric is None or not fields["sticky"] or fields["anonymous"]:
        return None
    return float(metric.window_seconds or fields["window_seconds"] or 7 * DAY)


class Experiment(Model):
    """A user's definition. Validation fills in every default that depends on another field."""

    name: Name
    arms: list[ArmOrName] = Field(min_length=2, max_length=limits.ARMS)
    hypothesis: Prose | None = None
    decision: Prose | None = None
    slate_size: int = Field(1, strict=True, ge=1, le=limits.SLATE_SIZE)
    control_slate: list[Label] | None = Field(
        default_factory=_get_default_control_slate, min_length=1, max_length=limits.SLATE_SIZE
    )
    control: Label = Field(
        default_factory=lambda fields: (fields["control_slate"] or [fields["arms"][0].name])[0]
    )
    sticky: StrictBool = Field(default_factory=lambda fields: fields["slate_size"] == 1)
    anonymous: StrictBool = False
    metrics: list[Metric] = Field(
        [Metric(name="conversion", role="primary")], min_length=1, max_length=limits.METRICS
    )
    plan: Plan | None = None
    optimize: str | None = Field(
        default_factory=lambda fields: get_primary_name(fields["metrics"], *OPTIMIZABLE_KINDS)
    )
    segments: dict[Name, Segment] = Field({}, max_length=limits.SEGMENTS)
    personalize_by: list[Name] = Field([], max_length=limits.SEGMENTS)
    uniform_share: Share = 0.01
    holdout_share: Annotated[Number, Field(ge=0, le=limits.HOLDOUT_SHARE)] = 0.0
    window_seconds: Window | None = None
    lateness_seconds: Seconds = 48 * HOUR
    half_life_seconds: Window | None = None
    sticky_seconds: Window | None = Field(
        default_factory=_get_default_sticky_seconds,
        description="By default the optimized metric's window. Null means never redrawn.",
    )
    surface: Name = Field(default_factory=lambda fields: fields["name"])
    traffic: Traffic = (0.0, 1.0)
    overrides: Overrides = {}
    auto_freeze: AutoFreeze | None = None
    on_harm: Literal["stop", "alert"] = "stop"
    warm_start: dict[Label, ArmCounts] | None = Field(None, max_length=limits.ARMS)

    @model_validator(mode="before")
    @classmethod
    def _normalize_input(cls, fields: Any) -> Any:
        """Drop the nulls of `fields` that select a default.

        If no metric is primary, the first one without a role becomes primary.
        """
        if not isinstance(fields, dict):
            return fields
        nullable = ("sticky_seconds", "optimize")
        fields = {
            key: value for key, value in fields.items() if value is not None or key in nullable
        }
        for field in ("name", "arms"):
            if field not in fields:
                raise InvalidInput("Field required", field=field)
        metrics = fields.get("metrics")
        if isinstance(metrics, list) and all(isinstance(metric, dict) for metric in metrics):
            roles = [metric.get("role") for metric in metrics]
            if "primary" not in roles and None in roles:
                fields["metrics"] = metrics = list(metrics)
                metrics[roles.index(None)] = {**metrics[roles.index(None)], "role": "primary"}
        return fields

    @field_validator("optimize")
    @classmethod
    def _resolve_null_optimize(cls, name: str | None, info: ValidationInfo) -> str | None:
        """Null means the default, except that a plain test of a sum may optimize nothing."""
        kinds = ("binary",) if info.data.get("plan") else OPTIMIZABLE_KINDS
        return get_primary_name(info.data.get("metrics", []), *kinds) if name is None else name

    @model_validator(mode="after")
    def _validate_fields(self) -> Self:
        require_distinct((arm.name for arm in self.arms), "arms")
        self._validate_slate()
        self.require_arm(self.control, "control")
        for arm in self.overrides.values():
            self.require_arm(arm, "overrides")
        for arm in self.warm_start or ():
            self.require_arm(arm, "warm_start")
        for arm in filter(_POLICY_NAME.fullmatch, self.arm_index if self.has_policy else ()):
            message = f"the name {arm!r} is reserved with personalize_by or a slate"
            raise InvalidInput(message, field="arms")
        if self.traffic[0] >= self.traffic[1]:
            message = f"the range must run from low to high, got {list(self.traffic)}"
            raise InvalidInput(message, field="traffic")
        self._validate_metrics()
        self._validate_segments()
        return self

    def _validate_slate(self) -> None:
        slate_size, slate = self.slate_size, self.control_slate or []
        if slate_size > len(self.arms):
            message = f"must be at most the number of arms ({len(self.arms)}), got {slate_size}"
            raise InvalidInput(message, field="slate_size")
        if slate_size > 1 and self.sticky:
            raise InvalidInput(f"must be false with slate_size {slate_size}", field="sticky")
        if slate and (slate_size == 1 or len(slate) != slate_size):
            message = (
                f"requires a slate_size above 1 equal to its length {len(slate)}, got {slate_size}"
            )
            raise InvalidInput(message, field="control_slate")
        require_distinct(slate, "control_slate")
        for arm in slate:
            self.require_arm(arm, "control_slate")

    def _validate_metrics(self) -> None:
        require_distinct((metric.name for metric in self.metrics), "metrics")
        for index, metric in enumerate(self.metrics):
            if metric.name in UNIT_COLUMNS or not re.fullmatch(NAME_PATTERN, metric.name):
                raise InvalidInput(
                    "use up to 100 letters, digits, dots, dashes and underscores, and none of "
                    f"{', '.join(UNIT_COLUMNS)}; got {metric.name!r:.120}",
                    field=f"metrics.{index}.name",
                )
        require_one_primary(self.metrics)
        names = [metric.name for metric in self.metrics if metric.kind in OPTIMIZABLE_KINDS]
        if self.optimize not in names and (self.optimize or not self.plan or not self.sticky):
            raise InvalidInput(
                "name the binary or sum metric that the bandit learns from "
                f"({format_choices(names)}), got {self.optimize!r:.120}",
                field="optimize",
            )

    def _validate_segments(self) -> None:
        labels = self.segment_labels
        if SEEN_IN_EXPLORE in labels:
            raise InvalidInput(f"{SEEN_IN_EXPLORE} is built in", field="segments")
        for name, values in labels.items():
            require_distinct(values, f"segments.{name}")
        require_distinct(self.personalize_by, "personalize_by")
        for name in self.personalize_by:
            if name not in labels:
                message = f"{name!r} is not a declared segment ({format_choices(labels)})"
                raise InvalidInput(message, field="personalize_by")
        value_count = sum(len(labels[name]) for name in self.personalize_by)
        max_index_count = limits.compute_max_indices(len(self.arms))
        max_count = max(0, max_index_count - FIRST_LABEL_INDEX * len(self.personalize_by))
        if value_count > max_count:
            raise InvalidInput(
                f"with {len(self.arms):,} arms its segments may have at most {max_count:,} values "
                f"in all, got {value_count:,}",
                field="personalize_by",
            )

    def require_arm(self, name: str, field: str) -> None:
        """Raise `InvalidInput` for `field` unless an arm has this `name`."""
        if name not in self.arm_index:
            raise InvalidInput(
                f"no arm is named {name!r} ({format_choices(self.arm_index)})", field=field
            )

    @cached_property
    def arm_index(self) -> dict[str, int]:
        return {arm.name: index for index, arm in enumerate(self.arms)}

    @cached_property
    def segment_labels(self) -> dict[str, list[str]]:
        """Each segment's declared values, or the labels of its buckets."""
        return {name: get_segment_labels(segment) for name, segment in self.segments.items()}

    @cached_property
    def _label_indices(self) -> dict[str, dict[str, int]]:
        return {
            name: {label: index for index, label in enumerate(labels, FIRST_LABEL_INDEX)}
            for name, labels in self.segment_labels.items()
        }

    @property
    def primary(self) -> Metric:
        return next(metric for metric in self.metrics if metric.role == "primary")

    @property
    def optimized_metric(self) -> Metric | None:
        return next((metric for metric in self.metrics if metric.name == self.optimize), None)

    @property
    def has_policy(self) -> bool:
        """Whether the bandit learns a mapping or a list, not one best arm."""
        return bool(self.personalize_by) or self.slate_size > 1

    def is_per_decision(self, metric: Metric) -> bool:
        """Return whether a unit has one trial of `metric` for each of its decisions."""
        return metric.name == self.optimize and not self.sticky and not self.anonymous

    def get_window_seconds(self, metric: Metric) -> float:
        """Return how long a reward for `metric` counts, from the enrolment or the decision."""
        is_short = self.anonymous or self.is_per_decision(metric)
        return metric.window_seconds or self.window_seconds or (HOUR if is_short else 7 * DAY)

    def get_sticky_seconds(self) -> float | None:
        """Return the age at which an explore unit is drawn again, or None if none ever is."""
        return self.sticky_seconds if self.sticky and not self.anonymous else None

    def get_segment_index(self, name: str, value: str | float | None) -> int:
        """Return the index of `value` in the segment `name`; `KeyError` if `name` is undeclared.

        0 is a missing value, 1 an undeclared one, and 2 + i is `segment_labels[name][i]`.
        """
        indices = self._label_indices[name]
        if value is None:
            return MISSING_INDEX
        if index := indices.get(str(value)):
            return index
        segment = self.segments[name]
        if isinstance(segment, NumericSegment):
            return segment.get_index(value)
        return indices.get(OTHER, OTHER_INDEX)
