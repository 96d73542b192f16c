"""How often a plan would ship a true winner, by a normal approximation of the verdict's rules.

Effects are in units of the standard error at the planned size. Arrays are [run, look].
"""

import math
from collections.abc import Iterator, Mapping
from typing import Literal

import numpy as np
import scipy

from bandit.analysis.exposure_steps import compute_exposure_ends
from bandit.analysis.schedule import PLANNED_LOOKS, SEQUENTIAL_SIZE
from bandit.experiment import DAY
from bandit.stats.estimate import Estimate
from bandit.stats.summary import Floats

MULTIPLES = (1.0, 1.25, 2.0)
_RETURN_SECONDS = 7 * DAY  # the assumed mean time between a unit's visits
_RUN_COUNT = 4_000


def ship_chances(
    *,
    mde: float,
    practical_effect: float | None = None,
    significance: float = 0.05,
    power: float = 0.8,
    design: Literal["fixed", "sequential"] = "fixed",
    challengers: int = 1,
    window_seconds: float = 7 * DAY,
    min_duration_seconds: float = 28 * DAY,
    enrolment_seconds: float = 0.0,
    seed: int = 0,
) -> dict[float, float]:
    """Return how often a steady true effect of 1, 1.25 and 2 times `mde` ships.

    The planned units enrol evenly over `enrolment_seconds` or `min_duration_seconds`, whichever is
    longer. They return about once a week, and are followed after `window_seconds`. Every guardrail
    is taken to pass.
    """
    level = significance / challengers
    planned = float(scipy.special.ndtri(power) - scipy.special.ndtri(level / 2))
    target = planned * (1.0 if practical_effect is None else practical_effect / mde)
    sequential, rng = design == "sequential", np.random.default_rng(seed)
    looks = np.arange(PLANNED_LOOKS, PLANNED_LOOKS * (SEQUENTIAL_SIZE if sequential else 1) + 1)
    sizes = looks / PLANNED_LOOKS
    first_half = looks // 2 / PLANNED_LOOKS
    totals, half_totals = np.split(_draw_totals(np.r_[sizes, first_half], rng), 2, axis=1)
    error, second_error = totals / sizes, (totals - half_totals) / (sizes - first_half)
    mixing = planned**2 * sizes if sequential else None
    null_estimate = Estimate(effect=np.zeros(len(looks)), variance=1 / sizes, mixing=mixing)
    ship_threshold = np.maximum(null_estimate.compute_interval(level)[1], target)
    z_two_sided = -float(scipy.special.ndtri(significance / 2))
    z_shown = z_two_sided if sequential else -float(scipy.special.ndtri(significance))
    # The gap between the whole and one half has the variance of the whole.
    half_falls = error - second_error > z_two_sided / np.sqrt(sizes)
    ends = compute_exposure_ends(window_seconds, min_duration_seconds)
    duration = max(enrolment_seconds, min_duration_seconds)
    follow_ups = list(_draw_follow_ups(ends, duration, sizes, rng)) if ends else []

    def compute_chance(effect: float) -> float:
        has_faded = half_falls & (effect + second_error < target)
        for index, (later_error, variance) in enumerate(follow_ups):
            later, sd = effect + later_error, np.sqrt(variance)
            falls = error - later_error > z_two_sided * np.sqrt(variance + 1 / sizes)
            falls |= later < target - z_two_sided * sd
            if index == len(follow_ups) - 1:
                falls |= (later < z_shown * sd) & (later < 2 * target - z_two_sided * sd)
            has_faded |= falls & (later < target)
        ships = (effect + error >= ship_threshold) & ~has_faded
        return float(ships.any(axis=1).mean())

    return {multiple: compute_chance(multiple * planned) for multiple in MULTIPLES}


def _draw_totals(sizes: Floats, rng: np.random.Generator) -> Floats:
    """Return antithetic draws of the total error of the first `sizes` of the planned units."""
    distinct, indices = np.unique(sizes, return_inverse=True)
    sds = np.sqrt(np.diff(distinct, prepend=0))
    increments = sds * rng.standard_normal((_RUN_COUNT // 2, len(distinct)))
    totals: Floats = increments.cumsum(axis=1).take(indices, axis=1)
    return np.concatenate([totals, -totals])


def _draw_follow_ups(
    ends: tuple[float, ...], duration_seconds: float, sizes: Floats, rng: np.random.Generator
) -> Iterator[tuple[Floats, Floats]]:
    """Yield the later gain's errors and variance, over the last two steps and then all three.

    The gain is scaled to the first window, which alone has the visit that enrols the unit.
    """
    window = ends[0]
    totals, visits = np.zeros((_RUN_COUNT, len(sizes))), np.zeros(len(sizes))
    for step in (3, 2, 1):
        completed = sizes - (ends[step] - window) / duration_seconds
        visit_ratio = (ends[step] - ends[step - 1]) / (_RETURN_SECONDS + window)
        totals += math.sqrt(visit_ratio) * _draw_totals(completed, rng)
        visits += visit_ratio * completed
        if step < 3:
            yield totals / visits, 1 / visits


def describe_ship_chances(chances: Mapping[float, float]) -> str:
    """Return a sentence that gives the `chances` from `ship_chances`."""
    *first, last = (f"{chance:.0%}" for chance in chances.values())
    return (
        "At the planned size, a steady true effect of 1, 1.25 and 2 times the mde ships about "
        f"{', '.join(first)} and {last} of the time."
    )
