"""The service's private Redis. It has no TCP port, syncs every write and exits with its owner."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO
from urllib.parse import quote

from bandit.durable import write_atomically
from bandit.errors import InvalidInput, Unavailable
from service.runtime.memory_limit import read_memory_limit
from service.runtime.redis_executable import Release, find_redis_executable, read_writer_release

_SOCKET = "redis.sock"
_DATA = "appendonlydir"
_MANIFEST = "appendonly.aof.manifest"
_SOCKET_PATH_BYTES = 100  # the kernel allows 104 on macOS and 108 on Linux
_LOCK_SECONDS = 5  # for the Redis of an owner that was just killed to stop


@contextmanager
def run_private_redis(directory: Path, memory_mb: int | None = None) -> Iterator[str]:
    """Yield the URL of a running Redis that keeps its data in `directory`.

    It refuses writes at `memory_mb`, by default half of the machine's or container's memory.
    """
    directory = directory.resolve()
    directory.mkdir(0o700, parents=True, exist_ok=True)
    default_memory = read_memory_limit() // 2
    with ExitStack() as stack:
        lock = stack.enter_context((directory / "lock").open("w"))
        _acquire_lock(lock, directory)
        executable = find_redis_executable(_read_data_release(directory / _DATA))
        socket_path, log = directory / _SOCKET, directory / "redis.log"
        socket_path.unlink(missing_ok=True)
        if len(os.fsencode(socket_path)) > _SOCKET_PATH_BYTES:
            socket_path = Path(
                stack.enter_context(TemporaryDirectory(prefix="pullarm-")), socket_path.name
            )
            (directory / _SOCKET).symlink_to(socket_path)
        options = {
            "port": 0,
            "unixsocket": socket_path,
            "unixsocketperm": 600,
            "dir": directory,
            "save": "",
            "appendonly": "yes",
            "appendfsync": "always",
            "maxmemory": memory_mb * 2**20 if memory_mb else default_memory,
            "maxmemory-policy": "noeviction",
            # Keeps the hashes of units compact up to 250 million units, and for long ids.
            "hash-max-listpack-entries": 2048,
            "hash-max-listpack-value": 512,
        }
        arguments = [str(part) for name, value in options.items() for part in (f"--{name}", value)]
        supervisor = subprocess.Popen(
            [sys.executable, "-P", "-m", "service.runtime.supervisor", executable, *arguments],
            stdin=subprocess.PIPE,
            stdout=stack.enter_context(log.open("w")),
            stderr=subprocess.STDOUT,
            pass_fds=[lock.fileno()],  # so the directory stays locked for as long as Redis runs
            start_new_session=True,  # Ctrl-C must not stop it before the workers have drained
        )
        stack.callback(_stop_orphan, supervisor)
        stack.enter_context(supervisor)  # leaving closes its input, and waits
        while not _is_responding(socket_path):
            if supervisor.poll() is not None:
                log_tail = " ".join(log.read_text(errors="replace").splitlines()[-2:])
                raise Unavailable(f"the private Redis did not start: {log_tail} (see {log})")
            time.sleep(0.02)
        assert supervisor.stdin  # noqa: S101
        os.write(supervisor.stdin.fileno(), b".")  # from now on, restart it however it ends
        yield _build_url(socket_path)


def get_running_url(directory: Path) -> str | None:
    """Return the URL of the Redis that is serving from `directory` now, if there is one."""
    socket_path = (directory / _SOCKET).resolve()
    return _build_url(socket_path) if _is_responding(socket_path) else None


def has_data(directory: Path) -> bool:
    """Return whether `directory` contains the data of a Redis."""
    return (directory / _DATA).exists()


def install_snapshot(snapshot: Path, directory: Path) -> None:
    """Make the RDB file `snapshot` the data of `directory`, which has none yet."""
    directory.mkdir(0o700, parents=True, exist_ok=True)
    base = "appendonly.aof.1.base.rdb"
    with TemporaryDirectory(prefix=".restoring-", dir=directory) as temporary_directory:
        staging = Path(temporary_directory, _DATA)
        staging.mkdir(0o700)
        with write_atomically(staging / base) as copy:
            shutil.copyfile(snapshot, copy)
        with write_atomically(staging / _MANIFEST) as manifest:
            manifest.write_text(f"file {base} seq 1 type b\n")
        staging.rename(directory / _DATA)


def _read_data_release(aof_directory: Path) -> Release | None:
    """Return the server that wrote `aof_directory`, and refuse one that has lost its manifest."""
    if any(aof_directory.glob("appendonly.aof.*")) and not (aof_directory / _MANIFEST).exists():
        raise Unavailable(
            f"{aof_directory} has data files but no {_MANIFEST}, so Redis would start empty: "
            "put that file back, or restore a backup into another --data-dir"
        )
    snapshots = aof_directory.glob("appendonly.aof.*.base.rdb")
    newest = max(snapshots, key=lambda path: int(path.name.split(".")[2]), default=None)
    return read_writer_release(newest) if newest else None


def _build_url(socket_path: Path) -> str:
    return f"unix://{quote(str(socket_path))}"


def _stop_orphan(supervisor: subprocess.Popen[bytes]) -> None:
    """Terminate the Redis that remains in the process group of a killed `supervisor`."""
    if supervisor.returncode < 0:
        with suppress(ProcessLookupError):
            os.killpg(supervisor.pid, signal.SIGTERM)


def _acquire_lock(lock: IO[str], directory: Path) -> None:
    deadline = time.monotonic() + _LOCK_SECONDS
    while time.monotonic() < deadline:
        with suppress(BlockingIOError):
            return fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        time.sleep(0.05)
    raise InvalidInput(f"another Pullarm is using {directory}: stop it, or pass another --data-dir")


def _is_responding(socket_path: Path) -> bool:
    """Return whether Redis answers PING at `socket_path`, which it does not while loading."""
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(_LOCK_SECONDS)
        probe.connect(str(socket_path))
        probe.sendall(b"PING\r\n")
        return probe.recv(64).startswith(b"+PONG")
    return False
