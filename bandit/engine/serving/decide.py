"""From requests to assignments. It is pure, and needs neither Redis nor a secret."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random

from bandit.assignment.unit_mode import UnitMode
from bandit.engine.serving.attributes import SegmentValues
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.errors import InvalidInput
from bandit.messages import ChooseRequest, Reason
from bandit.policy import AllocationTable, Draw


@dataclass(slots=True)
class Assignment:
    """What a request gets, unless Redis holds an earlier assignment of its unit."""

    request: ChooseRequest
    unit_id: str
    segments: SegmentValues
    variant: int
    eligible: list[int] | None = None
    covariates: dict[int, float] | None = None
    draws: Sequence[Draw] = ()  # in explore, one for each position; they replace `variant`
    reason: Reason | None = None  # set if the unit was not randomised


def decide_requests(
    snapshot: ExperimentSnapshot,
    table: AllocationTable | None,
    requests: Sequence[ChooseRequest],
    random: Random,
) -> list[Assignment | InvalidInput]:
    """Assign each of `requests` by the first rule that applies, or else by the split or `table`.

    Without a `table`, explore assigns control.
    """
    results: list[Assignment | InvalidInput] = []
    undrawn: list[Assignment] = []
    rules, split = snapshot.rules, snapshot.split
    is_anonymous, draw_random = snapshot.unit_mode is UnitMode.ANONYMOUS, random.random
    no_segments, control = snapshot.attributes.no_segments, snapshot.variants.control
    draw_plain = table.draw_plain if table and not snapshot.has_policy else None
    for request in requests:
        try:
            unit_id = request.get("unit_id")
            if is_anonymous or not unit_id:
                unit_id = snapshot.unit_mode.resolve_unit_id(unit_id, random)
                if snapshot.has_holdout:  # it hashes the unit, so a retry must be the same unit
                    unit_id = request.get("request_id") or unit_id
            assignment = Assignment(request, unit_id, no_segments, control)
            if is_anonymous or len(request) > 1:
                _resolve_attributes(snapshot, assignment)
        except InvalidInput as error:
            results.append(error)
            continue
        results.append(assignment)
        for rule in rules:
            if fixed := rule(unit_id, request.get("cluster_id")):
                assignment.variant, assignment.reason = fixed
                break
        else:
            if split:
                key = request.get("cluster_id") or unit_id
                assignment.variant = split.assign_key(key)
            elif draw_plain and assignment.eligible is None:
                assignment.draws = (draw_plain(draw_random),)
            else:
                undrawn.append(assignment)
    if table and undrawn:
        contexts = [(each.segments.cell, each.eligible) for each in undrawn]
        slates = table.draw_arms(contexts, draw_random)
        for assignment, draws in zip(undrawn, slates, strict=True):
            assignment.draws, assignment.reason = draws, None if draws else "ineligible"
    return results


def _resolve_attributes(snapshot: ExperimentSnapshot, assignment: Assignment) -> None:
    request, attributes = assignment.request, snapshot.attributes
    if (segments := request.get("segments")) is not None:
        assignment.segments = attributes.resolve_segments(segments)
    if covariates := request.get("covariates"):
        assignment.covariates = attributes.resolve_covariates(covariates)
    if (eligible := request.get("eligible")) is not None:
        assignment.eligible = snapshot.variants.index_eligible(eligible)
