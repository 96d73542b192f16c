"""The role of each column of a table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import polars as pl
from pydantic import ValidationError

from bandit import limits
from bandit.errors import InvalidInput
from bandit.experiment import Metric
from bandit.tables import SHEET, find_column, has_column

MissingPolicy = Literal["refuse", "skip", "zero"]


@dataclass(frozen=True)
class MetricColumn:
    """A column of outcomes, or COLUMN=VALUE. With a `margin` or a `limit` it is a guardrail.

    Unless `kind` says otherwise, a column of zeros and ones is `binary` and any other is a `sum`.
    A `mean` averages over the rows that have a value. A unit's total counts as at most `cap`, or
    at most the `cap_percentile` of the non-zero totals. A guardrail with a `percentile` bounds
    that percentile of the rows' values.
    """

    name: str
    kind: Literal["sum", "mean"] | None = None
    goal: Literal["higher", "lower"] | None = None  # higher by default; required for a guardrail
    margin: float | None = None
    limit: float | None = None
    covariate: str | None = None
    cap: float | None = None
    cap_percentile: float | None = None
    percentile: float | None = None

    def __post_init__(self) -> None:
        if self.cap_percentile is not None and not 0 < self.cap_percentile <= 100:
            raise InvalidInput(
                f"{self.name}: cap must be above 0% and at most 100%, got {self.cap_percentile:g}%"
            )
        is_capped = self.cap is not None or self.cap_percentile is not None
        if is_capped and self.kind == "mean":
            raise InvalidInput(f"{self.name}: cap requires kind 'sum', got 'mean'")
        implied_kind = "sum" if is_capped else None if self.percentile is None else "mean"
        object.__setattr__(self, "kind", self.kind or implied_kind)

    def to_metric(self, *, is_primary: bool, is_binary: bool) -> Metric:
        """Return the definition. `is_binary` says whether every value is 0 or 1."""
        is_guardrail = self.margin is not None or self.limit is not None
        if is_guardrail and is_primary:
            raise InvalidInput(f"{self.name!r} is the primary metric, so it cannot be a guardrail")
        if is_guardrail and not self.goal:
            raise InvalidInput(
                f"give guardrail {self.name!r} its goal: --lower-is-better or --higher-is-better"
            )
        try:
            return Metric(
                name=self.name,
                kind=self.kind or ("binary" if is_binary else "sum"),
                role="primary" if is_primary else "guardrail" if is_guardrail else "secondary",
                goal=self.goal or "higher",
                margin=self.margin,
                limit=self.limit,
                covariate=self.covariate,
                cap=self.cap,
                percentile=self.percentile,
            )
        except ValidationError as error:
            raise InvalidInput(f"{self.name}: {InvalidInput.from_validation(error)}") from None


@dataclass(frozen=True, kw_only=True)
class Layout:
    """A row is a unit; or an event, given `unit`; or counts of successes, given `trials`."""

    arm: str | None  # `bandit.tables.SHEET` if each sheet is an arm; None for past data
    metrics: Sequence[MetricColumn]  # the first is primary
    unit: str | None = None
    trials: str | None = None
    time: str | None = None
    cluster: str | None = None
    segments: Sequence[str] = ()
    missing: MissingPolicy = "refuse"  # for a row whose metric is empty
    sheets: Sequence[str] = ()  # of a workbook
    independent_rows: bool = False  # rows that share an id are separate units

    def __post_init__(self) -> None:
        if not 1 <= len(self.metrics) <= limits.METRICS:
            raise InvalidInput(f"name from 1 to {limits.METRICS} metrics, not {len(self.metrics)}")
        if len(self.segments) > limits.SEGMENTS:
            raise InvalidInput(f"name at most {limits.SEGMENTS} segments, not {len(self.segments)}")
        if self.trials and (self.unit or any(m.covariate or m.kind for m in self.metrics)):
            raise InvalidInput(
                "rows of counts hold binary metrics only, with no unit column, covariate or cap"
            )
        if self.unit and self.independent_rows:
            raise InvalidInput("give --unit-column or --independent-rows, not both")
        _reject_duplicates(self.role_columns)
        for index, metric in enumerate(self.metrics):
            metric.to_metric(is_primary=index == 0, is_binary=False)

    @property
    def role_columns(self) -> list[str]:
        """The names of the arm, the metrics and the segments."""
        names = (self.arm, *(metric.name for metric in self.metrics), *self.segments)
        return [name for name in names if name not in (None, SHEET)]

    @property
    def key_columns(self) -> list[str]:
        """The columns that identify a workbook's sheet of data."""
        return [name for name in self.role_columns if "=" not in name]

    def validate_columns(self, table: pl.LazyFrame) -> None:
        """Reject names that differ in letter case but resolve to one column of `table`."""
        resolved = {n: find_column(table, n) for n in self.role_columns if has_column(table, n)}
        _reject_duplicates(list(resolved.values()))
        for metric in self.metrics:
            if metric.covariate and find_column(table, metric.covariate) == resolved.get(
                metric.name
            ):
                raise InvalidInput(f"{metric.name!r} cannot be its own covariate")


def _reject_duplicates(names: list[str]) -> None:
    for name, count in Counter(names).items():
        if count > 1:
            raise InvalidInput(f"column {name!r} is named twice among arm, metrics and segments")
