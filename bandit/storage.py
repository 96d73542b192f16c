"""One blocking interface to the files in a local directory or under a prefix of a bucket."""

import os
import re
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from datetime import timedelta
from io import BytesIO
from pathlib import Path
from typing import IO, NamedTuple, override

from obstore.exceptions import BaseError, NotFoundError
from obstore.store import from_url

from bandit.durable import TEMPORARY_FILE_PATTERN, create_directory, write_atomically
from bandit.errors import InvalidInput

_URL_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+]*)://")
_SUPPORTED_SCHEMES = ("s3", "gs", "az")
_CONCURRENT_DOWNLOADS = 16


class Listing(NamedTuple):
    """The keys directly in one directory."""

    directories: list[str]
    files: list[str]


class Storage(ABC):
    """Files by key, a relative path such as `a/b.json`. Every failure is an `OSError`."""

    def __init__(self, location: str) -> None:
        self.location = location

    @abstractmethod
    def create_root(self) -> None:
        """Create the location itself if it does not exist."""

    @abstractmethod
    def upload(self, key: str, source: IO[bytes]) -> None:
        """Store `source` at `key` atomically. The file is durable when this returns."""

    @abstractmethod
    def download(self, key: str, target: IO[bytes]) -> None:
        """Copy the file at `key` to `target`, or raise `FileNotFoundError`."""

    @abstractmethod
    def delete(self, key: str) -> None:
        """Delete the file at `key`, if there is one."""

    @abstractmethod
    def get_modified_time(self, key: str) -> float | None:
        """Return the Unix time at which `key` was written, or None if it does not exist."""

    @abstractmethod
    def list_directory(self, key: str = "") -> Listing:
        """List the directory `key`. One that does not exist is empty."""

    @abstractmethod
    def get_scan_sources(self, keys: list[str]) -> list[Path] | list[bytes]:
        """Return the files at `keys` in a form that polars can scan."""

    @abstractmethod
    def delete_temporary_files(self, before: float) -> None:
        """Delete what interrupted uploads left before the Unix time `before`."""

    def has_file(self, key: str) -> bool:
        """Return whether a file exists at `key`."""
        return self.get_modified_time(key) is not None

    def read_bytes(self, key: str) -> bytes:
        """Return the content of the file at `key`, or raise `FileNotFoundError`."""
        self.download(key, buffer := BytesIO())
        return buffer.getvalue()

    def iter_files(self, key: str = "") -> Iterator[str]:
        """Yield the key of every file in or below the directory `key`."""
        directories, files = self.list_directory(key)
        yield from files
        for directory in directories:
            yield from self.iter_files(directory)


class LocalStorage(Storage):
    """A directory whose files are private to their owner and are synced to disk."""

    def __init__(self, root: Path) -> None:
        super().__init__(str(root))
        self._root = root

    @override
    def create_root(self) -> None:
        create_directory(self._root)

    @override
    def upload(self, key: str, source: IO[bytes]) -> None:
        path = self._root / key
        create_directory(path.parent)
        with write_atomically(path) as temporary_path, temporary_path.open("wb") as target:
            shutil.copyfileobj(source, target)

    @override
    def download(self, key: str, target: IO[bytes]) -> None:
        with (self._root / key).open("rb") as source:
            shutil.copyfileobj(source, target)

    @override
    def delete(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)
        with suppress(OSError):  # as in a bucket, a directory ends with its last file
            for directory in Path(key).parents[:-1]:
                (self._root / directory).rmdir()

    @override
    def get_modified_time(self, key: str) -> float | None:
        try:
            return (self._root / key).stat().st_mtime
        except FileNotFoundError:
            return None

    @override
    def list_directory(self, key: str = "") -> Listing:
        listing, prefix = Listing([], []), key and f"{key}/"
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self._root / key) as scan:
            for entry in scan:
                is_directory = entry.is_dir(follow_symlinks=False)
                (listing.directories if is_directory else listing.files).append(prefix + entry.name)
        return listing

    @override
    def get_scan_sources(self, keys: list[str]) -> list[Path]:
        return [self._root / key for key in keys]

    @override
    def delete_temporary_files(self, before: float) -> None:
        for path in self._root.glob(f"*/*/{TEMPORARY_FILE_PATTERN}"):
            with suppress(FileNotFoundError):
                if path.stat().st_mtime < before:
                    path.unlink()


class ObjectStorage(Storage):
    """A prefix in S3, Google Cloud Storage or Azure Blob Storage, set up by the environment."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        try:
            self._store = from_url(
                url, retry_config={"max_retries": 3, "retry_timeout": timedelta(seconds=10)}
            )
        except (BaseError, ValueError) as error:
            raise InvalidInput(f"cannot open {url}: {_summarize_error(error)}") from None

    @override
    def create_root(self) -> None:
        """Do nothing: a prefix needs no creation, and the operator creates the bucket."""

    @override
    def upload(self, key: str, source: IO[bytes]) -> None:
        with self._translate_errors():
            self._store.put(key, source)

    @override
    def download(self, key: str, target: IO[bytes]) -> None:
        with self._translate_errors():
            target.writelines(self._store.get(key).stream())

    @override
    def delete(self, key: str) -> None:
        with suppress(FileNotFoundError), self._translate_errors():
            self._store.delete(key)

    @override
    def get_modified_time(self, key: str) -> float | None:
        with suppress(FileNotFoundError), self._translate_errors():
            return self._store.head(key)["last_modified"].timestamp()
        return None

    @override
    def list_directory(self, key: str = "") -> Listing:
        with self._translate_errors():
            result = self._store.list_with_delimiter(key or None)
        files = [metadata["path"] for metadata in result["objects"]]
        return Listing(list(result["common_prefixes"]), files)

    @override
    def get_scan_sources(self, keys: list[str]) -> list[bytes]:
        with ThreadPoolExecutor(_CONCURRENT_DOWNLOADS) as executor:
            return list(executor.map(self.read_bytes, keys))

    @override
    def delete_temporary_files(self, before: float) -> None:
        """Do nothing, because an interrupted upload creates no object."""

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except BaseError as error:
            error_type = FileNotFoundError if isinstance(error, NotFoundError) else OSError
            raise error_type(f"{self.location}: {_summarize_error(error)}") from error


def is_url(location: str | Path) -> bool:
    """Return whether `location` starts with a URL scheme."""
    return bool(_URL_SCHEME.match(str(location)))


def open_storage(location: str | Path) -> Storage:
    """Return the storage at `location`, a path or a bucket's URL, without accessing it."""
    if not (match := _URL_SCHEME.match(str(location))):
        return LocalStorage(Path(location))
    if match[1] not in _SUPPORTED_SCHEMES:
        raise InvalidInput(f"{location} must be a path, or start with s3://, gs:// or az://")
    return ObjectStorage(str(location).rstrip("/"))


def _summarize_error(error: Exception) -> str:
    """Return the message of `error` without the Rust dump that obstore appends."""
    return str(error).partition("\n\n")[0]
