"""Deletes the log's files that have passed their retention, and abandoned temporary files."""

import asyncio
import math
from functools import partial

from bandit.engine.background.event_log import BULK_TIMEOUT_SECONDS, EventLog
from bandit.engine.background.job import TICK_SECONDS, log_failure
from bandit.log import list_log_directories

MAX_INTERVAL_SECONDS = 3_600
TEMPORARY_FILE_SECONDS = 86_400  # no write takes this long


async def run_retention(log: EventLog, retention_seconds: float | None) -> None:
    """Apply `retention_seconds` to `log` periodically. None keeps every complete file."""
    interval = min(max((retention_seconds or math.inf) / 10, TICK_SECONDS), MAX_INTERVAL_SECONDS)
    while True:
        with log_failure("any experiment"):
            if await log.verify_marker():
                await _apply_retention(log, retention_seconds)
        await asyncio.sleep(interval)


async def _apply_retention(log: EventLog, retention_seconds: float | None) -> None:
    run_blocking = partial(log.run_blocking, timeout_seconds=BULK_TIMEOUT_SECONDS)
    now = (await log.connection.read_time()).timestamp()
    await run_blocking(log.storage.delete_temporary_files, now - TEMPORARY_FILE_SECONDS)
    if not retention_seconds:
        return
    for directory in await run_blocking(list_log_directories, log.storage):
        with log_failure(directory.name):
            await run_blocking(directory.delete_events, now - retention_seconds)
            if await log.load_record(directory) is None:
                await run_blocking(directory.delete_if_expired, now - retention_seconds)
