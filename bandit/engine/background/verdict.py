"""Resizes a test and stores its verdict when due, whether or not anyone requests the report."""

import math
import time
from typing import override

from bandit.analysis import Progress
from bandit.engine.background.job import NEVER, SOON, Job
from bandit.engine.management.record_editor import RecordEditor
from bandit.engine.management.verdicts import evaluate_test, resize_test
from bandit.engine.reporting.report import build_progress, build_rules, read_enrolment
from bandit.engine.serving.cache import ExperimentCache

# Guardrails are checked after each twentieth of the test's age, and at least once a minute,
# unless that would take more than a fiftieth of the time.
_CHECK_AGE_SHARE, _MAX_CHECK_SECONDS, _MAX_CHECK_LOAD = 0.05, 60.0, 0.02


class VerdictJob(Job):
    _evaluated_period_count: int | None = None
    _next_check_at = -math.inf  # by time.monotonic

    @override
    async def run(self, cache: ExperimentCache) -> float:
        snapshot = await cache.get_current_snapshot()
        round_, plan = snapshot.round, snapshot.round.plan
        if plan is None or snapshot.phase != "confirm" or round_.verdict:
            return NEVER
        enrolment = await read_enrolment(cache.worker.connection, snapshot)
        if enrolment.is_closed and cache.snapshot is snapshot:
            cache.enrolment_closes_ms = -math.inf  # an idle worker gets no reply that says so
        if enrolment.is_resize_due:
            await resize_test(RecordEditor(cache))

        progress, rules = build_progress(round_, enrolment), build_rules(snapshot)
        is_complete = progress.enrolment_closed and progress.matures_in_seconds == 0
        is_sequential = plan.design == "sequential"
        has_new_period = is_sequential and progress.matured_periods != self._evaluated_period_count
        is_guarded = rules.on_harm == "stop" and any(m.role == "guardrail" for m in rules.metrics)
        is_check_due = is_guarded and time.monotonic() >= self._next_check_at
        if is_complete or has_new_period or is_check_due:
            await self._evaluate_verdict(cache, progress)

        if is_sequential:
            return SOON
        delay = plan.min_duration_seconds - progress.elapsed_seconds
        if progress.enrolment_closed:
            delay = progress.matures_in_seconds
        return min(delay, self._next_check_at - time.monotonic()) if is_guarded else delay

    async def _evaluate_verdict(self, cache: ExperimentCache, progress: Progress) -> None:
        started = time.process_time()
        await evaluate_test(RecordEditor(cache))
        interval = min(_CHECK_AGE_SHARE * progress.elapsed_seconds, _MAX_CHECK_SECONDS)
        cost = time.process_time() - started
        self._next_check_at = time.monotonic() + max(interval, cost / _MAX_CHECK_LOAD)
        self._evaluated_period_count = progress.matured_periods
