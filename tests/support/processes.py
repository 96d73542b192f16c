"""The processes of a running `Server`, found through Linux's /proc."""

import os
from contextlib import suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

# Root ignores file permissions unless it gives this capability up.
ENFORCE_PERMISSIONS_PREFIX = (
    ("setpriv", "--bounding-set", "-dac_override") if os.geteuid() == 0 else ()
)


def list_children(pid, substring):
    """Return the children of `pid` whose command line contains `substring`."""
    child_pids = []
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError):
            for child in (task / "children").read_text().split():
                with suppress(OSError):
                    if substring in Path(f"/proc/{child}/cmdline").read_text():
                        child_pids.append(int(child))
    return child_pids


def list_workers(server):
    return list_children(server.process.pid, "spawn_main") or [server.process.pid]


def _read_stat_fields(pid):
    """Return the fields of /proc/PID/stat after the command's name."""
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()


def read_cpu_seconds(pid):
    """Return the user and system CPU time of `pid`, at the resolution of a clock tick."""
    return sum(map(int, _read_stat_fields(pid)[11:13])) / os.sysconf("SC_CLK_TCK")


def is_running(pid):
    try:
        return _read_stat_fields(pid)[0] != "Z"
    except OSError:
        return False


def read_resident_mb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def connect_private_redis(server):
    address = (server.data_dir / "redis" / "redis.sock").resolve()
    return redis.Redis(unix_socket_path=str(address), retry=Retry(NoBackoff(), 0))


def get_private_redis_pid(server):
    with connect_private_redis(server) as client:
        return client.info("server")["process_id"]
