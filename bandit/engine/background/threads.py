"""Runs file calls that may hang, as on NFS, where neither serving nor process exit waits."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import Future


def start_daemon_thread[*Arguments, Result](
    function: Callable[[*Arguments], Result], *arguments: *Arguments
) -> asyncio.Future[Result]:
    """Call `function(*arguments)` in a new thread. An executor would join it at exit."""
    future = Future[Result]()
    future.set_running_or_notify_cancel()

    def call_function() -> None:
        try:
            future.set_result(function(*arguments))
        except BaseException as error:  # a panic in polars is not an Exception
            future.set_exception(error)

    threading.Thread(target=call_function, name="event-log", daemon=True).start()
    return asyncio.wrap_future(future)
