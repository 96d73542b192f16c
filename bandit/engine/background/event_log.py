"""A worker's access to the log's storage, which may hang or belong to another deployment."""

import asyncio
import logging
import secrets
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from io import BytesIO
from typing import Any

from bandit.engine.background.threads import start_daemon_thread
from bandit.engine.serving.cache import Worker
from bandit.errors import NotFound
from bandit.log import MARKER_PATTERN, LogDirectory
from bandit.record import Record
from bandit.storage import Storage, open_storage
from bandit.store import keys
from bandit.store.lease import try_acquire_lease
from bandit.store.outbox import propose_log_marker, read_log_marker

logger = logging.getLogger(__name__)

STORAGE_TIMEOUT_SECONDS = 30.0
BULK_TIMEOUT_SECONDS = 900.0  # for a whole export, or a pass over many files
STARTUP_TIMEOUT_SECONDS = 2.0
_MAX_THREADS = 8
_MARKER_TEXT = b"Pullarm drains its event log only to the directory with this file.\n"


class EventLog:
    """The log in `storage`. With `is_sole_location`, no engine on this Redis has another."""

    def __init__(self, worker: Worker, storage: Storage, is_sole_location: bool) -> None:
        self.connection = worker.connection
        self.records = worker.records
        self.storage = storage
        self._is_sole_location = is_sole_location
        self._thread_slots = asyncio.Semaphore(_MAX_THREADS)
        self._has_warned = False

    def get_directory(self, record: Record) -> LogDirectory:
        """Return the directory of the incarnation of `record`."""
        return LogDirectory(self.storage, record.name, record.incarnation)

    async def run_blocking[*Arguments, Result](
        self,
        function: Callable[[*Arguments], Result],
        *arguments: *Arguments,
        timeout_seconds: float | None = None,
    ) -> Result:
        """Call `function(*arguments)` in a thread, or raise `TimeoutError`."""
        timeout_seconds = timeout_seconds or STORAGE_TIMEOUT_SECONDS
        try:
            async with asyncio.timeout(timeout_seconds):
                await self._thread_slots.acquire()
                future = start_daemon_thread(function, *arguments)
                future.add_done_callback(self._release_thread_slot)
                await asyncio.wait([future])  # never cancelled, so a hung thread keeps its slot
                return future.result()
        except TimeoutError:
            message = f"log_dir {self.storage.location} did not respond in {timeout_seconds:g} s"
            raise TimeoutError(message) from None

    async def verify_marker(self) -> bool:
        """Return whether the storage holds this Redis's log. The first one checked is marked.

        A replica that drained to another location would leave gaps in the shared log.
        """
        marker = await read_log_marker(self.connection) or await self._create_marker()
        if await self.run_blocking(self.storage.has_file, marker):
            return True
        if self._is_sole_location:
            await self.run_blocking(self.storage.upload, marker, BytesIO(_MARKER_TEXT))
            return True
        if not self._has_warned:
            self._has_warned = True
            logger.warning(
                "log_dir %s lacks the marker file %s of this Redis's log, so events stay in Redis. "
                "Use the same log_dir on every replica, or create that file to move the log here",
                self.storage.location,
                marker,
            )
        return False

    def try_acquire_lock(self, record: Record, job_name: str) -> AbstractAsyncContextManager[bool]:
        """Yield whether this worker has the lock on `job_name` for `record`.

        The lock only prevents duplicate work. Every job stays correct if it expires.
        """
        prefix = keys.Keys.from_record(record).incarnation_prefix
        return try_acquire_lease(self.connection, prefix + f"lock:{job_name}".encode())

    async def load_record(self, directory: LogDirectory) -> Record | None:
        """Return the current or deleted record that `directory` belongs to, if Redis has it."""
        with suppress(NotFound):
            record = (await self.records.load(directory.name)).record
            if record.incarnation == directory.incarnation:
                return record
        deleted = await self.records.list_deleted(directory.name)
        return next((each for each in deleted if each.incarnation == directory.incarnation), None)

    def _release_thread_slot(self, future: asyncio.Future[Any]) -> None:
        self._thread_slots.release()
        future.exception()  # its caller may have timed out

    async def _create_marker(self) -> str:
        proposed = MARKER_PATTERN.replace("*", secrets.token_hex(8))
        await self.run_blocking(self.storage.upload, proposed, BytesIO(_MARKER_TEXT))
        marker = await propose_log_marker(self.connection, proposed)
        if marker != proposed:
            await self.run_blocking(self.storage.delete, proposed)
        return marker


async def prepare_log_location(location: str) -> None:
    """Raise if `location` is invalid or cannot be created, but not if it merely hangs."""
    creation = start_daemon_thread(open_storage(location).create_root)
    with suppress(TimeoutError):
        await asyncio.wait_for(creation, STARTUP_TIMEOUT_SECONDS)
