"""Revises a stored verdict for the rewards that arrive late after it.

A verdict is due when its last reward is, so the last units' rewards can prove late only afterwards.
"""

from dataclasses import replace

from bandit.analysis import find_late_rewards
from bandit.engine.management.transitions import append_step
from bandit.engine.reporting.report import get_final_progress, read_reward_counts
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.record import Record
from bandit.store.confirm_schema import LATE_COUNTER, ON_TIME_COUNTER
from bandit.store.redis.connection import Connection


async def apply_late_rewards(connection: Connection, snapshot: ExperimentSnapshot) -> Record:
    """Return the record of `snapshot`, with the latest reward counts if they change its report."""
    record, round_ = snapshot.record, snapshot.round
    if round_.format == 1 or not (stored := get_final_progress(round_)):
        return record
    late_counts = await read_reward_counts(connection, snapshot, LATE_COUNTER)
    # The counters are missing once another worker has started the next round.
    if sum(late_counts.values()) <= sum(stored.late_rewards.values()):
        return record
    on_time_counts = await read_reward_counts(connection, snapshot, ON_TIME_COUNTER)
    counts = {"late_rewards": late_counts, "on_time_rewards": on_time_counts}
    latest = replace(stored, late_rewards=late_counts, on_time_rewards=on_time_counts)
    old, new = (find_late_rewards(round_.experiment.metrics, each) for each in (stored, latest))
    if new == old or (old.is_invalid and not new.is_invalid):  # `invalid` is never withdrawn
        return record

    final_progress = {**(round_.final_progress or {}), **counts}
    if new.is_invalid and round_.verdict != "invalid":
        detail, now = (
            {"verdict": "invalid", "replaces": round_.verdict},
            await connection.read_time(),
        )
        return append_step(
            record, "verdict", now, detail, verdict="invalid", final_progress=final_progress
        )
    revised = round_.model_copy(update={"final_progress": final_progress})
    return record.model_copy(update={"round": revised})
