"""Streams one row for each confirm unit, in chunks of bounded size."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl

from bandit.engine.reporting.unit_frame import build_unit_frame
from bandit.engine.serving.cache import Worker
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.engine.throttle import CpuThrottle
from bandit.store.confirm_statistics import ConfirmReader

CHUNK_UNITS = 20_000


@dataclass(frozen=True)
class Export:
    """A one-shot iterator of frames. There is at least one, so an empty test has its columns."""

    frames: AsyncIterator[pl.DataFrame]
    throttle: CpuThrottle  # for reading them, and for writing them too

    def __aiter__(self) -> AsyncIterator[pl.DataFrame]:
        return self.frames


def read_units(worker: Worker, snapshot: ExperimentSnapshot) -> Export:
    """Return the export of the round of `snapshot`, read from `worker`'s Redis."""

    async def iter_frames() -> AsyncIterator[pl.DataFrame]:
        batches = ConfirmReader(worker.connection, snapshot.keys).iter_units()
        empty = build_unit_frame(snapshot, [])
        chunk = empty
        while True:
            async with worker.throttle.limit_cpu():
                if (units := await anext(batches, None)) is None:
                    break
                if units:
                    chunk = chunk.vstack(build_unit_frame(snapshot, units))
            if len(chunk) >= CHUNK_UNITS:
                yield chunk
                chunk = empty
        yield chunk

    return Export(iter_frames(), worker.throttle)


def read_archive(path: Path, throttle: CpuThrottle) -> Export:
    """Return the export that is archived in the Parquet file `path`, limited by `throttle`."""

    async def iter_frames() -> AsyncIterator[pl.DataFrame]:
        units, start = pl.scan_parquet(path, glob=False), 0
        while True:
            async with throttle.limit_cpu():
                frame = await asyncio.to_thread(units.slice(start, CHUNK_UNITS).collect)
            yield frame
            if len(frame) < CHUNK_UNITS:
                return
            start += CHUNK_UNITS

    return Export(iter_frames(), throttle)


async def iter_csv_chunks(export: Export) -> AsyncIterator[bytes]:
    """Yield `export` as CSV."""
    is_first = True
    async for frame in export:
        async with export.throttle.limit_cpu():
            text = await asyncio.to_thread(_encode_csv, frame, has_header=is_first)
        yield text
        is_first = False


async def write_parquet(export: Export, path: Path) -> None:
    """Write `export` to the Parquet file `path`."""
    with TemporaryDirectory(prefix="pullarm-export-") as directory:
        parts: list[Path] = []
        async for frame in export:
            parts.append(Path(directory, f"{len(parts)}.arrow"))
            async with export.throttle.limit_cpu():
                await asyncio.to_thread(frame.write_ipc, parts[-1])
        combined = pl.scan_ipc(parts, glob=False)
        async with export.throttle.limit_cpu():
            await asyncio.to_thread(combined.sink_parquet, path, row_group_size=CHUNK_UNITS)


def _encode_csv(frame: pl.DataFrame, *, has_header: bool) -> bytes:
    """Return `frame` as CSV, with an apostrophe before text that would run as a formula."""
    escaped = frame.with_columns(pl.col(pl.String).str.replace(r"^[=+\-@\t\r']", "'$0"))
    return escaped.write_csv(include_header=has_header).encode()
