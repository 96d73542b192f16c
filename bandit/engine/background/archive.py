"""A finished test's export, kept in the log once its units leave Redis."""

from collections.abc import AsyncIterator
from pathlib import Path
from tempfile import NamedTemporaryFile

import polars as pl

from bandit.engine.background.event_log import BULK_TIMEOUT_SECONDS, EventLog
from bandit.engine.reporting.export import Export, read_archive, read_units, write_parquet
from bandit.engine.serving.cache import Worker
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.errors import NotFound, Unavailable
from bandit.store.outbox import wait_until_trimming_allowed


async def write_archive(log: EventLog, worker: Worker, snapshot: ExperimentSnapshot) -> bool:
    """Write the export of the round of `snapshot` to `log`. Return whether it is there now."""
    if not await log.verify_marker():
        return False
    directory = log.get_directory(snapshot.record)
    key = directory.get_archive_key(snapshot.round.number)
    async with log.try_acquire_lock(snapshot.record, "archive") as is_acquired:
        if not is_acquired:
            return False
        # Units are deleted only once the file exists, so it must never be written again.
        if not await log.run_blocking(log.storage.has_file, key):
            await log.run_blocking(directory.write_definition, snapshot.record.round.experiment)
            with NamedTemporaryFile(prefix="pullarm-archive-") as file:
                await write_parquet(read_units(worker, snapshot), Path(file.name))
                with Path(file.name).open("rb") as source:  # noqa: ASYNC230  (not in the log)
                    await log.run_blocking(
                        log.storage.upload, key, source, timeout_seconds=BULK_TIMEOUT_SECONDS
                    )
    await wait_until_trimming_allowed(log.connection)
    return True


async def open_export(log: EventLog | None, worker: Worker, snapshot: ExperimentSnapshot) -> Export:
    """Return the export of the round of `snapshot`, from its archive in `log` or from Redis."""
    round_ = snapshot.round
    if log and round_.concluded_at:
        key = log.get_directory(snapshot.record).get_archive_key(round_.number)
        try:
            if await log.run_blocking(log.storage.has_file, key):
                return await _download_archive(log, worker, key)
        except OSError as error:
            raise Unavailable(f"the archived export {key} cannot be read: {error}") from error
    if "confirm" in round_.swept:
        raise NotFound(f"the units of round {round_.number} were archived in another log_dir")
    return read_units(worker, snapshot)


async def _download_archive(log: EventLog, worker: Worker, key: str) -> Export:
    """Download `key` before streaming it, so that a failure cannot truncate a response."""
    file = NamedTemporaryFile(prefix="pullarm-archive-")  # noqa: SIM115  (outlives this call)

    async def iter_frames() -> AsyncIterator[pl.DataFrame]:
        with file:
            async for frame in read_archive(Path(file.name), worker.throttle):
                yield frame

    try:
        await log.run_blocking(
            log.storage.download, key, file.file, timeout_seconds=BULK_TIMEOUT_SECONDS
        )
        file.flush()
    except BaseException:
        file.close()
        raise
    return Export(iter_frames(), worker.throttle)
