"""The progress and the report of a live test, from the running sums in Redis."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from pydantic import TypeAdapter

from bandit.analysis import (
    Aggregates,
    Pause,
    Progress,
    Report,
    Rules,
    build_report,
    resize_for_clusters,
)
from bandit.engine.reporting.aggregates import build_aggregates
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.errors import Conflict
from bandit.record import FrozenPlan, Round
from bandit.store.confirm_schema import LATE_COUNTER, ON_TIME_COUNTER, RETRACTED_COUNTER, Enrolment
from bandit.store.confirm_statistics import ConfirmReader
from bandit.store.confirm_sums import decode_sums
from bandit.store.redis.connection import Connection

REPORT = TypeAdapter(Report)
_PROGRESS: TypeAdapter[Progress | None] = TypeAdapter(Progress | None)


def require_plan(snapshot: ExperimentSnapshot) -> FrozenPlan:
    """Return the plan of the round of `snapshot`, or raise `Conflict` if it has none."""
    round_ = snapshot.round
    if round_.plan is None:
        advice = "freeze it first" if round_.phase == "explore" else "it was concluded without one"
        message = f"{snapshot.experiment.name!r} has no test in round {round_.number}: {advice}"
        raise Conflict(message, code="wrong_phase")
    return round_.plan


def build_rules(snapshot: ExperimentSnapshot) -> Rules:
    """Return the rules by which the test of `snapshot` is judged."""
    experiment, plan = snapshot.experiment, require_plan(snapshot)
    on_harm = experiment.on_harm if snapshot.round.format > 1 else "alert"
    return Rules.from_plan(snapshot.round.control, experiment.metrics, dict(plan), on_harm)


async def read_enrolment(connection: Connection, snapshot: ExperimentSnapshot) -> Enrolment:
    """Return the state of enrolment in the test of `snapshot`."""
    return await ConfirmReader(connection, snapshot.keys).read_enrolment(snapshot.settings.choose)


def build_progress(round_: Round, enrolment: Enrolment) -> Progress:
    """Return the part of the progress of `round_` that follows from `enrolment` alone."""
    maturity = round_.maturity_seconds
    return Progress(
        elapsed_seconds=enrolment.clock_ms / 1000,
        # Rounded to the ms, or 28 twenty-eighths may fall short of the minimum duration.
        period_ends=tuple(round(end) / 1000 for end in enrolment.period_ends_ms),
        matured_periods=sum(age / 1000 > maturity for age in enrolment.period_ages_ms),
        enrolment_closed=enrolment.is_closed,
        maturity_seconds=maturity,
        matures_in_seconds=max(maturity - enrolment.last_age_ms / 1000, 0),
    )


async def read_progress(connection: Connection, snapshot: ExperimentSnapshot) -> Progress:
    """Return the whole progress of the test of `snapshot`."""
    round_, enrolment = snapshot.round, await read_enrolment(connection, snapshot)
    progress = build_progress(round_, enrolment)
    if round_.format == 1:
        return progress
    reader, names = ConfirmReader(connection, snapshot.keys), snapshot.variants.names
    pauses = [*round_.pauses, *([(round_.paused_at, None)] if round_.paused_at else [])]
    return replace(
        progress,
        last_enrolments=tuple((enrolment.clock_ms - a) / 1000 for a in enrolment.period_ages_ms),
        exposure_ends=tuple(snapshot.layout.exposure.ends),
        exposure_delay_seconds=round_.maturity_seconds - round_.span_seconds,
        pauses=tuple(Pause(*pause) for pause in pauses),
        on_time_rewards=await read_reward_counts(connection, snapshot, ON_TIME_COUNTER),
        late_rewards=await read_reward_counts(connection, snapshot, LATE_COUNTER),
        retracted_units=await reader.read_counters(
            RETRACTED_COUNTER, {names[variant]: variant for variant in snapshot.tested}
        ),
    )


async def read_reward_counts(
    connection: Connection, snapshot: ExperimentSnapshot, counter: str
) -> dict[str, int]:
    """Return the test's `ON_TIME_COUNTER` or `LATE_COUNTER` for each metric of `snapshot`."""
    metric_numbers = {name: metric.number for name, metric in snapshot.metrics.items()}
    return await ConfirmReader(connection, snapshot.keys).read_counters(counter, metric_numbers)


def get_final_progress(round_: Round) -> Progress | None:
    """Return the progress of the final report of `round_`, or None before its verdict."""
    return _PROGRESS.validate_python(round_.final_progress)


async def read_report(
    connection: Connection, snapshot: ExperimentSnapshot, progress: Progress
) -> Report:
    """Return the report at `progress`, which was read first so that matured sums are complete."""
    rules = build_rules(snapshot)
    return await _analyze_sums(
        connection, snapshot, lambda aggregates: build_report(aggregates, rules, progress)
    )


async def read_resized_units(
    connection: Connection, snapshot: ExperimentSnapshot, progress: Progress
) -> dict[str, int]:
    """Return the units by arm that the test of `snapshot` needs, given its clusters so far."""
    rules, plan = build_rules(snapshot), require_plan(snapshot)
    resized = await _analyze_sums(
        connection,
        snapshot,
        lambda aggregates: resize_for_clusters(aggregates, rules, progress, plan.power),
    )
    return resized or plan.required_units


async def count_sums(connection: Connection, snapshot: ExperimentSnapshot) -> int:
    """Return about how many numbers the report of `snapshot` decodes."""
    if snapshot.round.verdict:
        return 0
    field_count: int = await connection.command("HLEN", snapshot.keys.cells)
    return field_count * snapshot.layout.sums.overall_sizes.cell


async def _analyze_sums[Result](
    connection: Connection, snapshot: ExperimentSnapshot, analyze: Callable[[Aggregates], Result]
) -> Result:
    stored, layout = await connection.read_hash(snapshot.keys.cells), snapshot.layout
    variants = {variant: snapshot.variants.names[variant] for variant in snapshot.tested}
    return await asyncio.to_thread(
        lambda: analyze(
            build_aggregates(decode_sums(stored, layout.sums), layout, variants, layout.parts)
        )
    )
