"""Explore over time, derived from its cohorts, so that nothing more need be stored."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime

import numpy as np
from pydantic import Field

from bandit.engine.reporting.regret import compute_active_masks, compute_row_regret
from bandit.engine.serving.model import ExploreModel, build_cohort_counts
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.policy import build_allocation_table
from bandit.policy.arrays import Bools
from bandit.record import Step
from bandit.store.schema import ANY_RIVAL
from bandit.validation import Model

_MAX_POINTS = 60
_MAX_ARM_POINTS = 10_000  # with many arms there are fewer points, which bounds the work


class Point(Model):
    """The trials up to one time, with every reward that they have had by now."""

    at: datetime
    trials: int
    regret: float = Field(description="Expected loss in the optimised metric's units.")
    share: list[float] = Field(description="Of the trials since the previous point, by arm.")
    p_best: list[float] | None = Field(
        description="Among the arms then active. Null where some counts have no time: with "
        "`eligible` they are kept by pair of arms, and with a half-life the oldest are dropped."
    )


class Timeline(Model):
    arms: list[str]
    points: list[Point]


def build_timeline(
    snapshot: ExperimentSnapshot, model: ExploreModel, history: Sequence[Step]
) -> Timeline:
    """Return the timeline of `model`, where `history` dates the arm changes of `snapshot`."""
    counts, arm_count = model.counts, len(snapshot.experiment.arms)
    times_ms = np.unique(counts.last_trial_ms[counts.is_total & np.isfinite(counts.last_trial_ms)])
    max_points = min(_MAX_POINTS, max(4, _MAX_ARM_POINTS // arm_count))
    if len(times_ms) > max_points:
        # Cohorts grow with the traffic, so taking every one would crowd the start.
        even_times_ms = np.linspace(times_ms[0], times_ms[-1], max_points)
        times_ms = np.unique(times_ms[np.searchsorted(times_ms, even_times_ms)])
    is_replayable = (counts.rival >= ANY_RIVAL).all() and not snapshot.experiment.half_life_seconds
    regret = compute_row_regret(snapshot.round, history, model)
    active_masks = compute_active_masks(snapshot.round, history, model, times_ms)

    points, previous_trials = [], np.zeros(arm_count, np.int64)
    for time_ms, active in zip(times_ms, active_masks, strict=True):
        rows = counts.last_trial_ms <= time_ms
        trials = counts.sum_by_arm(arm_count, rows)[:, 0]
        new_trials, previous_trials = trials - previous_trials, trials
        has_p_best = is_replayable or time_ms == times_ms[-1]
        points.append(
            Point(
                at=datetime.fromtimestamp(time_ms / 1000, UTC),
                trials=int(trials.sum()),
                regret=float(regret[rows].sum()),
                share=(new_trials / max(int(new_trials.sum()), 1)).tolist(),
                p_best=_fit_p_best(snapshot, model, time_ms, active) if has_p_best else None,
            )
        )
    return Timeline(arms=list(snapshot.experiment.arm_index), points=points)


def _fit_p_best(
    snapshot: ExperimentSnapshot, model: ExploreModel, time_ms: float, active: Bools
) -> list[float]:
    """Return P(best) among the arms in `active`, from the trials of `model` up to `time_ms`."""
    table, rows = model.allocation, model.counts.last_trial_ms <= time_ms
    if not (rows.all() and np.array_equal(active, table.settings.active)):
        counts = build_cohort_counts(snapshot, model.counts.select_rows(rows), time_ms)
        settings = replace(table.settings, active=active)
        table = build_allocation_table(counts, settings, np.random.default_rng(0))
    return list(table.p_best.tolist())
