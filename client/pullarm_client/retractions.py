"""Tells the service, in the background, which of its decisions the caller never received."""

from collections import defaultdict, deque
from contextlib import closing
from itertools import batched
from threading import Event, Lock, Thread
from time import monotonic
from typing import NamedTuple

from pullarm_client.connection import Endpoint
from pullarm_client.messages import Rejected
from pullarm_client.throttled_warning import ThrottledWarning
from pullarm_client.transport import MAX_BATCH_SIZE, Failure, Route, Transport

MAX_QUEUE_SIZE = 10_000
MAX_AGE_SECONDS = 600.0  # the service remembers a request_id for this long
BATCH_DELAY_SECONDS = 0.05
RETRY_DELAY_SECONDS = 1.0
TIMEOUT_SECONDS = 5.0


class _Retraction(NamedTuple):
    experiment: str
    item: bytes
    expiry_time: float


class RetractionQueue:
    """A bounded queue, sent to `endpoint` by a thread that runs while the queue is not empty."""

    _thread: Thread | None

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._warning = ThrottledWarning("Decisions that were not shown may stay counted: %s")
        self.reset_state()

    def add_retraction(self, experiment: str, item: bytes) -> None:
        """Queue the JSON `item` for `experiment` without blocking. A full queue drops it."""
        with self._lock:
            if len(self._queue) >= MAX_QUEUE_SIZE:
                self._warning.log_cause(f"the queue is at its limit of {MAX_QUEUE_SIZE:,}")
                return
            self._queue.append(_Retraction(experiment, item, monotonic() + MAX_AGE_SECONDS))
            if self._thread is None:
                thread = Thread(target=self._drain_queue, name="pullarm-client", daemon=True)
                thread.start()
                self._thread = thread

    def close(self, timeout_seconds: float) -> None:
        """Try each queued retraction once more, and wait for at most `timeout_seconds`."""
        self._closed.set()
        if thread := self._thread:
            thread.join(timeout_seconds)

    def reset_state(self) -> None:
        """Forget the thread and the queue, as a forked child must."""
        self._lock, self._closed = Lock(), Event()
        self._queue: deque[_Retraction] = deque()
        self._thread = None

    def _drain_queue(self) -> None:
        with closing(Transport(self._endpoint)) as transport:
            delay_seconds = BATCH_DELAY_SECONDS
            while True:
                is_closed = self._closed.wait(delay_seconds)
                with self._lock:
                    # They stay queued while they are sent, so that they count towards the limit.
                    if not (retractions := list(self._queue)):
                        self._thread = None
                        return
                failed = self._send_retractions(transport, retractions, may_retry=not is_closed)
                with self._lock:
                    for _ in retractions:
                        self._queue.popleft()
                    self._queue.extendleft(reversed(failed))
                delay_seconds = RETRY_DELAY_SECONDS if failed else BATCH_DELAY_SECONDS

    def _send_retractions(
        self, transport: Transport, retractions: list[_Retraction], may_retry: bool
    ) -> list[_Retraction]:
        """Send `retractions` in batches, and return those to retry."""
        by_experiment, failed = defaultdict(list), []
        for retraction in retractions:
            by_experiment[retraction.experiment].append(retraction)
        for experiment, group in by_experiment.items():
            for batch in batched(group, MAX_BATCH_SIZE, strict=False):
                items, deadline = [each.item for each in batch], monotonic() + TIMEOUT_SECONDS
                outcomes = transport.send_batch(Route(experiment, "retract"), items, deadline)
                for retraction, outcome in zip(batch, outcomes, strict=True):
                    match outcome:
                        case Failure() if may_retry and monotonic() < retraction.expiry_time:
                            failed.append(retraction)
                        case Failure(cause):
                            self._warning.log_cause(cause)
                        case Rejected():
                            self._warning.log_cause(outcome)
        return failed
