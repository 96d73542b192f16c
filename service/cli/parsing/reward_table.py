"""Read a table whose columns are a reward's fields as the bodies of reward requests."""

import hashlib
import re
import sqlite3
from collections.abc import Generator, Mapping
from contextlib import closing
from dataclasses import dataclass

import orjson
import polars as pl

from bandit import limits
from bandit.errors import InvalidInput
from bandit.tables import (
    ROW,
    SHEET,
    Column,
    Number,
    Text,
    Time,
    find_column,
    find_name,
    get_column_names,
    has_column,
    iter_columns,
)
from bandit.tables.cells import Search, is_missing, mask_invalid, normalize_cells, to_text
from bandit.tables.formats import translate_read_errors
from bandit.tables.totals import TOTAL_LABEL

FIELDS = ("decision_id", "unit_id", "metric", "value", "event_id", "occurred_at")
_TIME_NAME = r"(?i)(^|.*[\W_])(time(stamp)?|date(time)?|ts|at)"
_SAMPLE_ROW_COUNT = 10_000


class _Id(Text):
    """Trimmed text. It is cut just past the limit, so that it fails its own row and no other."""

    def parse_cells(self, cells: pl.Series, search: Search) -> pl.Series:
        text = to_text(to_text(cells).str.strip_chars().str.head(limits.ID_LENGTH + 1))
        return mask_invalid(text, ~text.is_in(["NULL", "null", "NA", "NaN", "\\N"]))


@dataclass(frozen=True, kw_only=True)
class _Checked(Column):
    """The `value` of another column, with an `error` for an invalid cell in place of raising."""

    column: Column

    def parse_cells(self, cells: pl.Series, search: Search) -> pl.Series:
        values = self.column.parse_cells(cells, search)
        invalid = mask_invalid(cells.cast(pl.String), values.is_null())
        if invalid.count():
            invalid = mask_invalid(invalid, ~is_missing(invalid)).str.head(80)
        error = (
            f"column {self.name!r} has '" + invalid + f"', where {self.column.expected} is needed"
        )
        return pl.DataFrame({"value": values, "error": error}).to_struct()


