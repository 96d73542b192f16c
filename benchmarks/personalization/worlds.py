"""Random worlds with four segments. Each function maps a seed to one world."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from simulations import World, seasonal_decline
from simulations.segment_world import Effect, SegmentWorld

_VALUE_COUNTS = {"device": 3, "country": 8, "plan": 2, "source": 4}
_SEGMENTS = {
    name: {str(index): 1 / (index + 1) for index in range(count)}
    for name, count in _VALUE_COUNTS.items()
}


def build_world(effect_sds: tuple[float, ...], arm_count: int, seed: int) -> SegmentWorld:
    """Log rates are log 0.04 plus normal terms: by arm, by value, and by value and arm."""
    rng = np.random.default_rng([1, seed])
    rates = 0.04 * np.exp(rng.normal(0, 0.15, arm_count))
    terms = {
        name: np.array([rng.normal(0, 0.3) + rng.normal(0, sd, arm_count) for _ in values])
        for (name, values), sd in zip(_SEGMENTS.items(), effect_sds, strict=True)
    }
    highest_rate = (rates * np.exp(sum(each.max(0) for each in terms.values()))).max()
    world = World(rates if highest_rate < 1 else 0.99 * rates / highest_rate)
    effects = [
        _build_effect({name: value}, world, log_factors)
        for name, values in _SEGMENTS.items()
        for value, log_factors in zip(values, terms[name], strict=True)
    ]
    return SegmentWorld(world, _SEGMENTS, effects)


def build_pair_world(seed: int) -> SegmentWorld:
    """Effects of sd 0.3 for each (device, plan), which average to 0 over either segment."""
    base, rng = build_world((0, 0, 0, 0), 5, seed), np.random.default_rng([2, seed])
    devices, plans = (np.array([*_SEGMENTS[name].values()]) for name in ("device", "plan"))
    terms = rng.normal(0, 0.3, (3, 2, 5))
    terms -= np.average(terms, 0, devices, keepdims=True)
    terms -= np.average(terms, 1, plans, keepdims=True)
    effects = [
        _build_effect({"device": str(device), "plan": str(plan)}, base.world, terms[device, plan])
        for device, plan in np.ndindex(3, 2)
    ]
    return replace(base, effects=[*base.effects, *effects])


def build_rare_world(seed: int) -> SegmentWorld:
    """In the rarest country, with 4.6% of traffic, the worst arm beats the best by half."""
    base = build_world((0, 0, 0, 0), 5, seed)
    rates = base.world.sets[0]
    factors = {base.world.arms[rates.argmin()]: 1.5 * rates.max() / rates.min()}
    return replace(base, effects=[*base.effects, Effect({"country": "7"}, factors)])


def add_delay_and_drift(build: Callable[[int], SegmentWorld], seed: int) -> SegmentWorld:
    base = build(seed)
    return replace(base, world=replace(base.world, delay=25_000, drift=seasonal_decline))


def _build_effect(where: dict[str, str], world: World, log_factors: np.ndarray) -> Effect:
    return Effect(where, dict(zip(world.arms, np.exp(log_factors).tolist(), strict=True)))


STATIONARY_WORLDS = {
    "none": partial(build_world, (0, 0, 0, 0), 5),
    "0.07 in all four": partial(build_world, (0.07,) * 4, 5),
    "0.3 in the first": partial(build_world, (0.3, 0, 0, 0), 5),
    "0.2 in all four": partial(build_world, (0.2,) * 4, 5),
}
GROUPS = {
    "still": STATIONARY_WORLDS,
    "drift": {
        name: partial(add_delay_and_drift, build) for name, build in STATIONARY_WORLDS.items()
    },
    "untuned": {
        "2 arms": partial(build_world, (0.3, 0.1, 0, 0), 2),
        "20 arms": partial(build_world, (0.3, 0.1, 0, 0), 20),
        "only in a pair": build_pair_world,
        "a rare value": build_rare_world,
    },
}
