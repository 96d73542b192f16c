"""Freezes an experiment when its `auto_freeze` rule is met."""

from typing import override

from bandit.engine.background.job import NEVER, SOON, Job
from bandit.engine.management.freezing import run_auto_freeze
from bandit.engine.management.record_editor import RecordEditor
from bandit.engine.serving.cache import ExperimentCache


class AutoFreezeJob(Job):
    @override
    async def run(self, cache: ExperimentCache) -> float:
        snapshot = await cache.get_current_snapshot()
        rule = snapshot.experiment.auto_freeze
        if rule is None or snapshot.phase != "explore" or snapshot.round.paused_at:
            return NEVER
        now = await cache.worker.connection.read_time()
        remaining_seconds = rule.after_seconds - (now - snapshot.round.started_at).total_seconds()
        if remaining_seconds > 0:
            return remaining_seconds
        await run_auto_freeze(RecordEditor(cache))
        return SOON
