"""Times one call, and how long a server kept its other callers waiting meanwhile."""

from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from http.client import HTTPConnection
from statistics import median
from time import perf_counter

BUDGET_SECONDS = 0.15  # for the repeats of one call
PROBE_SECONDS = 0.004


@dataclass(frozen=True)
class Timing:
    seconds: float
    stall_seconds: float | None


def time_call(call, server=None, *, once=False, build_arguments=tuple):
    """Return the median duration of `call` after a warm-up, during which `server` is probed.

    `build_arguments` runs untimed before each call. With `once`, or if the warm-up takes over a
    second, the warm-up's duration is returned.
    """

    def measure_seconds(arguments):
        started_at = perf_counter()
        call(*arguments)
        return perf_counter() - started_at

    arguments = build_arguments()
    first, stall = (
        _measure_stall(server, measure_seconds, arguments)
        if server
        else (measure_seconds(arguments), None)
    )
    times, deadline = [], perf_counter() + BUDGET_SECONDS
    while not once and first < 1 and (not times or perf_counter() < deadline):
        times.append(measure_seconds(build_arguments()))
    return Timing(median(times or [first]), stall)


def _measure_stall(server, function, arguments):
    """Return `function(arguments)` and the longest concurrent /readyz, which needs Redis too."""
    probe, max_seconds = HTTPConnection(server.url.removeprefix("http://")), 0.0
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(function, arguments)
        while not wait([future], PROBE_SECONDS).done:
            started_at = perf_counter()
            probe.request("GET", "/readyz")
            probe.getresponse().read()
            max_seconds = max(max_seconds, perf_counter() - started_at)
    probe.close()
    return future.result(), max_seconds or None
