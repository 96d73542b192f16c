"""Injects faults into the service under load, then audits it against every response.

    python -m benchmarks.faults.crashes [--kills 50] [--repeats 3] [--seed 0]

Two workers on the private Redis, with the default deadline. The data directory is a tmpfs, so that
it can be filled: this needs Linux and the right to mount. Exits with 1 on a fault.
"""

import argparse
import errno
import os
import random
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from bandit.log import DEFINITION
from benchmarks.faults.findings import print_findings
from tests.support import processes
from tests.support.ledger import KINDS, Ledger
from tests.support.server import Server, wait_until

WORKERS = 2
PROBE_COUNT = 30
DISK_SIZE = "512m"


class Faults:
    """Each public method injects one fault."""

    def __init__(self, data_dir, rng):
        self._data_dir, self._rng = data_dir, rng
        self.servers = [self._start_server()]

    def kill_worker(self):
        os.kill(self._rng.choice(processes.list_workers(self.servers[0])), signal.SIGKILL)
        time.sleep(0.1)

    def kill_redis(self):
        os.kill(processes.get_private_redis_pid(self.servers[0]), signal.SIGKILL)

    def kill_server(self):
        """Its workers and its Redis have to notice by themselves."""
        self._replace_server([self.servers[0].process.pid])

    def kill_everything(self):
        server = self.servers[0]
        self._replace_server(
            [
                server.process.pid,
                *processes.list_workers(server),
                processes.get_private_redis_pid(server),
            ]
        )

    def stall_redis(self):
        pid = processes.get_private_redis_pid(self.servers[0])
        os.kill(pid, signal.SIGSTOP)
        time.sleep(2)
        os.kill(pid, signal.SIGCONT)

    def fill_redis(self):
        """It fills in the middle of the load, and then stays about full."""
        with processes.connect_private_redis(self.servers[0]) as client:
            memory = client.info("memory")
            counted = memory["used_memory"] - memory["mem_not_counted_for_evict"]
            client.config_set("maxmemory", counted + 20_000)
            time.sleep(1)
            client.config_set("maxmemory", counted // 2)
            time.sleep(1)
            client.config_set("maxmemory", memory["maxmemory"])

    def flush_scripts(self):
        with processes.connect_private_redis(self.servers[0]) as client:
            for _ in range(10):
                client.script_flush()
                time.sleep(0.05)

    def make_log_unwritable(self):
        log_dir = self.servers[0].log_dir
        directories = [log_dir, *(path for path in log_dir.rglob("*") if path.is_dir())]
        for directory in directories:
            directory.chmod(0o500)
        self._assert_log_is_stalled()
        for directory in directories:
            directory.chmod(0o700)

    def fill_disk(self):
        """The log, Redis's append-only file and the rest of the data directory share the disk."""
        with tempfile.TemporaryFile(dir=self._data_dir, buffering=0) as filler:
            deadline = None
            while deadline is None or time.monotonic() < deadline:  # takes any space that is freed
                try:
                    filler.write(bytes(2**20))
                except OSError as error:
                    assert error.errno == errno.ENOSPC
                    deadline = deadline or time.monotonic() + 3
                    time.sleep(0.01)
            self._assert_workers_respond()

    def hang_log(self):
        """Each definition becomes a FIFO, and a drain blocks in the kernel when it opens that."""
        log_dir = self.servers[0].log_dir
        wait_until(lambda: len(list(log_dir.glob(f"*/*/{DEFINITION}"))) == len(KINDS))
        paths = list(log_dir.glob(f"*/*/{DEFINITION}"))
        for path in paths:
            os.link(path, path.with_suffix(".saved"))
            os.mkfifo(path.with_suffix(".fifo"))
            path.with_suffix(".fifo").replace(path)
        self._assert_log_is_stalled()
        self._assert_workers_respond()
        for path in paths:
            descriptor = os.open(path, os.O_RDWR)
            path.with_suffix(".saved").replace(path)
            os.close(descriptor)

    def _assert_log_is_stalled(self):
        time.sleep(1)
        files = set(self.servers[0].log_dir.rglob("events-*"))
        time.sleep(2)
        assert set(self.servers[0].log_dir.rglob("events-*")) == files, "the fault had no effect"

    def _assert_workers_respond(self):
        assert self.servers[0].http.get("/healthz").is_success
        assert len(processes.list_workers(self.servers[0])) == WORKERS

    def _replace_server(self, pids):
        old = self.servers[0]
        for pid in pids:
            os.kill(pid, signal.SIGKILL)
        old.stop()
        self.servers[0] = self._start_server()

    def _start_server(self):
        flags = ("--workers", WORKERS, "--log-flush-seconds", 0)
        return Server(self._data_dir, *flags, prefix=processes.ENFORCE_PERMISSIONS_PREFIX)


@contextmanager
def mount_temporary_disk():
    with tempfile.TemporaryDirectory() as directory:
        options = ["-t", "tmpfs", "-o", f"size={DISK_SIZE}"]
        subprocess.run(["mount", *options, "tmpfs", directory], check=True)
        try:
            yield Path(directory)
        finally:
            subprocess.run(["umount", "--lazy", directory], check=True)


def list_open_files(pid):
    """Return the targets of the descriptors of `pid`, without those that close meanwhile."""
    targets = set()
    for path in Path(f"/proc/{pid}/fd").glob("*"):
        with suppress(OSError):
            targets.add(str(path.readlink()))
    return targets


def wait_for_workers(server):
    """Wait until each worker of `server` has accepted a connection.

    A worker that starts without Redis answers 503.
    """
    port, connected = int(server.url.rpartition(":")[2]), set()

    def are_all_connected():
        files = {pid: list_open_files(pid) for pid in processes.list_workers(server)}
        rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
        sockets = {
            f"socket:[{row[9]}]"
            for row in rows
            if row[1].endswith(f":{port:04X}") and row[3] == "01"  # established
        }
        connected.update(pid for pid in files if sockets & (files[pid] | list_open_files(pid)))
        return len(connected.intersection(files)) == WORKERS

    def probe_workers():
        """The oldest worker wins nearly every single accept, so connect many times at once."""
        with ExitStack() as stack:
            for _ in range(PROBE_COUNT):
                stack.enter_context(socket.create_connection(("127.0.0.1", port)))
            time.sleep(0.2)
            return are_all_connected()

    wait_until(probe_workers, 120)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--repeats", type=int, default=3, help="of each other fault")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    rng = random.Random(arguments.seed)
    kills = ["kill_worker", "kill_redis", "kill_server", "kill_redis", "kill_everything"]
    others = ["stall_redis", "fill_redis", "flush_scripts", "make_log_unwritable"]
    others += ["fill_disk", "hang_log"]
    fault_names = [
        kills[n % len(kills)] for n in range(arguments.kills)
    ] + others * arguments.repeats
    rng.shuffle(fault_names)

    with mount_temporary_disk() as data_dir:
        faults = Faults(data_dir, rng)
        try:
            with Ledger(faults.servers, seed=arguments.seed) as ledger:
                for fault in fault_names:
                    wait_for_workers(faults.servers[0])
                    ledger.wait_for_progress(10)
                    time.sleep(rng.uniform(0, 0.5))  # to any point of the log's half-second cycle
                    getattr(faults, fault)()
                ledger.wait_for_progress(10)
            audit = ledger.run_audit()
        finally:
            faults.servers[0].stop()
    for fault, count in sorted(Counter(fault_names).items()):
        print(f"{fault.replace('_', ' '):34}{count:>10}")
    print_findings(ledger, audit)
    sys.exit(bool(audit.get_faults()))


if __name__ == "__main__":
    main()
