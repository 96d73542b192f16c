"""Moves events from an experiment's outbox in Redis to the log's files."""

from bandit.engine.background.event_log import EventLog
from bandit.log import LogDirectory
from bandit.record import Record, Round
from bandit.store.event_decoder import decode_events
from bandit.store.keys import Keys
from bandit.store.outbox import Entry, Outbox, wait_until_trimming_allowed

FILE_BYTES = 16 * 2**20  # of JSON; about 140,000 plain decisions


async def drain_outbox(log: EventLog, record: Record) -> bool:
    """Write the waiting events of `record` to `log`, then trim them from Redis.

    Return False if another worker is draining them, or if `log` does not belong to this Redis.
    """
    if not await log.verify_marker():
        return False
    directory = log.get_directory(record)
    outbox = Outbox(log.connection, Keys.from_record(record))
    async with log.try_acquire_lock(record, "drain") as is_acquired:
        remaining_count = (await outbox.read_counts()).waiting_events if is_acquired else 0
        while remaining_count > 0 and (entries := await outbox.read_oldest(FILE_BYTES)):
            # Loaded after the entries, so that it has every arm that they refer to.
            record = await log.load_record(directory) or record
            rounds = await log.records.archive.load_rounds(record)
            remaining_count -= await log.run_blocking(
                _write_entries, directory, record, rounds, entries
            )
            await wait_until_trimming_allowed(log.connection)
            await outbox.trim(entries[-1])
    return is_acquired


def _write_entries(
    directory: LogDirectory, record: Record, rounds: list[Round], entries: list[Entry]
) -> int:
    """Return the number of events written."""
    events = decode_events(record, rounds, entries)
    directory.write_definition(record.round.experiment)
    directory.write_events(events, entries[0].id, entries[-1].id)
    return len(events)
