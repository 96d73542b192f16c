"""Runs independent tasks in worker processes.

loky's workers do not import the main module, and receive tasks through cloudpickle. So a script
needs no `__main__` guard, and a task may hold lambdas and classes that the script defines.
"""

import os
import signal
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_EXCEPTION, wait
from functools import partial

import loky
import numpy as np

type ReportProgress = Callable[[float], None]  # receives the completed fraction, from 0 to 1

_POLL_SECONDS = 0.1


def map_tasks[Task, Result](
    function: Callable[[Task, ReportProgress], Result],
    tasks: Sequence[Task],
    workers: int | None,
    progress: ReportProgress,
) -> list[Result]:
    """Return `function(task, report_progress)` for each of `tasks`, in order.

    `workers` is the number of processes, or None for one per core. `progress` is called in this
    process with the mean of the fractions that the tasks have reported.
    """
    task_count = len(tasks)
    worker_count = min(workers or os.process_cpu_count() or 1, task_count)
    if worker_count <= 1:

        def report_progress(index: int, fraction: float) -> None:
            progress((index + fraction) / task_count)

        return [function(task, partial(report_progress, i)) for i, task in enumerate(tasks)]

    # The parent handles Ctrl-C by ending the workers.
    executor = loky.ProcessPoolExecutor(
        worker_count, initializer=signal.signal, initargs=(signal.SIGINT, signal.SIG_IGN)
    )
    with tempfile.NamedTemporaryFile() as file:
        fractions = np.memmap(file.name, np.float64, "w+", shape=task_count)
        try:
            futures = [
                executor.submit(_run_task, function, task, file.name, index)
                for index, task in enumerate(tasks)
            ]
            pending = set(futures)
            while pending:
                finished, pending = wait(pending, _POLL_SECONDS, FIRST_EXCEPTION)
                for future in finished:
                    future.result()  # raises a task's exception without waiting for the others
                progress(float(fractions.mean()))
            return [future.result() for future in futures]
        finally:
            executor.shutdown(kill_workers=True)


def _run_task[Task, Result](
    function: Callable[[Task, ReportProgress], Result], task: Task, progress_path: str, index: int
) -> Result:
    fractions = np.memmap(progress_path, np.float64, "r+")
    return function(task, partial(fractions.__setitem__, index))
