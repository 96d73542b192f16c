"""The rules that assign a unit without randomising it. The first rule that applies wins."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from bandit.assignment.holdout import Group, assign_group
from bandit.assignment.split import hash_surface_key
from bandit.assignment.variants import Variants
from bandit.messages import Reason
from bandit.record import Record, Round


class FixedAssignment(NamedTuple):
    variant: int
    reason: Reason


type Rule = Callable[[str, str | None], FixedAssignment | None]  # takes a unit id and a cluster id


def build_rules(record: Record, round_: Round, variants: Variants) -> Iterator[Rule]:
    """Yield the rules that are in force in `round_` of `record`, in order of precedence."""
    experiment = round_.experiment
    if experiment.holdout_share:
        held_out = FixedAssignment(variants.control, "holdout")  # the variant is its fallback
        yield (
            lambda unit_id, _: held_out if assign_group(record, unit_id) is Group.HOLDOUT else None
        )
    if round_.concluded_arm:
        concluded = FixedAssignment(variants.indices[round_.concluded_arm], "concluded")
        yield lambda _unit_id, _cluster_id: concluded
    if round_.paused_at:
        paused = FixedAssignment(variants.control, "paused")
        yield lambda _unit_id, _cluster_id: paused
    if round_.stopped_at:
        stopped = FixedAssignment(variants.control, "closed")
        yield lambda _unit_id, _cluster_id: stopped
    if experiment.overrides:
        overrides = {
            unit_id: FixedAssignment(variants.active[arm], "forced")
            for unit_id, arm in experiment.overrides.items()
            if arm in variants.active
        }
        yield lambda unit_id, _cluster_id: overrides.get(unit_id)
    if experiment.traffic != (0, 1):
        yield _build_traffic_rule(round_, FixedAssignment(variants.control, "excluded"))


def _build_traffic_rule(round_: Round, excluded: FixedAssignment) -> Rule:
    surface, (low, high) = round_.experiment.surface, round_.experiment.traffic

    def apply_range(unit_id: str, cluster_id: str | None) -> FixedAssignment | None:
        key = cluster_id if cluster_id and round_.traffic_by_cluster else unit_id
        return None if low <= hash_surface_key(surface, key) < high else excluded

    return apply_range
