"""When a time cohort closes. The choose script and the simulator both read `COHORT_RULE`."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CohortRule:
    """A non-empty cohort closes on the first of these conditions that holds.

    1. It is `1 / cohorts_per_half_life` of a half-life old.
    2. The arms have changed, or it holds `max(min_trials, growth * trials since they changed)`
       trials. After `soft_max_cohorts` cohorts it must also hold `min_share` of all trials, which
       bounds the cohort count however often the arms change.
    """

    min_trials: int = 50
    growth: float = 0.05
    cohorts_per_half_life: int = 4
    soft_max_cohorts: int = 400
    min_share: float = 0.005


COHORT_RULE = CohortRule()
