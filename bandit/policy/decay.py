"""Exponential decay of old cohorts."""

import numpy as np

from bandit.policy.arrays import Floats

HALF_LIVES_KEPT = 10


def compute_decay_weights(ages: Floats, half_life: float) -> Floats:
    """Return the weight of counts of each of `ages`, which are in the units of `half_life`."""
    half_lives = np.maximum(ages, 0) / half_life
    return np.where(half_lives > HALF_LIVES_KEPT, 0.0, np.exp2(-half_lives))
