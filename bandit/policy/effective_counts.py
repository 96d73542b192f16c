"""The steps that every model shares: decay, values to successes, and the warm start."""

from dataclasses import dataclass, replace

import numpy as np

from bandit.policy.arrays import Floats
from bandit.policy.counts import SUM_FIELDS, WARM_START_ID, CohortCounts
from bandit.policy.decay import compute_decay_weights
from bandit.policy.refunds import subtract_refunds
from bandit.policy.settings import ModelSettings
from bandit.policy.values import EFFECTIVE_RATE, fit_value_scale

# History counts as at most this many successes for an arm, so that new traffic can overrule it.
_WARM_START_MAX_SUCCESSES = 200.0


@dataclass(frozen=True)
class EffectiveCounts:
    """`rows.trials` and `rows.successes` can be modelled as Poisson counts, whatever the metric."""

    rows: CohortCounts
    value_per_rate: float = 1.0  # multiplies an effective rate to give the metric's units
    # Multiplies the trials of a given prior, which describes the share of trials with a reward.
    prior_trial_weight: float = 1.0


def compute_effective_counts(counts: CohortCounts, settings: ModelSettings) -> EffectiveCounts:
    """Apply the half-life, the metric's kind and the warm start of `settings` to `counts`."""
    if settings.half_life_seconds:
        weights = compute_decay_weights(counts.ages, settings.half_life_seconds)
        counts = replace(counts, **{name: getattr(counts, name) * weights for name in SUM_FIELDS})
        counts = counts.select_rows(weights > 0)
    effective = EffectiveCounts(counts)
    if settings.is_valued:
        effective = _convert_values(subtract_refunds(counts), len(settings.active))
    if settings.warm_start is not None:
        return replace(effective, rows=_append_warm_start(effective.rows, settings.warm_start))
    return effective


def _convert_values(counts: CohortCounts, arm_count: int) -> EffectiveCounts:
    columns = counts.trials, counts.totals, counts.squares
    scale = fit_value_scale(*(np.bincount(counts.arm, c, arm_count) * 1.0 for c in columns))
    rows = replace(
        counts,
        trials=counts.trials * scale.trial_weight[counts.arm],
        successes=counts.totals * scale.successes_per_value[counts.arm],
    )
    if not scale.value_per_rate:
        return EffectiveCounts(rows, 0.0)
    success_rate = (counts.successes.sum() + 1) / (counts.trials.sum() + 1)
    return EffectiveCounts(rows, float(scale.value_per_rate), success_rate / EFFECTIVE_RATE)


def _append_warm_start(counts: CohortCounts, warm_start: Floats) -> CohortCounts:
    arms = np.flatnonzero(warm_start[:, 0])
    discount = 1 / (1 + warm_start[arms, 1] / _WARM_START_MAX_SUCCESSES)
    trials, successes = warm_start[arms].T * discount
    # The history is moved to the present overall rate, so that it does not bias the means.
    past_rate = (successes.sum() + 1) / (trials.sum() + 2)
    present_rate = (counts.successes.sum() + 1) / (counts.trials.sum() + 1 / past_rate)
    history = CohortCounts.from_columns(
        arms,
        np.maximum(trials * past_rate / present_rate, successes),
        successes,
        cohort=WARM_START_ID,
        eligible_set=WARM_START_ID,
        segments=np.zeros((len(arms), counts.segments.shape[1])),
    )
    return counts.concatenate_rows(history)
