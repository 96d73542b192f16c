"""Keeps explore's statistics bounded, by folding their oldest cohorts."""

import asyncio
from typing import override

import numpy as np

from bandit import policy
from bandit.engine.background.job import NEVER, Job
from bandit.engine.serving.cache import ExperimentCache
from bandit.engine.serving.model import build_cohort_counts, pack_summary
from bandit.store.explore_statistics import CohortSummary, ExploreCounts
from bandit.store.folding import delete_cohorts, seal_cohorts, store_summary

MAX_ROWS = 60_000  # of a personalised model, outside its summary; a fold keeps half as many
_MAX_KEPT_MULTIPLE = 4  # of `MAX_ROWS`; past it, even the open cohort is folded
CHECK_SECONDS = 10.0


class FoldJob(Job):
    @override
    async def run(self, cache: ExperimentCache) -> float:
        snapshot = await cache.get_current_snapshot()
        half_life_seconds = snapshot.experiment.half_life_seconds
        if snapshot.phase != "explore":
            return NEVER
        if snapshot.experiment.personalize_by:
            await _summarize_cohorts(cache)
            return CHECK_SECONDS
        if half_life_seconds:
            await _delete_decayed_cohorts(cache, half_life_seconds)
            return half_life_seconds / 4
        return NEVER


async def _delete_decayed_cohorts(cache: ExperimentCache, half_life_seconds: float) -> None:
    now = await cache.worker.connection.read_time()
    cutoff_ms = 1000 * (now.timestamp() - policy.HALF_LIVES_KEPT * half_life_seconds)
    counts = cache.model.counts
    is_closed = counts.cohort < counts.cohort.max(initial=0)
    if last := int(counts.cohort[is_closed & (counts.last_trial_ms < cutoff_ms)].max(initial=0)):
        await delete_cohorts(cache.reader, last)
        await cache.refresh()


async def _summarize_cohorts(cache: ExperimentCache) -> None:
    """Replace the oldest cohorts with one exposure for each cell and arm."""
    reader = cache.reader
    if not (last_cohort := _find_last_foldable_cohort(cache.model.counts)):
        return
    await seal_cohorts(reader, last_cohort)
    await cache.refresh()
    snapshot, model = cache.snapshot, cache.model
    previous, experiment = model.counts.summary, snapshot.experiment
    if reader is not cache.reader or not experiment.optimized_metric:  # another round
        return
    if not previous or previous.last_cohort < last_cohort:
        now_ms = 1000 * (await cache.worker.connection.read_time()).timestamp()
        window_seconds = experiment.get_window_seconds(experiment.optimized_metric)

        def summarize_counts() -> bytes:
            # Newer cohorts help to fit the levels. Any other row that stays would count twice.
            stored = model.counts
            is_folded = (stored.fold_cohort > 0) & (stored.fold_cohort <= last_cohort)
            counts = stored.select_rows(is_folded | (stored.cohort > 0))
            rows = policy.fold_cohorts(
                build_cohort_counts(snapshot, counts, now_ms),
                model.allocation.settings,
                last_cohort,
                window_seconds + experiment.lateness_seconds,
            )
            return pack_summary(rows, now_ms)

        summary = CohortSummary(last_cohort, await asyncio.to_thread(summarize_counts))
        if not await store_summary(reader, summary, previous):
            return
    await delete_cohorts(reader, last_cohort)
    await cache.refresh()


def _find_last_foldable_cohort(counts: ExploreCounts) -> int:
    """Return 0 unless `counts` has over `MAX_ROWS` rows that can be folded."""
    cohorts = np.sort(counts.fold_cohort[counts.fold_cohort > 0])
    if len(cohorts) <= MAX_ROWS:
        return 0
    newest = int(cohorts[-1])
    last = min(int(cohorts[-MAX_ROWS // 2]), newest - 2)  # the two newest may still gain trials
    # Cohorts grow with the traffic, so where cells rarely repeat, those two have no bound.
    if np.count_nonzero(cohorts > last) > _MAX_KEPT_MULTIPLE * MAX_ROWS:
        return newest
    return last if last >= cohorts[0] else 0
