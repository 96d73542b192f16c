"""How an experiment identifies its units, and therefore where it stores a trial."""

from enum import IntEnum
from random import Random
from typing import Self

from bandit.assignment.decision_id import DIGEST_BYTES, SLOT_BYTES
from bandit.errors import InvalidInput
from bandit.experiment import Experiment


class TrialKind(IntEnum):
    """Where the explore trial of a reward is."""

    UNIT = 1  # in the unit's record
    DECISION = 2  # in the decision id, and in its slot once it has a reward
    UNTRACKED = 3  # nowhere, so the reward is only logged
    NONE = 4  # the round had no explore phase
    PAST_ROUND = 5
    HOLDOUT = 6  # the round has no trial, and only the holdout counts the reward


class UnitMode(IntEnum):
    STICKY = 1  # a unit keeps its arm, and is one trial
    PER_REQUEST = 2  # each request of a unit is a trial
    ANONYMOUS = 3  # each request is a unit

    @classmethod
    def from_experiment(cls, experiment: Experiment) -> Self:
        if experiment.anonymous:
            return cls(cls.ANONYMOUS)
        return cls(cls.STICKY if experiment.sticky else cls.PER_REQUEST)

    def resolve_unit_id(self, unit_id: str | None, random: Random) -> str:
        """Validate a request's `unit_id`. An anonymous request gets a new one from `random`."""
        if self is UnitMode.ANONYMOUS:
            if unit_id:
                raise InvalidInput("unit_id: an anonymous experiment takes none", field="unit_id")
            return random.randbytes(DIGEST_BYTES).hex()
        if not unit_id:
            raise InvalidInput("unit_id: Field required", field="unit_id")
        return unit_id

    def locate_trial(self, locator: bytes, is_optimized: bool) -> TrialKind:
        """Return the trial's kind for a reward whose decision id has `locator`, if any.

        A per-request format 1 decision was stored only for the metric that `is_optimized`.
        """
        if self is UnitMode.STICKY:
            return TrialKind.UNIT
        if self is UnitMode.ANONYMOUS or is_optimized or len(locator) > SLOT_BYTES:
            return TrialKind.DECISION
        return TrialKind.UNTRACKED
