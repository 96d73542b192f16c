"""Threads that send callers' attempts. Those queued for one route are sent as one batch.

A caller only waits, so no name lookup or read can block it past its deadline.
"""

from asyncio import AbstractEventLoop
from collections import defaultdict, deque
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from threading import Condition, Lock, Thread
from time import monotonic

from pullarm_client.connection import Endpoint
from pullarm_client.transport import MAX_BATCH_SIZE, Failure, Outcome, Route, Transport

MAX_CONNECTIONS = 16
MAX_BATCH_BYTES = 1_000_000  # under nginx's default limit for a body
KEEP_ALIVE_SECONDS = 30.0  # under the idle timeout of the server and of the usual load balancers

_TIMEOUT = Failure("no response before the deadline")


@dataclass(slots=True)
class Attempt:
    """`callback` is called once `outcome` is set, on `loop` if there is one."""

    route: Route
    item: bytes
    deadline: float
    callback: Callable[[], None]
    loop: AbstractEventLoop | None
    outcome: Outcome = _TIMEOUT


class Dispatcher:
    """A pool of sender threads, each with its own connection to `endpoint`."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._is_closed = False
        self.reset_state()

    def submit_attempt(self, attempt: Attempt) -> None:
        """Queue `attempt` for the next free sender."""
        with self._lock:
            if self._is_closed:
                raise RuntimeError("this Pullarm client is closed")
            queue = self._queues[attempt.route]
            queue.append(attempt)
            if len(queue) == 1:
                self._activate_sender()
            elif not self._idle_senders and queue[0].deadline <= monotonic():
                queue.popleft()  # bounds the queue while every sender is blocked

    def close(self) -> None:
        """Refuse new attempts. Those already submitted are still sent."""
        with self._lock:
            self._is_closed = True
            for sender in self._idle_senders:
                sender.notify()

    def reset_state(self) -> None:
        """Forget every thread and queued attempt, as a forked child must."""
        self._lock = Lock()
        self._queues: defaultdict[Route, deque[Attempt]] = defaultdict(deque)
        self._sender_count = 0
        self._idle_senders: list[Condition] = []

    def _activate_sender(self) -> None:
        if self._idle_senders:
            self._idle_senders.pop().notify()  # last in, first out, so spare connections expire
        elif self._sender_count < MAX_CONNECTIONS:
            Thread(target=self._run_sender, name="pullarm-client", daemon=True).start()
            self._sender_count += 1

    def _run_sender(self) -> None:
        sender, batch = Condition(self._lock), list[Attempt]()
        with closing(Transport(self._endpoint)) as transport:
            while batch := self._wait_for_batch(sender, completed=batch):
                items = [attempt.item for attempt in batch]
                deadline = max(attempt.deadline for attempt in batch)
                outcomes = transport.send_batch(batch[0].route, items, deadline)
                for attempt, outcome in zip(batch, outcomes, strict=True):
                    attempt.outcome = outcome

    def _wait_for_batch(self, sender: Condition, completed: list[Attempt]) -> list[Attempt]:
        """Return the next batch, or an empty one when `sender` should exit."""
        with self._lock:
            # Under the lock, so that a notified caller's next call finds this sender idle.
            _notify_callers(completed)
            while not (batch := self._pop_batch()) and not self._is_closed:
                self._idle_senders.append(sender)
                sender.wait(KEEP_ALIVE_SECONDS)
                if sender in self._idle_senders:  # it was not activated
                    self._idle_senders.remove(sender)
                    batch = self._pop_batch()
                    break
            if not batch:
                self._sender_count -= 1
            return batch

    def _pop_batch(self) -> list[Attempt]:
        """Take the unexpired attempts of the route that has waited longest."""
        batch: list[Attempt] = []
        now, byte_count = monotonic(), 0
        while self._queues and not batch:
            route = next(iter(self._queues))
            queue = self._queues.pop(route)
            while queue and len(batch) < MAX_BATCH_SIZE:
                if batch and byte_count + len(queue[0].item) > MAX_BATCH_BYTES:
                    break
                if (attempt := queue.popleft()).deadline > now:
                    batch.append(attempt)
                    byte_count += len(attempt.item) + 1
            if queue:
                self._queues[route] = queue
                self._activate_sender()
        return batch


def _notify_callers(attempts: list[Attempt]) -> None:
    """Each event loop is interrupted once for a whole batch."""
    callbacks_by_loop = defaultdict(list)
    for attempt in attempts:
        callbacks_by_loop[attempt.loop].append(attempt.callback)
    for loop, callbacks in callbacks_by_loop.items():
        if loop is None:
            _run_callbacks(callbacks)
        else:
            with suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(_run_callbacks, callbacks)


def _run_callbacks(callbacks: list[Callable[[], None]]) -> None:
    for callback in callbacks:
        callback()
