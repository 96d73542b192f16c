"""The memory that this process may use, in a container or outside one."""

import os
from contextlib import suppress
from pathlib import Path, PurePosixPath


def read_memory_limit(root: Path = Path("/")) -> int:
    """Return the least of the RAM and the limits of the cgroups above this process, in bytes.

    `root` is the directory that holds proc and sys.
    """
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.exists() else ():
        _, controllers, path = line.split(":", 2)
        filename = "memory.limit_in_bytes" if controllers else "memory.max"  # cgroup v1 or v2
        cgroup = PurePosixPath(path.lstrip("/"))
        for directory in (cgroup, *cgroup.parents):
            file = root / "sys/fs/cgroup" / controllers / directory / filename
            with suppress(OSError, ValueError):  # no such controller, or "max"
                limits.append(int(file.read_text()))
    return min(limits)