class RewardTable:
    """The rewards in `table`. `names` maps a field to its column, or to "" if it has none.

    `metric` is that of the rows which name none. `load_id` is mixed into derived event ids.
    """

    def __init__(
        self, table: pl.LazyFrame, names: Mapping[str, str], metric: str | None, load_id: str
    ) -> None:
        given = {find_name(field, list(FIELDS), "field"): name for field, name in names.items()}
        resolved = {field: field for field in FIELDS if has_column(table, field)} | given
        resolved = {field: find_column(table, name) for field, name in resolved.items() if name}
        if not resolved.keys() & {"decision_id", "unit_id"}:
            raise InvalidInput(
                "the table needs a decision_id or a unit_id column; give --column unit_id=COLUMN "
                f"for one of {', '.join(get_column_names(table)):.400}"
            )
        _reject_unread_fields(table, resolved, given)
        self._table, self._metric, self._load_id = table, metric, load_id
        parsers = {"value": Number, "occurred_at": Time}
        self._columns: dict[str, Column] = {
            field: _Checked(name, column=parsers[field](name))
            if field in parsers
            else _Id(name, required=False)
            for field, name in resolved.items()
        }

    def count_rows(self) -> int:
        """Read the whole table, so that an unusable file fails before anything is sent."""
        row_count, is_midnight = 0, set[bool]()
        for batch in iter_columns(self._table, self._columns):
            row_count += batch.height
            if "occurred_at" in batch:
                times = batch["occurred_at"].struct["value"].drop_nulls()
                is_midnight.update((times == times.dt.truncate("1d")).unique())
        if is_midnight == {True}:
            raise InvalidInput(
                f"column {self._columns['occurred_at'].name!r} has dates with no time of day, so "
                "a reward on the day of its decision would precede it and be ignored: export "
                "timestamps, or give --column occurred_at= to use the time of arrival"
            )
        return row_count

    def iter_requests(self) -> Generator[pl.DataFrame]:
        """Yield frames of each row's location, its JSON `request` and any `error` in its cells."""
        with closing(_OccurrenceCounter()) as counter:
            for batch in iter_columns(self._table, self._columns):
                for rows in batch.iter_slices(10 * limits.BATCH):
                    yield self._encode_requests(rows, counter)

    def _encode_requests(self, rows: pl.DataFrame, counter: _OccurrenceCounter) -> pl.DataFrame:
        fields = dict.fromkeys(FIELDS, pl.lit(None, pl.String))
        errors = [pl.lit(None, pl.String)]
        for field, column in self._columns.items():
            fields[field] = pl.col(field)
            if isinstance(column, _Checked):
                fields[field] = pl.col(field).struct["value"]
                errors.append(pl.col(field).struct["error"])
        is_total = fields["unit_id"].str.contains(TOTAL_LABEL)
        errors.append(pl.when(is_total).then(pl.lit("it looks like a row of totals")))
        # A request names one target, and a decision is the more precise of the two.
        fields["unit_id"] = pl.when(fields["decision_id"].is_null()).then(fields["unit_id"])
        fields["metric"] = (
            fields["metric"].str.normalize("NFC").fill_null(pl.lit(self._metric, pl.String))
        )
        if "occurred_at" in self._columns:
            fields["occurred_at"] = fields["occurred_at"].dt.strftime("%FT%T%.fZ")
        rows = rows.with_columns(error=pl.coalesce(errors), **fields)
        needs_id = rows["event_id"].is_null() & rows["error"].is_null()
        if needs_id.any():
            derived = self._derive_event_ids(rows.filter(needs_id)[list(FIELDS)], counter)
            rows = rows.with_columns(rows["event_id"].clone().scatter(needs_id.arg_true(), derived))
        location = pl.selectors.by_name(ROW, SHEET, require_all=False)
        return rows.select(location, "error", request=pl.struct(FIELDS).struct.json_encode())

    def _derive_event_ids(self, rows: pl.DataFrame, counter: _OccurrenceCounter) -> pl.Series:
        """A hash of the fields and a count of equal rows, which survive sorting and corrections."""
        prefix = self._load_id.encode()
        digests = pl.Series(
            hashlib.blake2b(prefix + orjson.dumps(row), digest_size=10).hexdigest()
            for row in rows.iter_rows()
        )
        return digests + "-" + counter.count_occurrences(digests).cast(pl.String)


class _OccurrenceCounter:
    """Counts keys in a temporary file, so that memory does not grow with their number."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("")
        self._database.execute("CREATE TABLE seen (key TEXT PRIMARY KEY, total INT) WITHOUT ROWID")

    def count_occurrences(self, keys: pl.Series) -> pl.Series:
        """Return for each of `keys` how often it has occurred so far, itself included."""
        totals = self._database.execute(
            "INSERT INTO seen SELECT value, 1 FROM json_each(?) WHERE true "
            "ON CONFLICT DO UPDATE SET total = total + 1 RETURNING key, total",
            [orjson.dumps(keys.sort().to_list()).decode()],
        )
        counts = pl.DataFrame(totals.fetchall(), ["key", "total"], orient="row").sort(
            "key", "total"
        )
        return counts["total"].gather(keys.rank("ordinal") - 1)

    def close(self) -> None:
        self._database.close()


def _reject_unread_fields(
    table: pl.LazyFrame, resolved: Mapping[str, str], given: Mapping[str, str]
) -> None:
    """With its column unread, a 0 would count as a success and an old event as a new one."""
    with translate_read_errors("the file"):
        sample = table.head(_SAMPLE_ROW_COUNT).collect()
    for name in get_column_names(table):
        if name in resolved.values() or sample[name].dtype.is_nested():
            continue
        values = set(normalize_cells(sample[name].alias("cell")).drop_nulls())
        falsy = values & {"0", "0.0", "false", "no"}
        is_flag = bool(falsy) and values - falsy <= {"1", "1.0", "true", "yes"}
        for field, is_candidate in (
            ("value", is_flag),
            ("occurred_at", re.fullmatch(_TIME_NAME, name)),
        ):
            if is_candidate and field not in {*resolved, *given}:
                raise InvalidInput(
                    f"the table has no {field} column, but has {name!r}: give --column "
                    f"{field}={name} to read it, or --column {field}= to leave it out"
                )
