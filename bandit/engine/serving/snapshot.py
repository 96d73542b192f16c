"""One version of an experiment, with what the request path derives from it."""

import time
from dataclasses import dataclass
from functools import cached_property

from bandit.analysis import compute_exposure_ends, count_step_windows
from bandit.analysis.schedule import PLANNED_LOOKS, SEQUENTIAL_SIZE
from bandit.assignment.decision_id import DecisionIds
from bandit.assignment.rules import build_rules
from bandit.assignment.split import Split
from bandit.assignment.unit_mode import UnitMode
from bandit.assignment.variants import Variants
from bandit.engine.serving.attributes import AttributeResolver
from bandit.experiment import Metric
from bandit.messages import Phase
from bandit.record import Round
from bandit.store.holdout import HoldoutStore
from bandit.store.keys import Keys
from bandit.store.layout import Exposure, Layout
from bandit.store.records import VersionedRecord
from bandit.store.schema import REQUEST_TTL_MS
from bandit.store.settings import Schedule, ScriptSettings

_SCHEDULE = Schedule(PLANNED_LOOKS, SEQUENTIAL_SIZE)
# A script blocks Redis, so a call is limited in items, and in the confirm sums that they update.
_MAX_CALL_ITEMS = 250
_MAX_CALL_SUMS = 200_000


@dataclass(frozen=True, slots=True)
class NumberedMetric:
    """A metric, with the fields that each reward reads: `definition`'s are several times slower."""

    number: int
    definition: Metric
    name: str
    is_binary: bool
    is_optimized: bool
    is_per_decision: bool


class ExperimentSnapshot:
    """The round `round_` of the record `stored`; by default its current round. Immutable."""

    def __init__(self, stored: VersionedRecord, round_: Round | None = None) -> None:
        self.stored = stored
        self.record = stored.record
        self.round = round_ = round_ or self.record.round
        self.experiment = round_.experiment
        self.phase: Phase = round_.phase
        self.has_policy = self.experiment.has_policy
        self.has_holdout = self.experiment.holdout_share > 0
        self.unit_mode = UnitMode.from_experiment(self.experiment)
        self.variants = Variants(round_)
        self.rules = list(build_rules(self.record, round_, self.variants))
        self.ids = DecisionIds(self.record.secret, round_.number)
        self.keys = Keys.from_record(self.record, round_.number)

    @cached_property
    def tested(self) -> dict[int, float]:
        """The plan's weights by variant; empty before the freeze."""
        weights = self.round.plan.weights if self.round.plan else {}
        return {self.variants.indices[name]: weight for name, weight in weights.items()}

    @cached_property
    def split(self) -> Split[int] | None:
        return Split(self.round.plan.salt, self.tested) if self.round.plan else None

    @cached_property
    def attributes(self) -> AttributeResolver:
        return AttributeResolver(self.experiment)

    @cached_property
    def metrics(self) -> dict[str, NumberedMetric]:
        """Each metric that takes rewards, by name."""
        return {
            metric.name: NumberedMetric(
                number,
                metric,
                metric.name,
                is_binary=metric.kind == "binary",
                is_optimized=metric.name == self.experiment.optimize,
                is_per_decision=self.experiment.is_per_decision(metric),
            )
            for number, metric in enumerate(self.experiment.metrics, 1)
            if metric.kind != "coverage"
        }

    @cached_property
    def layout(self) -> Layout:
        round_, ends = self.round, tuple[float, ...]()
        if round_.plan and round_.format > 1 and not self.experiment.anonymous:
            window_seconds = round_.get_span_seconds(self.experiment.primary)
            ends = compute_exposure_ends(window_seconds, round_.plan.min_duration_seconds)
        return Layout(round_, Exposure(ends, count_step_windows(ends)))

    @cached_property
    def settings(self) -> ScriptSettings:
        return ScriptSettings(
            self.round, self.variants, self.layout, self.stored.version, _SCHEDULE
        )

    @cached_property
    def holdout(self) -> HoldoutStore:
        return HoldoutStore(self.record, self.stored.version)

    @cached_property
    def event_prefix(self) -> bytes:
        """The prefix of the hashes of event ids, which all rounds share."""
        return Keys.from_record(self.record, self.record.event_round).events

    @cached_property
    def max_call_size(self) -> int:
        """The largest number of requests in one script call."""
        sums, part_count = self.layout.sums, 1 + len(self.experiment.segments)
        sum_count = sums.overall_sizes.pooled + part_count * sums.part_sizes.pooled  # with clusters
        item_count = min(_MAX_CALL_ITEMS, _MAX_CALL_SUMS // (sum_count if self.tested else 1))
        return max(item_count // self.variants.slate_size, 1)

    @property
    def has_format_1_requests(self) -> bool:
        """Whether a `request_id` stored under format 1 may still be repeated."""
        upgraded_at = self.record.upgraded_at
        return bool(upgraded_at and time.time() < upgraded_at.timestamp() + REQUEST_TTL_MS / 1000)
