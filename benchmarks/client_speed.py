"""The clients against plain HTTP calls to the same server, interleaved in one run.

python -m benchmarks.client_speed [latency] [throughput] [deadline]
"""

import asyncio
import itertools
import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, process_time

import httpx

from pullarm_client import AsyncClient, Client
from tests.support.server import EXPERIMENTS, Server

CHOOSE_PATH = f"{EXPERIMENTS}/speed/choose"
unit_ids = itertools.count()


def measure_latency(server, round_count=30, call_count=100):
    """Print the median duration and the caller's CPU time of sequential calls."""
    connection = HTTPConnection(server.url.removeprefix("http://"))

    def choose_with_http_client(unit_id):
        body = json.dumps({"unit_id": unit_id}).encode()
        connection.request("POST", CHOOSE_PATH, body, {"content-type": "application/json"})
        return json.loads(connection.getresponse().read())["recorded"]

    with closing(connection), Client(server.url, deadline_seconds=30) as client:
        choosers = {
            "http.client": choose_with_http_client,
            "Client": lambda unit_id: client.choose("speed", unit_id=unit_id).recorded,
        }
        durations, cpu_seconds = {name: [] for name in choosers}, dict.fromkeys(choosers, 0.0)
        for _, (name, choose) in itertools.product(range(round_count), choosers.items()):
            cpu_start = process_time()
            for unit_id in itertools.islice(unit_ids, call_count):
                start = perf_counter()
                assert choose(unit_id)
                durations[name].append(perf_counter() - start)
            cpu_seconds[name] += process_time() - cpu_start
    for name, samples in durations.items():
        cpu_us = 1e6 * cpu_seconds[name] / len(samples)
        print(f"{name}: median {1e6 * median(samples):.0f} us, caller's CPU {cpu_us:.0f} us a call")
    ratio = median(durations["Client"]) / median(durations["http.client"])
    print(f"Client's median is {ratio:.2f} times http.client's")


async def measure_rate(choosers, seconds=1.0):
    """Return decisions a second, with one task calling each of `choosers` in a loop."""

    async def count_calls(choose):
        call_count = 0
        while perf_counter() < start + seconds:
            assert await choose(next(unit_ids))
            call_count += 1
        return call_count

    start = perf_counter()
    return sum(await asyncio.gather(*map(count_calls, choosers))) / (perf_counter() - start)


def build_httpx_chooser(http_client):
    async def choose_arm(unit_id):
        return (await http_client.post(CHOOSE_PATH, json={"unit_id": unit_id})).json()["recorded"]

    return choose_arm


async def compare_rates(url, task_count, round_count=3):
    # httpx's pool slows down as it grows, so it is also timed with a client for each task.
    shared, *separate = (
        httpx.AsyncClient(base_url=url, timeout=60, verify=False, trust_env=False)
        for _ in range(task_count + 1)
    )
    async with AsyncClient(url, deadline_seconds=30) as client:

        async def choose_arm(unit_id):
            return (await client.choose("speed", unit_id=unit_id)).recorded

        variants = [
            [build_httpx_chooser(shared)] * task_count,
            list(map(build_httpx_chooser, separate)),
            [choose_arm] * task_count,
        ]
        rates = [[await measure_rate(each) for each in variants] for _ in range(round_count)]
    for http_client in (shared, *separate):
        await http_client.aclose()
    shared_rate, separate_rate, client_rate = map(median, zip(*rates, strict=True))
    print(
        f"{task_count} tasks, decisions a second: one httpx client {shared_rate:,.0f}, "
        f"one each {separate_rate:,.0f}, AsyncClient {client_rate:,.0f}, "
        f"{client_rate / max(shared_rate, separate_rate):.1f} times the better"
    )


def measure_throughput(server):
    for task_count in (1, 20, 200):
        asyncio.run(compare_rates(server.url, task_count))


def measure_deadline(server, caller_count=200, round_count=5, deadline_seconds=0.1):
    """Print how long `choose` takes while the server's process is stopped."""

    def time_sync_call(_):
        start = perf_counter()
        assert sync_client.choose("speed", unit_id=1, fallback="a").degraded
        return perf_counter() - start

    async def time_async_call():
        start = perf_counter()
        assert (await async_client.choose("speed", unit_id=1, fallback="a")).degraded
        return perf_counter() - start

    async def time_async_round():
        return max(await asyncio.gather(*(time_async_call() for _ in range(caller_count))))

    sync_client = Client(server.url, deadline_seconds=deadline_seconds)
    async_client = AsyncClient(server.url, deadline_seconds=deadline_seconds)
    server.process.send_signal(signal.SIGSTOP)
    try:
        with ThreadPoolExecutor(caller_count) as threads:
            sync_max = max(threads.map(time_sync_call, range(caller_count * round_count)))
        async_max = max(asyncio.run(time_async_round()) for _ in range(round_count))
    finally:
        server.process.send_signal(signal.SIGCONT)
    print(
        f"server stopped, deadline {deadline_seconds * 1000:.0f} ms, {caller_count} callers: the "
        f"longest call took {sync_max * 1000:.0f} ms sync, {async_max * 1000:.0f} ms async"
    )


MEASURES = {
    "latency": measure_latency,
    "throughput": measure_throughput,
    "deadline": measure_deadline,
}


def main():
    with TemporaryDirectory() as directory, Server(directory, "--deadline-ms", 20_000) as server:
        server.create("speed", ["a", "b", "c"])
        for name in sys.argv[1:] or MEASURES:
            MEASURES[name](server)


if __name__ == "__main__":
    main()
