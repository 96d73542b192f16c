"""A real `pullarm serve` whose processes and data last only as long as the demo."""

import os
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from bandit.errors import Unavailable
from service.cli.remote import ApiClient
from service.runtime.redis_executable import find_redis_executable

_START_TIMEOUT_SECONDS = 60
_DEADLINE_MS = 20_000  # on a busy laptop a slow answer is better than a degraded one


@contextmanager
def run_scratch_server(port: int) -> Iterator[ApiClient]:
    module = [sys.executable, "-P", "-m"]
    # The user's own settings could point it at a real Redis, or lock the dashboard.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("PULLARM_")}
    find_redis_executable()  # if it has to install one, it says so here and not in the server's log
    with TemporaryDirectory(prefix="pullarm-demo-") as data_directory:
        flags = [f"--port={port}", f"--data-dir={data_directory}", f"--deadline-ms={_DEADLINE_MS}"]
        log = Path(data_directory, "server.log")
        with log.open("w") as errors:
            # It stops the server when its stdin closes, even if this process is killed.
            supervisor = subprocess.Popen(
                [*module, "service.runtime.supervisor", *module, "service.cli", "serve", *flags],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=errors,
                env=environment,
                text=True,
                start_new_session=True,
            )
        try:
            banner = supervisor.stdout.readline() if supervisor.stdout else ""
            if not (address := re.search(r"http://[\d.]+:\d+", banner)):
                cause = log.read_text(errors="replace").strip().rpartition("\n")[2]
                raise Unavailable(f"the server did not start: {cause.removeprefix('pullarm: ')}")
            yield _wait_until_ready(ApiClient(address[0]))
        finally:
            supervisor.communicate()


def _wait_until_ready(client: ApiClient) -> ApiClient:
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    while True:
        try:
            client.get_json()
            return client
        except Unavailable:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
