"""Explore's regret. A trial is compared with the best arm that was available to it."""

from collections.abc import Sequence

import numpy as np

from bandit.engine.serving.model import ExploreModel
from bandit.policy.arrays import Bools, Floats
from bandit.record import Round, Step

# Each distinct set of available arms takes one integration, so their number is bounded.
_MAX_ARM_SETS = 32
_MAX_INTEGRATED_ARMS = 8_000

# Whether the arms that each kind of step names were active before it.
_WAS_ACTIVE = {"retire": True, "suspend": True, "restore": False}


def compute_active_masks(
    round_: Round, history: Sequence[Step], model: ExploreModel, times_ms: Floats
) -> Bools:
    """Return the arms of `round_` that were active at each of `times_ms`, as (times, arms).

    The steps of `history` are undone, starting from the active arms of `model`.
    """
    arm_index, counts = round_.experiment.arm_index, model.counts
    masks = np.tile(model.allocation.settings.active, (len(times_ms), 1))
    if not round_.arm_changes:
        return masks
    for step in reversed([step for step in history if step.round == round_.number]):
        is_earlier = times_ms < 1000 * step.at.timestamp()
        for action, was_active in _WAS_ACTIVE.items():
            is_single = step.step == f"{action}_arm"
            for name in [step.detail["arm"]] if is_single else step.detail.get(action, ()):
                masks[is_earlier, arm_index[name]] = was_active

    # A step is timed just before it commits, so the trials settle which side of it a cohort is on.
    rows = np.flatnonzero(counts.is_total)
    arms, ends_ms = counts.arm[rows], counts.last_trial_ms[rows]
    first_ms, last_ms = np.full(len(arm_index), np.inf), np.full(len(arm_index), -np.inf)
    np.minimum.at(first_ms, arms, ends_ms)
    np.maximum.at(last_ms, arms, ends_ms)
    masks |= times_ms[:, None] == last_ms
    added = [arm_index[name] for name in round_.arm_added_at]
    masks[:, added] &= times_ms[:, None] >= first_ms[added]
    return masks


def compute_row_regret(round_: Round, history: Sequence[Step], model: ExploreModel) -> Floats:
    """Return the expected loss of the trials in each row of `model.counts`, in the metric's units.

    `round_` and `history` give the arms that were active. A frequent eligible set is taken to hold
    the arms that it has served. Other lists are not stored, so they count as all active arms.
    """
    counts, allocation = model.counts, model.allocation
    trials, set_ids = counts.sums[:, 0] * counts.is_total, counts.strata[:, 1]
    if not (round_.arm_changes or set_ids.any()) or not trials.any():
        return np.asarray(trials * allocation.regret_per_trial[counts.arm])

    times_ms, time_index = np.unique(counts.last_trial_ms, return_inverse=True)
    active, active_index = _find_distinct_masks(
        compute_active_masks(round_, history, model, times_ms)
    )
    distinct_ids, set_index = np.unique(set_ids, return_inverse=True)
    row_active_index = active_index.take(time_index)
    keys = row_active_index * len(distinct_ids) + set_index
    _, first_rows, group = np.unique(keys, return_index=True, return_inverse=True)
    group_active_index, has_no_set = row_active_index[first_rows], set_ids[first_rows, None] == 0
    masks = active[group_active_index] & has_no_set
    has_trials = trials > 0
    masks[group[has_trials], counts.arm[has_trials]] = True

    # The groups with the fewest trials are merged.
    limit = min(_MAX_ARM_SETS, _MAX_INTEGRATED_ARMS // masks.shape[1])
    minor_groups = np.bincount(group, trials).argsort()[::-1][limit:]
    masks[minor_groups] = masks[minor_groups].any(0)
    masks, mask_index = _find_distinct_masks(masks)
    regret = np.array([allocation.posterior.compute_regret(mask) for mask in masks])
    row_mask_index = mask_index.take(group)
    row_regret: Floats = regret[row_mask_index, counts.arm]
    return trials * row_regret


def _find_distinct_masks(masks: Bools) -> tuple[Bools, np.ndarray]:
    """Return the distinct rows of `masks`, and each row's index among them."""
    packed = np.packbits(masks, axis=1)
    keys = packed.view(f"V{packed.shape[1]}")[:, 0]
    _, first_rows, indices = np.unique(keys, return_index=True, return_inverse=True)
    return masks[first_rows], indices
