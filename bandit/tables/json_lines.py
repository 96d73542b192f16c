"""Scan JSON Lines."""

import glob
import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import polars as pl

from bandit.errors import InvalidInput
from bandit.tables.reserved import ROW
from bandit.tables.text import Rescan, open_text

_SCHEMA_ROW_COUNT = 10_000  # the keys of this many first rows name the columns
# Python and pandas write these, though JSON has no such values. NaN stands for a missing value.
_CONSTANTS = {"NaN": None, "Infinity": "Infinity", "-Infinity": "-Infinity"}


def scan_json_lines(path: Path) -> tuple[pl.LazyFrame, Rescan]:
    """Return the table in `path` with every value as text, and the function that rescans it."""
    source, sample = open_text(path)
    if not sample.lstrip().startswith("{"):
        raise InvalidInput(f"{path} is not JSON Lines, which has one object on each line")
    lines = pl.scan_lines(source, glob=False).filter(pl.col("line").str.contains(r"\S"))
    first_lines = _encode_standard_json(lines.head(_SCHEMA_ROW_COUNT).collect())
    inferred = pl.scan_ndjson(first_lines, infer_schema_length=None).collect_schema()
    schema = {key: _to_text_type(dtype) for key, dtype in inferred.items()}
    table = lines.map_batches(
        lambda batch: pl.read_ndjson(_encode_standard_json(batch), schema=schema),
        schema=schema,
        streamable=True,
        slice_pushdown=True,
    )

    def scan_floats(names: Sequence[str], mark: str) -> pl.LazyFrame | None:
        if mark != ".":
            return None
        floats = {name: pl.Float64 for name in names if name in schema}
        pattern = glob.escape(str(source)) if isinstance(source, Path) else source
        strict = pl.scan_ndjson(pattern, schema=schema | floats)
        return flatten_records(strict).with_row_index(ROW, 1)

    return flatten_records(table).with_row_index(ROW, 1), scan_floats


def flatten_records(table: pl.LazyFrame) -> pl.LazyFrame:
    """Replace each record column of `table` by one column per field, named `record.field`."""
    while any(dtype == pl.Struct for dtype in table.collect_schema().values()):
        table = table.unnest(pl.selectors.struct(), separator=".")
    return table


def _to_text_type(dtype: Any) -> Any:
    if isinstance(dtype, pl.Struct) and dtype.fields:
        return pl.Struct({field.name: _to_text_type(field.dtype) for field in dtype.fields})
    return pl.String


def _encode_standard_json(batch: pl.DataFrame) -> bytes:
    """The lines of `batch` as JSON Lines without `_CONSTANTS`, which polars rejects."""
    lines = batch["line"].to_list()
    for index in batch["line"].str.contains_any(list(_CONSTANTS)).arg_true():
        with suppress(ValueError, RecursionError):  # polars reports the invalid line
            lines[index] = json.dumps(json.loads(lines[index], parse_constant=_CONSTANTS.get))
    return "\n".join([*lines, ""]).encode()
