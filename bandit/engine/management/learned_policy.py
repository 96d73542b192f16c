"""What a personalised experiment or a slate has learned, with names in place of indices."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import chain, islice, product
from weakref import WeakKeyDictionary

from pydantic import Field

from bandit.experiment import POLICY, Experiment
from bandit.frozen_policy import FrozenPolicy, PolicyDescription, PolicyEntry, PolicyVariant
from bandit.policy import AllocationTable, SegmentSummary, SegmentTable
from bandit.record import Round, get_control_arms
from bandit.segment import MISSING_INDEX, OTHER
from bandit.validation import Model

_MAX_MAPPING_ENTRIES = 400  # cells times positions


class PolicyEstimate(Model):
    """The policy that a freeze would test now. Means are the optimised metric per request."""

    arms: list[str] = Field(description="What it shows to a request without segments.")
    mean: float
    control_mean: float
    p_beats_control: float


class SegmentTerm(Model):
    """How much a segment, or a pair of segments, matters."""

    segments: list[str]
    is_used: bool = Field(description="Whether the policy reads it.")
    gain: float = Field(description="Per request, lost by ignoring this term alone.")


class SegmentWinner(PolicyEntry):
    traffic_share: float
    p_best: float = Field(description="That the first of `arms` is the best for these values.")


class Personalization(Model):
    """Explore's estimates per request. Only a test of the policy gives an unbiased gain."""

    terms: list[SegmentTerm] = Field(description="By descending gain.")
    winners: list[SegmentWinner] = Field(description="The busiest combinations of used segments.")
    unpersonalized_arms: list[str] = Field(description="The best single arm or slate.")
    unpersonalized_mean: float
    gain: float = Field(description="Of the policy over those arms. Positive is better.")
    gain_interval: tuple[float, float] = Field(description="Holds 95% of the posterior.")


@dataclass(frozen=True)
class PolicyEvidence:
    """Everything that the state and a freeze need from one fitted model."""

    variant: PolicyVariant
    estimate: PolicyEstimate
    is_control: bool  # whether it shows control's arms in every cell with traffic
    personalization: Personalization | None
    position_bias: list[float] | None


_evidence_by_table: WeakKeyDictionary[SegmentTable, PolicyEvidence] = WeakKeyDictionary()


def get_policy_evidence(round_: Round, table: AllocationTable) -> PolicyEvidence | None:
    """Return the policy of `table`, which was fitted for `round_`, or None if it learns none.

    The first call for a table is too slow for the event loop.
    """
    if not isinstance(table, SegmentTable):
        return None
    if table not in _evidence_by_table:
        _evidence_by_table[table] = _build_evidence(round_, table)
    return _evidence_by_table[table]


def _build_evidence(round_: Round, table: SegmentTable) -> PolicyEvidence:
    experiment, frozen = round_.experiment, table.freeze_policy()
    control_arms = [experiment.arm_index[arm.name] for arm in get_control_arms(experiment)]
    comparison = table.compare_policy(
        round_.control_policy.frozen if round_.control_policy else control_arms
    )
    summary = table.summarize_segments()
    shares = zip(experiment.arm_index, comparison.arm_shares.tolist(), strict=True)
    description = PolicyDescription(
        segments=[experiment.personalize_by[segment] for segment in frozen.used_segments],
        mapping=_build_mapping(experiment, frozen, summary),
        cell_count=math.prod(frozen.cell_shape),
        arm_shares={arm: share for arm, share in shares if share},
    )
    estimate = PolicyEstimate(
        arms=_build_entry(experiment, frozen, {}).arms,
        mean=comparison.mean,
        control_mean=comparison.control_mean,
        p_beats_control=comparison.p_beats_control,
    )
    return PolicyEvidence(
        PolicyVariant(name=POLICY, frozen=frozen, description=description),
        estimate,
        comparison.is_control,
        _describe_summary(experiment, frozen, summary) if experiment.personalize_by else None,
        table.position_levels.tolist() if experiment.slate_size > 1 else None,
    )


def _build_mapping(
    experiment: Experiment, frozen: FrozenPolicy, summary: SegmentSummary
) -> list[PolicyEntry]:
    """Return entries for the busiest cells of `summary`, then for the others up to the limit."""
    segments, max_count = frozen.used_segments, _MAX_MAPPING_ENTRIES // experiment.slate_size
    busiest = (tuple(winner.cell.values()) for winner in summary.winners)
    others = product(*(range(frozen.segment_sizes[segment]) for segment in segments))
    cells = dict.fromkeys(chain(busiest, islice(others, max_count)))
    return [
        _build_entry(experiment, frozen, dict(zip(segments, cell, strict=True)))
        for cell in islice(cells, max_count)
    ]


def _build_entry(
    experiment: Experiment, frozen: FrozenPolicy, indices: Mapping[int, int]
) -> PolicyEntry:
    """Describe the cell with the segment `indices`, keyed by index into `personalize_by`."""
    names = experiment.personalize_by
    cell = tuple(indices.get(segment, MISSING_INDEX) for segment in range(len(names)))
    labels = {
        names[segment]: [None, OTHER, *experiment.segment_labels[names[segment]]][index]
        for segment, index in indices.items()
    }
    return PolicyEntry(segments=labels, arms=_get_names(experiment, frozen.get_best_arms(cell)))


def _describe_summary(
    experiment: Experiment, frozen: FrozenPolicy, summary: SegmentSummary
) -> Personalization:
    terms = [
        SegmentTerm(
            segments=[experiment.personalize_by[segment] for segment in term.segments],
            is_used=term.is_used,
            gain=term.gain,
        )
        for term in summary.terms
    ]
    winners = [
        SegmentWinner(
            **dict(_build_entry(experiment, frozen, winner.cell)),
            traffic_share=winner.traffic_share,
            p_best=winner.p_best,
        )
        for winner in summary.winners
    ]
    return Personalization(
        terms=terms,
        winners=winners,
        unpersonalized_arms=_get_names(experiment, summary.unpersonalized_arms),
        unpersonalized_mean=summary.unpersonalized_mean,
        gain=summary.gain,
        gain_interval=summary.gain_interval,
    )


def _get_names(experiment: Experiment, arms: Iterable[int]) -> list[str]:
    return [experiment.arms[arm].name for arm in arms]
