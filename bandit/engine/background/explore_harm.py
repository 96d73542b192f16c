"""Suspends an exploring arm that is proven to breach a guardrail."""

import asyncio
from datetime import datetime
from functools import partial
from typing import override

from bandit.engine.background.job import NEVER, Job
from bandit.engine.management.arms import suspend_arm
from bandit.engine.management.operations import Operations
from bandit.engine.reporting.explore_metrics import ExploreMetrics
from bandit.engine.serving.cache import ExperimentCache
from bandit.record import Record, Round

CHECK_SECONDS = 2.0


class ExploreHarmJob(Job):
    _checked_counts: object = None

    @override
    async def run(self, cache: ExperimentCache) -> float:
        experiment = (snapshot := await cache.get_current_snapshot()).experiment
        has_guardrails = any(metric.role == "guardrail" for metric in experiment.metrics)
        if snapshot.phase != "explore" or experiment.on_harm != "stop" or not has_guardrails:
            return NEVER
        await cache.refresh()
        snapshot, counts = cache.snapshot, cache.model.counts
        if counts is self._checked_counts:
            return CHECK_SECONDS
        metrics = ExploreMetrics(snapshot, counts, await cache.worker.connection.read_time())
        async with cache.worker.throttle.limit_cpu():
            alarms = await asyncio.to_thread(metrics.find_breaches)
        for alarm in alarms:
            if _can_suspend(snapshot.round, arm := alarm.arm or ""):
                step = partial(_suspend_in_round, snapshot.round.number, arm, alarm.message)
                await Operations(cache).apply_step(step)
        self._checked_counts = counts
        return CHECK_SECONDS


def _can_suspend(round_: Round, arm: str) -> bool:
    """Return whether `arm` may be suspended in `round_`. One that was restored may not."""
    exempt = round_.control_arms + round_.unsuspended
    return round_.phase == "explore" and arm not in (*exempt, *round_.suspended)


def _suspend_in_round(number: int, arm: str, reason: str, record: Record, now: datetime) -> Record:
    is_due = record.round.number == number and _can_suspend(record.round, arm)
    return suspend_arm(record, arm, reason, now) if is_due else record
