"""Backs up the private Redis and the event log as of one instant, and restores them."""

import asyncio
import fcntl
import hashlib
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from pydantic import ValidationError

from bandit.durable import create_directory, write_atomically
from bandit.errors import InvalidInput
from bandit.log import list_log_files, list_markers
from bandit.storage import LocalStorage, Storage, open_storage
from bandit.store.outbox import pause_trimming, resume_trimming
from bandit.store.redis.connection import Connection
from bandit.store.redis.snapshot import save_snapshot
from bandit.validation import Model
from service.runtime import embedded_redis

_MANIFEST, _SNAPSHOT, _LOG = "backup.json", "redis.rdb", "log"


class _Manifest(Model):
    """Written last, so a backup without it is unfinished."""

    taken_at: datetime
    sha256: dict[str, str]  # by path in the backup


@dataclass(frozen=True)
class Backup:
    folder: str  # the field's name in `--json`
    taken_at: datetime
    files: int
    bytes: int


def create_backup(data_dir: Path, log_dir: str, directory: Path) -> Backup:
    """Copy the Redis in `data_dir` and the log at `log_dir` into the empty `directory`."""
    redis_dir, log = data_dir / "redis", open_storage(log_dir)
    if not embedded_redis.has_data(redis_dir):
        raise InvalidInput(f"{data_dir} holds no private Redis: pass the service's --data-dir")
    if not list_markers(log):  # an empty mount point must not pass for an empty log
        raise InvalidInput(f"there is no log in {log_dir}: pass the service's --log-dir")
    if directory.is_relative_to(Path(log_dir).resolve()):
        raise InvalidInput(f"{directory} is inside the log {log_dir}: choose another directory")
    _require_empty(target := LocalStorage(directory))
    create_directory(directory)

    with ExitStack() as stack:
        # Concurrent backups would share one snapshot file.
        fcntl.flock(stack.enter_context((redis_dir / "backup.lock").open("w")), fcntl.LOCK_EX)
        url = embedded_redis.get_running_url(redis_dir) or stack.enter_context(
            embedded_redis.run_private_redis(redis_dir)
        )
        snapshot, (taken_at, keys) = asyncio.run(save_snapshot(url, _list_while_paused(url, log)))
        stack.callback(snapshot.unlink)
        target.upload(_SNAPSHOT, stack.enter_context(snapshot.open("rb")))
    for key in keys:
        path = directory / _LOG / key
        create_directory(path.parent)
        with (
            suppress(FileNotFoundError),  # retention has deleted it since
            write_atomically(path) as temporary_path,
            temporary_path.open("wb") as file,
        ):
            log.download(key, file)
    digests = {key: _compute_sha256(directory / key) for key in target.iter_files()}
    manifest = _Manifest(taken_at=taken_at, sha256=digests)
    with write_atomically(directory / _MANIFEST) as temporary_path:
        temporary_path.write_text(manifest.model_dump_json(indent=2))
    return _describe_backup(directory, manifest)


def restore_backup(directory: Path, data_dir: Path, log_dir: str) -> Backup:
    """Verify the backup in `directory`, then copy it to `data_dir` and `log_dir`, both empty."""
    redis_dir, log = data_dir / "redis", open_storage(log_dir)
    if embedded_redis.has_data(redis_dir):
        raise InvalidInput(
            f"{data_dir} holds data already: move it away or pass another --data-dir"
        )
    _require_empty(log)
    manifest = _verify_backup(directory)
    for name in manifest.sha256.keys() - {_SNAPSHOT}:
        with (directory / name).open("rb") as file:
            log.upload(name.removeprefix(f"{_LOG}/"), file)
    embedded_redis.install_snapshot(directory / _SNAPSHOT, redis_dir)
    with embedded_redis.run_private_redis(redis_dir) as url:  # an older Redis may fail to load it
        asyncio.run(_resume_restored_log(url))
    return _describe_backup(directory, manifest)


@asynccontextmanager
async def _list_while_paused(url: str, log: Storage) -> AsyncIterator[tuple[datetime, list[str]]]:
    async with _connect_redis(url) as connection, pause_trimming(connection):
        keys = await asyncio.to_thread(list_log_files, log)
        yield datetime.now(UTC), keys


async def _resume_restored_log(url: str) -> None:
    """Resume trimming at `url`, since the snapshot was taken while it was paused."""
    async with _connect_redis(url) as connection:
        await resume_trimming(connection)


@asynccontextmanager
async def _connect_redis(url: str) -> AsyncIterator[Connection]:
    connection = Connection.from_url(url)
    try:
        yield connection
    finally:
        await connection.close()


def _verify_backup(directory: Path) -> _Manifest:
    try:
        manifest = _Manifest.model_validate_json((directory / _MANIFEST).read_bytes())
    except OSError, ValidationError:
        raise InvalidInput(f"{directory} is not a finished backup: no valid {_MANIFEST}") from None
    for name in {_SNAPSHOT, *manifest.sha256}:
        path, parts = directory / name, name.split("/")
        is_valid_name = name == _SNAPSHOT or (parts[0] == _LOG and not {"", ".."} & set(parts))
        if not (
            is_valid_name and path.is_file() and _compute_sha256(path) == manifest.sha256.get(name)
        ):
            raise InvalidInput(f"the backup is damaged: {path} is missing or has changed")
    return manifest


def _require_empty(storage: Storage) -> None:
    if any(storage.list_directory()):
        raise InvalidInput(f"{storage.location} is not empty: choose a new directory")


def _compute_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _describe_backup(directory: Path, manifest: _Manifest) -> Backup:
    size = sum((directory / name).stat().st_size for name in manifest.sha256)
    return Backup(str(directory), manifest.taken_at, len(manifest.sha256), size)
