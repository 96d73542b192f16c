"""Fits an experiment's model to its stored statistics."""

from dataclasses import dataclass, replace
from io import BytesIO

import numpy as np

from bandit import policy
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.store.explore_statistics import TOTALS_POSITION, ExploreCounts
from bandit.store.schema import ANY_RIVAL, NO_RIVAL


@dataclass(frozen=True)
class ExploreModel:
    counts: ExploreCounts
    allocation: policy.AllocationTable


def fit_model(
    snapshot: ExperimentSnapshot,
    counts: ExploreCounts,
    now_ms: float,
    seed: int,
    previous: ExploreModel | None = None,
) -> ExploreModel:
    """Fit `counts` as of `now_ms`. `previous`, a model of the same round, warm-starts the fit."""
    active = np.zeros(len(snapshot.variants.arms), bool)
    active[list(snapshot.variants.active.values())] = True
    allocation = policy.build_allocation_table(
        build_cohort_counts(snapshot, counts, now_ms),
        policy.ModelSettings.from_experiment(snapshot.experiment, active),
        np.random.default_rng(seed),
        previous.allocation if previous else None,
    )
    return ExploreModel(counts, allocation)


def build_cohort_counts(
    snapshot: ExperimentSnapshot, counts: ExploreCounts, now_ms: float
) -> policy.CohortCounts:
    """Convert `counts` to the model's input, with ages as of `now_ms` or the end of explore."""
    experiment, ended_at = snapshot.experiment, snapshot.round.explore_ended_at
    trials, successes, totals, squares = counts.sums.T[:4]
    if not (experiment.optimized_metric and experiment.optimized_metric.kind == "sum"):
        totals = squares = successes
    until_ms = 1000 * ended_at.timestamp() if ended_at else now_ms
    ages = np.zeros(len(trials))
    if experiment.half_life_seconds or experiment.personalize_by:
        ages = (until_ms - counts.last_trial_ms) / 1000
    summary = counts.summary
    is_used = (counts.metric_number == 0) & (counts.rival != ANY_RIVAL)
    is_used &= counts.strata[:, 0] != TOTALS_POSITION
    if summary:
        is_used &= (counts.fold_cohort == 0) | (counts.fold_cohort > summary.last_cohort)
    elif experiment.half_life_seconds:
        is_used &= counts.cohort > 0
    rows = policy.CohortCounts(
        cohort=counts.cohort,
        arm=counts.arm,
        rival=np.where(counts.rival == NO_RIVAL, policy.NO_RIVAL, counts.rival),
        position=counts.strata[:, 0],
        eligible_set=counts.strata[:, 1] * (counts.cohort > 0),  # a summary has no sets
        segments=counts.strata[:, 2:],
        trials=np.maximum(trials, 0),  # a retraction from a folded cohort is -1 in cohort 0
        successes=successes,
        totals=totals,
        squares=squares,
        ages=ages,
    ).select_rows(is_used)
    return rows.concatenate_rows(_unpack_summary(summary.data, until_ms)) if summary else rows


def pack_summary(rows: policy.CohortCounts, now_ms: float) -> bytes:
    """Return `rows`, whose ages are as of `now_ms`, as the data of a `CohortSummary`."""
    arrays = vars(rows) | {"ages": rows.ages - now_ms / 1000}
    np.savez(file := BytesIO(), allow_pickle=False, **arrays)
    return file.getvalue()


def _unpack_summary(data: bytes, now_ms: float) -> policy.CohortCounts:
    rows = policy.CohortCounts(**np.load(BytesIO(data)))
    return replace(rows, ages=rows.ages + now_ms / 1000)
