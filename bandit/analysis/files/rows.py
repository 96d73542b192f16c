"""Read a table's rows as codes and numbers, and account for every row that is left out."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from bandit import limits
from bandit.analysis.files.labels import NO_LABEL, Id, LabelEncoder
from bandit.analysis.files.layout import Layout
from bandit.analysis.files.repeated_ids import RepeatedIdDetector, find_id_column
from bandit.errors import InvalidInput
from bandit.stats.totals import UNCLUSTERED
from bandit.tables import (
    ROW,
    Column,
    Count,
    Number,
    Rescan,
    Time,
    describe_row,
    iter_columns,
    normalize_label,
    reject_labelled_totals,
    resolve_outcome,
)
from bandit.tables.cells import RawText, fill_nulls
from bandit.tables.totals import TOTAL_LABEL


class RowReader:
    """Iterates over batches with the columns `arm`, `unit`, `trials`, `time` and `cluster`, as
    far as the layout has them, and `segment N`, `value N` and `covariate N` by index.

    The attributes and methods describe the rows that have been read.
    """

    def __init__(self, table: pl.LazyFrame, layout: Layout, rescan: Rescan | None) -> None:
        layout.validate_columns(table)
        self._table = table
        self._rescan = rescan
        self._layout = layout
        self._columns = _build_columns(table, layout)
        self._encoders = {
            key: LabelEncoder(
                column.name,
                limits.TESTED_ARMS if key == "arm" else limits.SEGMENT_VALUES,
                normalize_label,
            )
            for key, column in self._columns.items()
            if key.startswith(("arm", "segment"))
        }
        self._empty_cells: dict[str, tuple[int, str]] = {}  # by column: the count, the first row
        self._unmeasured_counts: Counter[str] = Counter()
        self._skipped_count = 0
        self.is_binary = [True] * len(layout.metrics)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        if self._layout.trials:  # subtotals would double the counts, whichever column names them
            reject_labelled_totals(self._table)
        id_column = self._columns.get("id")
        detector, has_rows = id_column and RepeatedIdDetector(id_column.name), False
        for batch in iter_columns(self._table, self._columns, rescan=self._rescan):
            codes = {key: each.encode_column(batch, key) for key, each in self._encoders.items()}
            if "cluster" in batch:
                codes["cluster"] = fill_nulls(batch["cluster"], UNCLUSTERED)
            batch = self._apply_missing_policy(pl.DataFrame(batch.to_dict() | codes))
            if detector:
                detector.add_batch(batch)
                batch.drop_in_place("id")
            for index, is_binary in enumerate(self.is_binary):
                self.is_binary[index] = is_binary and _is_binary(batch[f"value {index}"])
                if self._layout.trials:
                    self._validate_counts(batch, index)
            if "trials" in batch:
                batch = batch.filter(batch["trials"] > 0)
            if batch.height:
                has_rows = True
                yield batch
        if not has_rows:
            raise InvalidInput(" ".join(["no row holds a unit.", *self.get_notes()]))
        if detector:
            detector.reject_repeats()

    def _apply_missing_policy(self, batch: pl.DataFrame) -> pl.DataFrame:
        """Reject, skip or fill the empty cells that a row requires."""
        layout = self._layout
        # An event takes its arm from its unit's other rows.
        gaps = {"arm": batch["arm"] == NO_LABEL} if layout.arm and not layout.unit else {}
        gaps |= {key: batch[key].is_null() for key in ("unit", "trials", "time") if key in batch}
        for index, metric in enumerate(layout.metrics):
            values = batch[f"value {index}"]
            # An event need not carry every metric, and a mean is over the values that exist.
            if layout.unit or metric.kind == "mean":
                self._unmeasured_counts[metric.name] += values.null_count()
            elif values.has_nulls():
                gaps[f"value {index}"] = values.is_null()
        skip_masks = []
        for key, is_empty in gaps.items():
            if not is_empty.any():
                continue
            name, row = self._columns[key].name, describe_row(batch.filter(is_empty))
            is_metric = key.startswith("value")
            if layout.missing == "skip":
                skip_masks.append(is_empty)
            elif layout.missing == "zero" and is_metric:
                batch = batch.with_columns(batch[key].fill_null(0))
            else:
                row_number = batch[ROW].filter(is_empty)[0]
                reject_labelled_totals(self._table.filter(pl.col(ROW) == row_number))
                remedies = "--missing skip drops such rows"
                if is_metric:
                    remedies += " and --missing zero counts them as 0"
                if is_metric and layout.arm and not layout.trials:
                    remedies += f"; --mean {name} leaves them out of this metric alone"
                raise InvalidInput(f"{row} of column {name!r} has no value; {remedies}")
            cell_count, first_row = self._empty_cells.get(name, (0, row))
            self._empty_cells[name] = (cell_count + int(is_empty.sum()), first_row)
        if not skip_masks:
            return batch
        kept = batch.remove(pl.any_horizontal(skip_masks))
        self._skipped_count += batch.height - kept.height
        return kept

    def _validate_counts(self, batch: pl.DataFrame, index: int) -> None:
        excess = batch.filter(pl.col(f"value {index}") > pl.col("trials"))
        for successes, trials in excess[[f"value {index}", "trials"]].head(1).rows():
            raise InvalidInput(
                f"{describe_row(excess)} of column {self._layout.metrics[index].name!r} counts "
                f"{successes:,} successes in {trials:,} trials"
            )

    def get_arms(self) -> list[str | None]:
        """Return the arm of each code."""
        names = self._get_labels("arm")
        if any(re.match(TOTAL_LABEL, name or "") for name in names):
            reject_labelled_totals(self._table)
        return names

    def get_segment_values(self) -> list[list[str | None]]:
        """Return, for each segment, the value of each code."""
        return [self._get_labels(key) for key in self._encoders if key != "arm"]

    def _get_labels(self, key: str) -> list[str | None]:
        names = self._encoders[key].get_labels()
        return [name and unicodedata.normalize("NFC", name.strip()) for name in names]

    def get_notes(self) -> list[str]:
        """Return the report's notes on empty cells."""
        notes = [
            f"Rows with no value of {name}, which add nothing to it: {row_count:,}."
            for name, row_count in (+self._unmeasured_counts).items()
        ]
        if not self._empty_cells:
            return notes
        locations = ", ".join(
            f"{cell_count:,} in {name} (first in {row})"
            for name, (cell_count, row) in self._empty_cells.items()
        )
        if self._layout.missing == "zero":
            return [f"Empty cells count as 0: {locations}.", *notes]
        skipped = f"Rows left out for empty cells: {self._skipped_count:,}."
        return [f"{skipped} Empty cells: {locations}.", *notes]


def _is_binary(values: pl.Series) -> bool:
    array = fill_nulls(values, 0).to_numpy()
    return bool(((array == 0) | (array == 1)).all())


def _build_columns(table: pl.LazyFrame, layout: Layout) -> dict[str, Column]:
    columns: dict[str, Column] = {}
    for key, column_type, name in (
        ("arm", RawText, layout.arm),
        ("unit", Id, layout.unit),
        ("trials", Count, layout.trials),
        ("time", Time, layout.time),
        ("cluster", Id, layout.cluster),
        *((f"segment {index}", RawText, name) for index, name in enumerate(layout.segments)),
    ):
        if name is not None:
            columns[key] = column_type(name)
    for index, metric in enumerate(layout.metrics):
        outcome = Count(metric.name) if layout.trials else resolve_outcome(table, metric.name)
        columns[f"value {index}"] = outcome
        if metric.covariate:
            columns[f"covariate {index}"] = Number(metric.covariate)
    if not (layout.unit or layout.trials or layout.cluster or layout.independent_rows) and (
        name := find_id_column(table, [column.name for column in columns.values()])
    ):
        columns["id"] = RawText(name)
    return {key: replace(column, required=False) for key, column in columns.items()}
