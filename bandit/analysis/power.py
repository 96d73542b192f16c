"""A test's size, power and detectable effect: given two, the third."""

import math
from dataclasses import dataclass
from typing import Literal

from bandit import limits
from bandit.errors import InvalidInput
from bandit.experiment import DAY
from bandit.stats.estimate import Alternative
from bandit.stats.planning import Design, days_needed


@dataclass(frozen=True, kw_only=True)
class Sizing:
    solved_for: Literal["sample_size", "power", "mde"]
    kind: Literal["rate", "mean"]
    n_per_arm: int  # of the smallest arm, where weights are uneven
    n_by_arm: tuple[int, ...]  # control first
    n_total: int
    power: float
    mde: float
    relative_mde: float | None  # None without a baseline
    baseline: float | None
    sd: float | None
    significance: float
    alternative: Alternative
    variance_reduction: float
    units_per_day: float | None
    burn_in_days: float
    days: int | None  # until the last unit's burn-in ends


def solve_design(
    design: Design,
    *,
    mde: float | None = None,
    n_per_arm: float | None = None,
    power: float | None = None,
    lower: bool = False,
    units_per_day: float | None = None,
    burn_in_days: float = 0.0,
) -> Sizing:
    """Solve `design` for the missing one of `mde`, `n_per_arm` and `power` (default 0.8)."""
    if not 0 <= burn_in_days <= (max_days := limits.SECONDS // DAY):
        raise InvalidInput(f"--burn-in must be from 0 to {max_days:,} days, got {burn_in_days:g}")
    target = 0.8 if power is None else power
    if mde is not None and (lower or design.alternative == "less"):
        mde = -abs(mde)
    solved_for: Literal["sample_size", "power", "mde"]
    if n_per_arm is None:
        if mde is None:
            raise InvalidInput("give the effect to detect (--mde) or the size (--n-per-arm)")
        solved_for, n = "sample_size", design.sample_size(mde, target)
    else:
        n = n_per_arm * design.weights[0] / min(design.weights)
        if mde is None:
            solved_for, mde = "mde", design.detectable_effect(n, target, lower=lower)
        elif power is None:
            solved_for, target = "power", design.power(mde, n)
        else:
            raise InvalidInput("leave out one of the effect, the size and the power, to solve for")
    units = design.units(n)
    days = None
    if units_per_day is not None:
        days = days_needed(sum(units) + burn_in_days * units_per_day, units_per_day)
    return Sizing(
        solved_for=solved_for,
        kind="rate" if design.variance is None else "mean",
        n_per_arm=min(units),
        n_by_arm=units,
        n_total=sum(units),
        power=target,
        mde=mde,
        relative_mde=mde / abs(design.baseline) if design.baseline else None,
        baseline=design.baseline,
        sd=None if design.variance is None else math.sqrt(design.variance),
        significance=design.significance,
        alternative=design.alternative,
        variance_reduction=design.variance_reduction,
        units_per_day=units_per_day,
        burn_in_days=burn_in_days,
        days=days,
    )
