"""The event log's files: Parquet, in a directory for each incarnation of an experiment."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from io import BytesIO
from pathlib import Path
from posixpath import basename, dirname

import polars as pl

from bandit.errors import InvalidInput
from bandit.experiment import Experiment
from bandit.storage import Storage, open_storage

TIMESTAMP = pl.Datetime("ms", "UTC")
SCHEMA = pl.Schema(
    {
        "time": TIMESTAMP,  # when Redis recorded it
        "sequence": pl.Int64(),  # counts the incarnation's events from 1
        "experiment": pl.String(),
        "incarnation": pl.String(),
        "round": pl.Int32(),
        "event": pl.String(),  # decision, reward, or repeat: a returning unit's context
        "phase": pl.String(),
        "decision_id": pl.String(),
        "unit_id": pl.String(),
        "arm": pl.String(),
        "propensity": pl.Float64(),
        "request_id": pl.String(),
        "eligible": pl.List(pl.String()),
        "segments": pl.String(),  # JSON, like covariates and context
        "covariates": pl.String(),
        "cluster_id": pl.String(),
        "context": pl.String(),
        "metric": pl.String(),
        "value": pl.Float64(),
        "event_id": pl.String(),
        "occurred_at": TIMESTAMP,
        "position": pl.Int32(),  # null without a slate
        "status": pl.String(),  # of a rejected reward
    }
)
DEFINITION = "experiment.json"
MARKER_PATTERN = ".pullarm-log-*"  # Redis stores the name of the file that marks its log
_EVENTS_PATTERN = "events-*.parquet"
_UNITS_PATTERN = "units-round-*.parquet"
_LOCK_PATTERN = ".*.lock"  # in logs of format 1


def read_log(directory: str | Path) -> pl.LazyFrame:
    """Return the events in or below `directory`, a path or a bucket's URL, in order.

    Events that were written twice appear once. A column that an older file lacks is null.
    """
    storage = open_storage(directory)
    keys = _filter_keys(storage.iter_files(), _EVENTS_PATTERN)
    if not keys:
        raise InvalidInput(f"there are no event files in {directory}")
    sources = storage.get_scan_sources(keys)
    events = pl.scan_parquet(sources, glob=False, schema=SCHEMA, missing_columns="insert")
    identity = ["incarnation", "time", "sequence"]
    return events.unique(identity).sort("time", "incarnation", "sequence")


def find_experiment_log(directory: str | Path, name: str | None) -> str:
    """Return the subdirectory of the experiment `name` if `directory` has one, else `directory`."""
    if name in open_storage(directory).list_directory().directories:
        return f"{str(directory).rstrip('/')}/{name}"
    return str(directory)


def read_definition(directory: str | Path, incarnation: str) -> bytes:
    """Return the JSON definition of `incarnation`, which is stored in or below `directory`."""
    storage = open_storage(directory)
    for key in _filter_keys(storage.iter_files(), DEFINITION):
        if basename(dirname(key)) in (incarnation, ""):
            return storage.read_bytes(key)
    raise InvalidInput(f"{DEFINITION} is missing from beside the event files in {directory}")


@dataclass(frozen=True)
class LogDirectory:
    """The files of one incarnation. Every method that accesses `storage` blocks."""

    storage: Storage
    name: str
    incarnation: str

    @property
    def key(self) -> str:
        return f"{self.name}/{self.incarnation}"

    def write_events(self, events: pl.DataFrame, first_id: str, last_id: str) -> None:
        """Write `events`, decoded from the stream entries `first_id` to `last_id`."""
        # Through memory, because a hung file would block polars's process-wide thread pool.
        events.write_parquet(buffer := BytesIO(), compression="lz4")
        buffer.seek(0)
        file_name = _EVENTS_PATTERN.replace("*", f"{first_id}_{last_id}")
        self.storage.upload(f"{self.key}/{file_name}", buffer)

    def write_definition(self, experiment: Experiment) -> None:
        """Write `experiment` as JSON unless it is stored already."""
        definition = experiment.model_dump_json(indent=2).encode()
        key = f"{self.key}/{DEFINITION}"
        with suppress(FileNotFoundError):
            if self.storage.read_bytes(key) == definition:
                return
        self.storage.upload(key, BytesIO(definition))

    def get_archive_key(self, round_number: int) -> str:
        """Return the key of the archived export of the round `round_number`."""
        return f"{self.key}/{_UNITS_PATTERN.replace('*', str(round_number))}"

    def delete_events(self, before: float) -> None:
        """Delete each event file whose newest event precedes the Unix time `before`."""
        for key in _filter_keys(self.storage.list_directory(self.key).files, _EVENTS_PATTERN):
            last_ms = key.rpartition("_")[2].partition("-")[0]
            if last_ms.isdecimal() and int(last_ms) < 1000 * before:
                self.storage.delete(key)

    def delete_if_expired(self, before: float) -> None:
        """Delete the remaining files, unless there are events or an archive since `before`."""
        keys = self.storage.list_directory(self.key).files
        archive_times = map(self.storage.get_modified_time, _filter_keys(keys, _UNITS_PATTERN))
        has_recent_archive = any((time or 0) >= before for time in archive_times)
        if not has_recent_archive and not _filter_keys(keys, _EVENTS_PATTERN):
            for key in _filter_keys(keys, _UNITS_PATTERN, _LOCK_PATTERN, DEFINITION):
                self.storage.delete(key)


def list_log_directories(storage: Storage) -> list[LogDirectory]:
    """Return every incarnation's directory in `storage`, including deleted experiments'."""
    return [
        LogDirectory(storage, name, basename(key))
        for name in storage.list_directory().directories
        for key in storage.list_directory(name).directories
        if storage.has_file(f"{key}/{DEFINITION}")
    ]


def list_markers(storage: Storage) -> list[str]:
    """Return the keys of the marker files in `storage`."""
    return _filter_keys(storage.list_directory().files, MARKER_PATTERN)


def list_log_files(storage: Storage) -> list[str]:
    """Return the key of every complete file in `storage` that belongs to the log."""
    keys = list_markers(storage)
    for directory in list_log_directories(storage):
        files = storage.list_directory(directory.key).files
        keys += _filter_keys(files, _EVENTS_PATTERN, _UNITS_PATTERN, DEFINITION)
    return keys


def _filter_keys(keys: Iterable[str], *patterns: str) -> list[str]:
    return sorted(
        key for key in keys if any(fnmatchcase(basename(key), pattern) for pattern in patterns)
    )
