"""Worlds whose rates come from a file of impressions and clicks."""

from collections.abc import Sequence
from pathlib import Path

import polars as pl

from bandit import limits
from bandit.errors import InvalidInput
from bandit.tables import (
    ROW,
    SHEET,
    Boolean,
    Column,
    Count,
    Label,
    describe_row,
    get_column_names,
    has_column,
    normalize_label,
    read_columns,
    read_table,
    reject_labelled_totals,
)
from bandit.validation import format_choices
from simulations.world import World

_COUNT_COLUMNS = ("impressions", "clicks")
_ARM_COLUMNS = ("arm", "variant", "variation")
_TIME_COLUMNS = ("date", "day", "week", "month", "hour", "time")


def read_world(path: str | Path, test_id: str | None = None, sheets: Sequence[str] = ()) -> World:
    """Return one arm for each row of `path` or of its `sheets`, at the rate clicks / impressions.

    More columns are optional. `arm` or `variant` names the arms, and with a `date` or `day` an
    arm's rows are added up. `test_id` groups the arms into sets. `cache_fault` marks tests whose
    randomisation failed, which are left out unless `test_id` selects one.
    """
    table = read_table(path, sheets, _COUNT_COLUMNS)
    reject_labelled_totals(table)
    columns: dict[str, Column] = {name: Count(name) for name in _COUNT_COLUMNS}
    for column in (Label("test_id"), Boolean("cache_fault", required=False)):
        if has_column(table, column.name) or (column.name == "test_id" and test_id):
            columns[column.name] = column
    if arm_column := next((name for name in _ARM_COLUMNS if has_column(table, name)), None):
        columns["arm"] = Label(arm_column)
    rows = read_columns(table, columns)
    if "test_id" not in columns:
        rows = rows.with_columns(test_id=pl.lit(""))
    rows = _select_tests(rows, test_id)
    _reject_rows(rows, pl.col("clicks") > pl.col("impressions"), "has more clicks than impressions")

    if arm_column:
        rows = rows.with_columns(key=pl.Series(map(normalize_label, rows["arm"])))
        if any(has_column(table, name) for name in _TIME_COLUMNS):
            others = pl.exclude(_COUNT_COLUMNS).first()
            rows = rows.group_by("test_id", "key", maintain_order=True).agg(
                others, pl.sum(*_COUNT_COLUMNS)
            )
        is_repeat = ~pl.struct("test_id", "key").is_first_distinct()
        _reject_rows(rows, is_repeat, "repeats an arm of its test")
    elif "test_id" not in columns:
        _reject_breakdown(table)
    arm_count = pl.len().over("test_id")
    _reject_rows(rows, pl.col("impressions") == 0, "has no impressions")
    _reject_rows(rows, arm_count == 1, "is the only arm of its test, which needs two")
    _reject_rows(rows, arm_count > limits.ARMS, f"is in a test of over {limits.ARMS:,} arms")

    tests = rows.group_by("test_id", maintain_order=True)
    sets = tests.agg(rate=pl.col("clicks") / pl.col("impressions"))["rate"].to_list()
    return World(sets, rows["arm"].to_list() if len(sets) == 1 and arm_column else None)


def _select_tests(rows: pl.DataFrame, test_id: str | None) -> pl.DataFrame:
    if test_id:
        known = rows["test_id"].unique(maintain_order=True)
        if (rows := rows.filter(test_id=test_id)).is_empty():
            raise InvalidInput(f"no test has the id {test_id!r} ({format_choices(known)})")
    elif "cache_fault" in rows:
        rows = rows.filter(~pl.col("cache_fault").any().over("test_id"))
        if rows.is_empty():
            raise InvalidInput("every test in the file is marked with cache_fault")
    return rows


def _reject_rows(rows: pl.DataFrame, condition: pl.Expr, problem: str) -> None:
    if (invalid := rows.filter(condition)).height:
        raise InvalidInput(f"{describe_row(invalid)} {problem}")


def _reject_breakdown(table: pl.LazyFrame) -> None:
    """If text columns vary but none identifies a row, the rows are arms by day, device or such."""
    names = {
        str(index): Label(name, required=False)
        for index, name in enumerate(get_column_names(table))
        if not table.collect_schema()[name].is_nested()
    }
    labels = read_columns(table, names).drop(ROW, SHEET, strict=False)
    distinct_counts = {
        names[cells.name].name: cells.n_unique()
        for cells in labels
        if cells.str.contains(r"\p{L}|\d[-/]\d").any() and cells.n_unique() > 1
    }
    if distinct_counts and labels.height not in distinct_counts.values():
        raise InvalidInput(
            f"the values of {' and '.join(map(repr, distinct_counts))} repeat, so a row may not be "
            "an arm; name the column of arms 'arm', and any column of dates 'date'"
        )
