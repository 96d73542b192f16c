"""How many units a plan needs."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from bandit.errors import InvalidInput
from bandit.metric import get_goal_sign
from bandit.stats.planning import Design

MIN_OUTCOMES = 10  # successes, and failures, that a baseline estimate needs


def estimate_baseline(closed: NDArray[np.int64], control: int) -> float | None:
    """Return the rate of the arm `control`, or None if it has too few outcomes.

    `closed` has each arm's trials and successes.
    """
    trials, successes = closed[control]
    if min(successes, trials - successes) < MIN_OUTCOMES:
        return None
    return float(successes / trials)


def compute_required_units(
    *,
    kind: str,
    ratio: bool,
    baseline: float | None,
    variance: float | None,
    mde: float,
    goal: str,
    significance: float,
    power: float,
    weights: Mapping[str, float],
    control: str,
) -> dict[str, int]:
    """Return the units that each arm needs, in the proportions of `weights`.

    A binary metric is sized from `baseline` and any other from its `variance` per unit. One that
    counts per decision (`ratio`) uses `variance` if given, and else one decision for each unit.
    """
    if control not in weights or len(weights) < 2:
        message = f"name {control!r} and at least one challenger, got {list(weights)!r:.200}"
        raise InvalidInput(message, field="weights")
    if kind == "binary" and not (ratio and variance is not None):
        variance = None
        if baseline is None:
            raise InvalidInput("give the primary metric's present rate", field="baseline")
    elif variance is None:
        raise InvalidInput("give the primary metric's variance per unit", field="variance")
    arms = sorted(weights, key=lambda arm: arm != control)
    design = Design(
        baseline=baseline,
        variance=variance,
        significance=significance,
        weights=[weights[arm] for arm in arms],
    )
    n = design.sample_size(get_goal_sign(goal) * mde, power)
    units = dict(zip(arms, design.units(n), strict=True))
    return {arm: units[arm] for arm in weights}
