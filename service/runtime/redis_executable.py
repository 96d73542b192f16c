"""Finds a Redis server that can load a data directory, and installs Valkey if there is none."""

import asyncio
import fcntl
import re
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from bandit.errors import Unavailable

_PACKAGE = "valkey-server >=8,<10"
_RDB_HEADER_BYTES = 64


class Release(NamedTuple):
    product: str  # Redis or Valkey
    version: tuple[int, int]

    def __str__(self) -> str:
        return "{} {}.{}".format(self.product, *self.version)

    def can_load(self, writer: Release) -> bool:
        """Return whether this loads the files of `writer`. Redis 7.2 to Valkey 8 share a format."""
        if self.product == writer.product:
            return self.version >= writer.version
        shared_until = (7, 4) if writer.product == "Redis" else (9, 0)
        return writer.version < shared_until and self.version >= (7, 2)


_OLDEST_RELEASE = Release("Redis", (7, 0))
_INSTALLED_RELEASE = Release("Valkey", (9, 99))  # the newest that _PACKAGE can give


def read_writer_release(snapshot: Path) -> Release | None:
    """Return the server that wrote the RDB file `snapshot`, as its first field names it."""
    with snapshot.open("rb") as file:
        header = file.read(_RDB_HEADER_BYTES)
    return _parse_release(rb"(?s)(redis|valkey)-ver.(\d+)\.(\d+)", header)


def find_redis_executable(writer: Release | None = None) -> str:
    """Return a server of 7.0 or later that can load the files of `writer`."""
    writer = writer or _OLDEST_RELEASE
    rejected = []
    for executable in _iterate_candidates(writer):
        output = subprocess.run([executable, "--version"], capture_output=True).stdout
        release = _parse_release(rb"(Redis|Valkey|)\s?[Ss]erver v=(\d+)\.(\d+)", output)
        if release and release.can_load(writer):
            return executable
        rejected.append(f"{executable} is {release or 'not a Redis server'}")
    raise Unavailable(
        f"the data needs {writer} or later, but {'; '.join(rejected) or 'no server is on PATH'}: "
        "install that version"
    )


def _parse_release(pattern: bytes, text: bytes) -> Release | None:
    if match := re.search(pattern, text):  # Valkey 7.2 prints no product name
        return Release(match[1].decode().title() or "Valkey", (int(match[2]), int(match[3])))
    return None


def _iterate_candidates(writer: Release) -> Iterator[str]:
    yield from filter(None, map(shutil.which, ("redis-server", "valkey-server")))
    if _INSTALLED_RELEASE.can_load(writer):
        yield str(_ensure_valkey_installed())


def _ensure_valkey_installed() -> Path:
    cache = user_cache_path("pullarm", ensure_exists=True)
    prefix, marker = cache / "valkey", cache / "valkey" / ".installed"
    with (cache / "valkey.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not marker.exists():
            print(
                f"No suitable redis-server or valkey-server is on PATH. Installing conda-forge's "
                f"valkey-server into {prefix}, once.",
                file=sys.stderr,
            )
            try:
                asyncio.run(_install_valkey(prefix))
            except Exception as error:  # rattler's errors share no base class
                raise Unavailable(
                    f"could not install valkey-server ({error}): install Redis or pass --redis-url"
                ) from None
            marker.touch()
    return prefix / "bin" / "valkey-server"


async def _install_valkey(prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    records = await solve(["conda-forge"], [_PACKAGE], virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)
