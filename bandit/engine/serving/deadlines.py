"""Timeouts that share one timer. `asyncio.timeout` would take a sixth of a small call's CPU."""

import asyncio
import math
import time
from collections.abc import Awaitable
from typing import Any


class Deadlines:
    """Times are monotonic. The timer fires at the earliest deadline that was pending."""

    def __init__(self) -> None:
        self._pending: dict[Any, float] = {}  # by task
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf

    async def wait_for[Result](self, awaitable: Awaitable[Result], deadline: float) -> Result:
        """Return the result of `awaitable`, or cancel it at `deadline` and raise `TimeoutError`."""
        task: Any = asyncio.current_task()
        self._pending[task] = deadline
        if deadline < self._timer_at:
            self._start_timer(deadline)
        try:
            return await awaitable
        except asyncio.CancelledError:
            if task not in self._pending and task.uncancel() == 0:
                raise TimeoutError from None
            raise
        finally:
            self._pending.pop(task, None)

    def _start_timer(self, deadline: float) -> None:
        if self._timer:
            self._timer.cancel()
        delay = deadline - time.monotonic()
        self._timer = asyncio.get_running_loop().call_later(delay, self._cancel_overdue_tasks)
        self._timer_at = deadline

    def _cancel_overdue_tasks(self) -> None:
        now, self._timer_at = time.monotonic(), math.inf
        for task in [task for task, deadline in self._pending.items() if deadline <= now]:
            del self._pending[task]
            task.cancel()
        if self._pending:
            self._start_timer(min(self._pending.values()))
