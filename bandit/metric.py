"""The definition of one metric of an experiment."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from bandit.errors import InvalidInput
from bandit.validation import Label, Model, Number, Positive, Window

Goal = Literal["higher", "lower"]

OPTIMIZABLE_KINDS = ("binary", "sum")
RATE_KINDS = ("binary", "coverage")  # whose means are shares, from 0 to 1
EVENT_KINDS = ("mean", "coverage")  # averaged over events, so an open window does not bias them


class Metric(Model):
    """A measurement of each unit.

    `binary` happened or not, `sum` is a total per unit, and `mean` averages over events. The
    service fills a `coverage` metric itself: the share of requests that a unit's arm could serve.
    A guardrail may be worse than control by `margin`, or must stay on the good side of `limit`.
    """

    name: str
    kind: Literal["binary", "sum", "mean", "coverage"] = "binary"
    role: Literal["primary", "secondary", "guardrail"] = "secondary"
    goal: Goal = "higher"
    window_seconds: Window | None = None
    margin: Annotated[Number, Field(ge=0)] | None = None
    limit: Number | None = None
    covariate: Label | None = None
    cap: Positive | None = None
    percentile: Annotated[Number, Field(gt=0, lt=100)] | None = None

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        is_bounded = self.margin is not None or self.limit is not None
        if is_bounded != (self.role == "guardrail"):
            message = (
                "guardrails, and only they, take a margin or a limit; got "
                f"role {self.role!r}, margin {self.margin} and limit {self.limit}"
            )
            raise InvalidInput(message, field="margin")
        if self.kind == "coverage" and self.role != "guardrail":
            message = f"a coverage metric must be a guardrail, got {self.role!r}"
            raise InvalidInput(message, field="role")
        # With the default goal, a latency guardrail would pass the slowest arm.
        if is_bounded and self.kind != "coverage" and "goal" not in self.model_fields_set:
            raise InvalidInput("a guardrail must say if higher or lower is better", field="goal")
        if self.cap is not None and self.kind != "sum":
            raise InvalidInput(f"requires kind 'sum', got {self.kind!r}", field="cap")
        if self.percentile is not None and (self.kind, self.role) != ("mean", "guardrail"):
            message = f"requires a mean guardrail, got a {self.kind} {self.role} metric"
            raise InvalidInput(message, field="percentile")
        return self


def get_goal_sign(goal: str) -> int:
    """Return 1 if `goal` is "higher", and -1 if it is "lower"."""
    return 1 if goal == "higher" else -1


def require_one_primary(metrics: Sequence[Metric]) -> None:
    """Raise `InvalidInput` unless exactly one of `metrics` has the role "primary"."""
    if (count := [metric.role for metric in metrics].count("primary")) != 1:
        raise InvalidInput(f"exactly one metric must be primary, got {count}", field="metrics")


def get_primary_name(metrics: list[Metric], *kinds: str) -> str | None:
    """Return the name of the primary of `metrics`, if its kind is one of `kinds`."""
    return next((m.name for m in metrics if m.role == "primary" and m.kind in kinds), None)
