"""Ends a test: resizes it, stops it for harm, and stores its verdict with the final report."""

from datetime import datetime
from typing import NamedTuple

from bandit.analysis import Report, finalize_interim_report, revise_final_report
from bandit.engine.management import lifecycle
from bandit.engine.management.record_editor import RecordEditor, StepResult
from bandit.engine.reporting.report import (
    REPORT,
    build_rules,
    get_final_progress,
    read_progress,
    read_report,
    read_resized_units,
    require_plan,
)
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.errors import NotFound
from bandit.record import Record

_STOPPED_REASON = "A guardrail breach stopped the test, though its last rewards leave it unproven."


class EndedTest(NamedTuple):
    record: Record  # with a verdict, if the round has a test
    unsaved_report: Report | None
    is_override: bool  # a test was started, and no verdict recommends the concluded arm


async def evaluate_test(editor: RecordEditor, round_number: int | None = None) -> Report:
    """Return the report of round `round_number`, and store it if it is the first final one."""
    connection = editor.connection
    while True:
        snapshot = await editor.read_snapshot(round_number)
        require_plan(snapshot)
        if snapshot.round.verdict:
            return await _read_final_report(editor, snapshot)
        progress = await read_progress(connection, snapshot)
        report = await read_report(connection, snapshot, progress)
        if snapshot.round.stopped_at and report.verdict is None:
            report = finalize_interim_report(report, _STOPPED_REASON)
        if report.verdict is None:
            return report
        now = await connection.read_time()
        if _must_stop(snapshot, report):  # first, so that the stored report has every reward
            await editor.store_record(snapshot, lifecycle.stop_test(snapshot.record, now))
        else:
            record = lifecycle.record_verdict(snapshot.record, report.verdict, progress, now)
            await editor.store_record(snapshot, record, report)


async def resize_test(editor: RecordEditor) -> None:
    """Adjust the planned size for clusters, once, when there are rewards to measure it by."""

    async def compute_step(snapshot: ExperimentSnapshot, now: datetime) -> StepResult:
        round_ = snapshot.round
        if round_.phase != "confirm" or round_.is_resized or round_.verdict:
            return snapshot.record, None
        progress = await read_progress(editor.connection, snapshot)
        has_rewards = snapshot.experiment.primary.name in progress.on_time_rewards
        if not has_rewards and progress.elapsed_seconds < progress.maturity_seconds:
            return snapshot.record, None
        required_units = await read_resized_units(editor.connection, snapshot, progress)
        return lifecycle.resize_plan(snapshot.record, required_units, now), None

    await editor.commit_step(compute_step)


async def end_test(
    editor: RecordEditor, snapshot: ExperimentSnapshot, arm: str, now: datetime
) -> EndedTest:
    """End any test of `snapshot` at `now`, for a conclusion with `arm`. Nothing is stored."""
    if snapshot.round.verdict:
        report = await _read_final_report(editor, snapshot)
        return EndedTest(snapshot.record, None, _is_override(report, arm))
    if not snapshot.round.plan:
        return EndedTest(snapshot.record, None, False)
    progress = await read_progress(editor.connection, snapshot)
    report = await read_report(editor.connection, snapshot, progress)
    final = report if report.verdict else finalize_interim_report(report)
    record = lifecycle.record_verdict(snapshot.record, str(final.verdict), progress, now)
    return EndedTest(record, final, _is_override(report, arm))


async def _read_final_report(editor: RecordEditor, snapshot: ExperimentSnapshot) -> Report:
    name, round_ = snapshot.record.name, snapshot.round
    stored = await editor.records.read_report(name, round_.number)
    if stored is None:
        raise NotFound(f"{name!r} has been deleted", code="experiment_not_found")
    report, progress = REPORT.validate_json(stored), get_final_progress(round_)
    return revise_final_report(report, round_.experiment.metrics, progress) if progress else report


def _must_stop(snapshot: ExperimentSnapshot, final: Report) -> bool:
    has_breach = any(guardrail.status == "beyond" for guardrail in final.guardrails)
    return has_breach and build_rules(snapshot).on_harm == "stop" and not snapshot.round.stopped_at


def _is_override(report: Report, arm: str) -> bool:
    return report.verdict is None or arm != (report.winner or report.control)
