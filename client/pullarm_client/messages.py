"""The clients' request fields, results and exceptions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal, TypedDict


class ChooseFields(TypedDict, total=False):
    unit_id: str | int | None
    request_id: str | int | None
    eligible: Iterable[str] | None
    segments: Mapping[str, str | float | Decimal | None] | None
    covariates: Mapping[str, float | Decimal | None] | None
    cluster_id: str | int | None
    context: Any


class RewardFields(TypedDict, total=False):
    decision_id: str | None
    unit_id: str | int | None
    metric: str | None
    value: float | Decimal | None
    event_id: str | int | None
    occurred_at: datetime | str | None


@dataclass(frozen=True, slots=True)
class SlateItem:
    """One arm of a slate. `position` counts from 0, and a reward names its `decision_id`."""

    position: int
    arm: str
    payload: Any
    decision_id: str | None
    propensity: float | None


@dataclass(frozen=True, slots=True)
class Decision:
    """The arm to show. It is None only when the request's `eligible` allows none."""

    decision_id: str | None
    arm: str | None
    payload: Any
    propensity: float | None
    phase: Literal["explore", "confirm", "concluded"] | None  # None for the caller's fallback
    recorded: bool
    reason: str
    slate: tuple[SlateItem, ...] = ()  # empty without a slate; the fields above repeat position 0

    @property
    def degraded(self) -> bool:
        """Whether the service, or its Redis, could not answer in time."""
        return self.reason == "degraded"


@dataclass(frozen=True, slots=True)
class Receipt:
    """The result of a reward."""

    status: Literal["recorded", "duplicate", "expired", "ignored"]


class PullarmError(Exception):
    """A call that failed. `code` is stable, and `field` names the input at fault, if any."""

    def __init__(
        self,
        message: str,
        code: str = "unavailable",
        status: int | None = None,
        field: str | None = None,
    ) -> None:
        super().__init__(message)
        self.code = code
        self.status = status
        self.field = field


class Rejected(PullarmError):
    """The caller's mistake, such as a wrong key or an unknown experiment. Retrying cannot help."""


class Unavailable(PullarmError):
    """No response in time. A reward may have counted: resend it with this `event_id`."""

    event_id: str | int | None = None
