"""Which units are held out, and which of the served units are measured beside them."""

from enum import IntEnum

from bandit.assignment.split import hash_key
from bandit.record import Record


class Group(IntEnum):
    HOLDOUT = 0
    SERVED = 1


def assign_group(record: Record, unit_id: str) -> Group | None:
    """Return the group of `unit_id` in the holdout of `record`, or None if it is not measured.

    A unit with an override is a tester, and is in neither group.
    """
    experiment = record.round.experiment
    index = int(hash_key(f"holdout/{record.incarnation}", unit_id) / experiment.holdout_share)
    return Group(index) if index < len(Group) and unit_id not in experiment.overrides else None
