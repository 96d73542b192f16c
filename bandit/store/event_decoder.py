"""Converts the entries of an experiment's stream to rows of the event log."""

from collections.abc import Iterable, Sequence
from io import BytesIO
from itertools import chain
from typing import Any

import msgpack
import numpy as np
import polars as pl

from bandit.assignment.decision_id import CODE_TEXTS, CONFIRM, GENERATION
from bandit.log import SCHEMA, TIMESTAMP
from bandit.record import Record, Round
from bandit.store.outbox import Entry
from bandit.store.schema import LOGGED_EVENTS, PROPENSITY_SCALE, EntryHead, Reply, Status

_CHUNK_BYTES = 2**18  # of JSON; chunks that fit the processor's cache parse twice as fast
_REQUEST_COLUMNS = (
    *("unit_id", "request_id", "eligible", "segments", "covariates", "cluster_id", "context"),
    *("position", "decision_id", "metric", "value", "event_id"),
    *("phase", "arm"),  # given only by the holdout
)
_ROW_SCHEMA = {name: SCHEMA[name] for name in _REQUEST_COLUMNS}
_ROW_SCHEMA |= {"stem": pl.String(), "occurred_at": pl.Int64()}  # `stem` is the id's prefix
_EVENTS = {str(status): event for status, event in LOGGED_EVENTS.items()}
_CODE_TEXTS = pl.Series(CODE_TEXTS)


def decode_events(record: Record, rounds: Sequence[Round], entries: list[Entry]) -> pl.DataFrame:
    """Return the events in `entries`. `rounds` are all those of `record`, in order."""
    events = _read_items(entries).filter(pl.col("event").is_not_null())

    # Every round's arms in one table, with their weights in its test.
    names: list[str] = []
    weights: list[float | None] = []
    starts = [0]
    for round_ in rounds:
        starts.append(len(names))
        names += round_.experiment.arm_index
        weights += map((round_.plan.weights if round_.plan else {}).get, names[starts[-1] :])
    code = events["code"]
    arm = pl.Series(starts).gather(events["round"]) + code % CONFIRM
    generation = pl.col("code") // GENERATION
    is_confirm = pl.col("code") % GENERATION >= CONFIRM
    is_reward = pl.col("event").is_in(["reward", "rejected_reward"])
    # An entry numbers its last event, and the earlier ones count down from there.
    last_sequence = events["last_sequence"].to_numpy()
    last_row = np.searchsorted(last_sequence, last_sequence, "right") - 1
    return events.with_columns(
        sequence=pl.Series(last_sequence - (last_row - np.arange(len(events)))),
        experiment=pl.lit(record.name),
        incarnation=pl.lit(record.incarnation),
        phase=pl.coalesce(
            "phase", pl.when(is_confirm).then(pl.lit("confirm")).otherwise(pl.lit("explore"))
        ),
        decision_id=pl.coalesce(
            "decision_id",
            pl.col("stem")
            + _CODE_TEXTS.gather(code % GENERATION)
            + pl.when(generation > 0).then("-" + generation.cast(pl.String)).otherwise(pl.lit("")),
        ),
        arm=events["arm"].fill_null(pl.Series(names).gather(arm)),
        propensity=pl.when(pl.col("event").is_in(["decision", "repeat"])).then(
            pl.when(pl.col("number") > 0)
            .then(pl.Series(events["number"].to_numpy() / PROPENSITY_SCALE))
            .otherwise(pl.Series(weights, dtype=pl.Float64).gather(arm))
        ),
        occurred_at=pl.when(is_reward).then(
            pl.coalesce(pl.col("occurred_at").cast(TIMESTAMP), pl.col("time"))
        ),
        status=pl.when(pl.col("event") == "rejected_reward").then(
            pl.col("status").replace(Status.LATE.value, "expired")
        ),
    ).select(SCHEMA.names())


def _read_items(entries: list[Entry]) -> pl.DataFrame:
    """Return a row for each item of `entries`, with a null `event` unless it was logged."""
    heads = _unpack_arrays(entry.head for entry in entries)
    replies = _unpack_arrays(entry.answer for entry in entries)
    head, reply = _transpose_arrays(EntryHead, heads), _transpose_arrays(Reply, replies)
    if head.logged_bytes is None:
        for values, *outcomes in zip(heads, reply.statuses, reply.numbers, strict=True):
            if EntryHead(*values).logged_bytes is None:
                _convert_format_1_outcomes(*outcomes)
    statuses, codes, numbers = (
        [*chain.from_iterable(lists)] for lists in (reply.statuses, reply.codes, reply.numbers)
    )
    columns = np.array([reply.now_ms, head.round_number, head.last_sequence])
    time, round_number, last_sequence = np.repeat(columns, [*map(len, reply.codes)], axis=1)
    status = pl.Series(statuses, dtype=pl.String)
    return _parse_rows(entries).with_columns(
        time=pl.Series(time).cast(TIMESTAMP),
        round=pl.Series(round_number, dtype=pl.Int32),
        last_sequence=pl.Series(last_sequence),
        status=status,
        event=status.replace_strict(_EVENTS, default=None),
        code=pl.Series(codes, dtype=pl.Int64).replace(-1, None),
        number=pl.Series(numbers, dtype=pl.Int64),
    )


def _unpack_arrays(packed: Iterable[bytes]) -> list[list[Any]]:
    return [*msgpack.Unpacker(BytesIO(b"".join(packed)), unicode_errors="surrogateescape")]


def _transpose_arrays(array_type: Any, arrays: list[list[Any]]) -> Any:
    """Return an `array_type` of tuples, without the fields that format 1 `arrays` lack."""
    return array_type(*zip(*arrays, strict=False))


def _convert_format_1_outcomes(statuses: list[str | None], numbers: list[Any]) -> None:
    """Modify both lists: format 1 logged no rejected reward, and had a list for a replay."""
    statuses[:] = [None if status in ("expired", "ignored") else status for status in statuses]
    numbers[:] = [0 if isinstance(number, list) else number for number in numbers]


def _parse_rows(entries: list[Entry]) -> pl.DataFrame:
    step = 1 + len(entries) * _CHUNK_BYTES // sum(len(entry.rows) for entry in entries)
    chunks = (
        b"[%b]" % b",".join(entry.rows[1:-1] for entry in entries[start : start + step])
        for start in range(0, len(entries), step)
    )
    frames = (pl.read_json(BytesIO(chunk), schema=_ROW_SCHEMA) for chunk in chunks)
    return pl.concat(frames, rechunk=True)
