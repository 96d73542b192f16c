"""Sends the requests that arrived during one Redis call as the next call. No timer adds delay."""

import asyncio
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from bandit.errors import Unavailable

MAX_QUEUE_SIZE = 50_000
# Above this queue size two calls overlap: Python prepares one while Redis runs the other.
OVERLAP_SIZE = 20


class Recorder[Request, Result](Protocol):
    async def commit_requests(self, requests: list[Request], deadline: float) -> list[Result]:
        """Return a result for each of `requests` by `deadline`, or raise `Unavailable`."""

    def reject_requests(self, requests: list[Request], cause: Unavailable) -> list[Result]:
        """Return a result for each of `requests`, which `cause` kept from being committed."""


@dataclass(slots=True)
class _Submission[Request, Result]:
    requests: list[Request]
    deadline: float
    future: asyncio.Future[list[Result]]


class GroupCommit[Request, Result]:
    """Queues requests for `recorder`. `get_max_call_size` limits the requests in one call."""

    def __init__(
        self,
        recorder: Recorder[Request, Result],
        get_max_call_size: Callable[[], int],
        timeout_seconds: float,
    ) -> None:
        self._recorder = recorder
        self._get_max_call_size = get_max_call_size
        self._timeout_seconds = timeout_seconds
        self._loop = asyncio.get_running_loop()
        self._queue: deque[_Submission[Request, Result]] = deque()
        self._queued_count = self._sent_count = 0
        self._deferred_count = 0  # requests of long batches, apart from each one's current part
        self._senders: set[asyncio.Task[None]] = set()
        self._last_error: Unavailable | None = None  # of the latest call

    def submit_requests(self, requests: list[Request]) -> asyncio.Future[list[Result]]:
        """Return a future of the results, in the order of `requests`."""
        if self._queued_count + self._deferred_count >= MAX_QUEUE_SIZE:
            future = self._loop.create_future()
            message = f"more than {MAX_QUEUE_SIZE:,} requests are queued for Redis"
            self._last_error = Unavailable(message, code="overloaded")
            future.set_result(self._recorder.reject_requests(requests, self._last_error))
            return future
        if len(requests) > 1 and len(requests) > self._get_max_call_size():
            return asyncio.Task(self._submit_parts(requests), loop=self._loop, eager_start=True)
        return self._enqueue_requests(requests)

    def _enqueue_requests(self, requests: list[Request]) -> asyncio.Future[list[Result]]:
        future = self._loop.create_future()
        self._queue.append(_Submission(requests, time.monotonic() + self._timeout_seconds, future))
        self._queued_count += len(requests)
        if len(self._senders) < (2 if self._queued_count > OVERLAP_SIZE else 1):
            self._senders.add(self._loop.create_task(self._drain_queue()))
        return future

    async def _submit_parts(self, requests: list[Request]) -> list[Result]:
        """Submit a long batch in order, a call at a time, so that other callers get turns.

        Each part has its own deadline. Once one fails, the rest is rejected without waiting.
        """
        results: list[Result] = []
        self._deferred_count += (deferred_count := len(requests) - self._get_max_call_size())
        try:
            while remaining := requests[len(results) :]:
                if results and self._last_error:
                    return results + self._recorder.reject_requests(remaining, self._last_error)
                results += await self._enqueue_requests(remaining[: self._get_max_call_size()])
        finally:
            self._deferred_count -= deferred_count
        return results

    async def _drain_queue(self) -> None:
        try:
            while self._queue:
                await self._commit_group(self._take_group())
        finally:
            self._senders.discard(asyncio.current_task())

    def _take_group(self) -> list[_Submission[Request, Result]]:
        queue, group = self._queue, [self._queue.popleft()]
        size = len(group[0].requests)
        # A group has its earliest deadline, so fresh requests do not join one that is half spent.
        latest_deadline = group[0].deadline + self._timeout_seconds / 2
        balanced_size = max(OVERLAP_SIZE, (self._queued_count + self._sent_count) // 2)
        max_size = min(self._get_max_call_size(), balanced_size) if queue else 0
        while queue and size + len(queue[0].requests) <= max_size:
            if queue[0].deadline > latest_deadline:
                break
            group.append(queue.popleft())
            size += len(group[-1].requests)
        self._queued_count -= size
        return group

    async def _commit_group(self, group: list[_Submission[Request, Result]]) -> None:
        requests = [request for submission in group for request in submission.requests]
        self._sent_count += len(requests)
        try:
            try:
                results = await self._recorder.commit_requests(requests, group[0].deadline)
                self._last_error = None
            except Unavailable as error:
                results = self._recorder.reject_requests(requests, error)
                self._last_error = error
        except Exception as error:
            for submission in group:
                if not submission.future.done():
                    submission.future.set_exception(error)
            return
        finally:
            self._sent_count -= len(requests)
        end = 0
        for submission in group:
            start, end = end, end + len(submission.requests)
            if not submission.future.done():  # its caller may have been cancelled
                submission.future.set_result(results[start:end])
