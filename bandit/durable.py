"""Atomic, durable file writes."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

TEMPORARY_FILE_PATTERN = ".*.tmp"


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary file, then fsync it and rename it to `path` unless the block raises."""
    name = TEMPORARY_FILE_PATTERN.replace("*", f"{path.name}.{os.urandom(4).hex()}")
    temporary_path = path.with_name(name)
    try:
        temporary_path.touch(0o600)
        yield temporary_path
        _sync_path(temporary_path)
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)
    _sync_path(path.parent)


def create_directory(path: Path) -> None:
    """Create `path` and its parents with mode 0700, and fsync each new directory entry."""
    if not path.is_dir():
        create_directory(path.parent)
        path.mkdir(0o700, exist_ok=True)
        _sync_path(path.parent)


def _sync_path(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
