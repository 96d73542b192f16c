"""A real `pullarm serve` in a process of its own, for tests and benchmarks."""

import os
import subprocess
import sys
import time
from pathlib import Path

import httpx
from prometheus_client.parser import text_string_to_metric_families

PULLARM = str(Path(sys.executable).with_name("pullarm"))
EXPERIMENTS = "/v1/experiments"


def build_environment(**variables):
    """Return this process's environment without its Pullarm settings, plus `variables`."""
    return {k: v for k, v in os.environ.items() if not k.startswith("PULLARM_")} | variables


def wait_until(predicate, timeout_seconds=20):
    """Return the first truthy result of `predicate`, or fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := predicate()):
        assert time.monotonic() < deadline, f"still not true after {timeout_seconds} s"
        time.sleep(0.05)
    return result


class Server:
    """`prefix` goes before the command, `flags` after it. Use it in a `with`."""

    def __init__(self, data_dir, *flags, env=None, prefix=(), executable=PULLARM):
        self.data_dir = Path(data_dir)
        self.log_dir = self.data_dir / "log"
        command = [*prefix, executable, "serve", "--port", "0", "--data-dir", data_dir, *flags]
        self.process = subprocess.Popen(
            list(map(str, command)),
            stdout=subprocess.PIPE,
            text=True,
            env=build_environment(**env or {}),
        )
        banner = self.process.stdout.readline()
        assert banner, "the server did not start"
        self.url = banner.split()[2].rstrip(",")
        self.http = httpx.Client(base_url=self.url, timeout=60, trust_env=False)
        try:
            wait_until(self._is_ready, 180)
        except AssertionError:
            self.stop()
            raise

    def _is_ready(self):
        assert self.process.poll() is None, "the server stopped"
        try:
            return self.http.get("/readyz").is_success
        except httpx.TransportError:
            return False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def stop(self):
        self.http.close()
        self.process.terminate()
        self.process.communicate(timeout=60)

    def create(self, name, arms=("a", "b"), **definition):
        return _parse_response(
            self.http.post(EXPERIMENTS, json={"name": name, "arms": arms, **definition})
        )

    def get(self, path, **query):
        """Return the JSON of a successful GET of `path`, which is under /v1/experiments/."""
        return _parse_response(self.http.get(f"{EXPERIMENTS}/{path}", params=query))

    def post(self, path, **body):
        return _parse_response(self.http.post(f"{EXPERIMENTS}/{path}", json=body))

    def post_batch(self, path, requests):
        """Return the results of any number of `requests` to `path`: NAME/choose or NAME/reward."""
        return [
            result
            for start in range(0, len(requests), 1000)
            for result in self.post(f"{path}-batch", requests=requests[start : start + 1000])[
                "results"
            ]
        ]

    def get_samples(self, series, **labels):
        """Return the values of `series` in /metrics whose labels include `labels`."""
        return [
            sample.value
            for family in text_string_to_metric_families(self.http.get("/metrics").text)
            for sample in family.samples
            if sample.name == series and labels.items() <= sample.labels.items()
        ]

    def run_command(self, *arguments):
        """Run `pullarm` with `arguments` against this server."""
        return subprocess.run(
            [PULLARM, *map(str, arguments)],
            capture_output=True,
            text=True,
            env=build_environment(PULLARM_URL=self.url),
        )


def _parse_response(response):
    assert response.is_success, response.text
    return response.json()
