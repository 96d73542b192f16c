"""Read a table as batches of units, whether its rows are units, events or counts."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl

from bandit.analysis.files.events import EventAggregator
from bandit.analysis.files.layout import Layout
from bandit.analysis.files.rows import RowReader
from bandit.analysis.files.vectors import Origins, apply_cap
from bandit.errors import InvalidInput
from bandit.tables import ROW, open_table
from bandit.tables.json_lines import flatten_records

TableSource = str | Path | pl.DataFrame | pl.LazyFrame


class UnitReader:
    """Iterates once over the batches of `RowReader` or `EventAggregator`, with caps applied.

    A mean's values are measured from its entry in `origins`. Once the first batch is out,
    `metrics` has each percentile cap as a value. Events and percentile caps need memory per row.
    """

    def __init__(self, source: TableSource, layout: Layout) -> None:
        if isinstance(source, str | Path):
            self.table, rescan = open_table(source, layout.sheets, layout.key_columns)
        else:
            self.table, rescan = flatten_records(source.lazy()).with_row_index(ROW, 1), None
        self.rows = RowReader(self.table, layout, rescan)
        self.origins = Origins()
        self.metrics = list(layout.metrics)
        self._layout = layout
        self._events: EventAggregator | None = None

    def __iter__(self) -> Iterator[pl.DataFrame]:
        batches: Iterable[pl.DataFrame] = map(self._center_means, self.rows)
        if self._layout.unit:
            batches = self._events = EventAggregator(batches, self._layout, self.rows.is_binary)
        if any(metric.cap_percentile for metric in self.metrics):
            batches = list(batches)
            self._resolve_caps(pl.concat(batches))
        for batch in batches:
            capped = [
                apply_cap(cells, metric.cap)
                for index, metric in enumerate(self.metrics)
                for cells in batch
                if metric.cap and cells.name.partition(":")[0] == f"value {index}"
            ]
            yield batch.with_columns(capped) if capped else batch

    def get_notes(self) -> list[str]:
        """Return the report's notes on caps and on the rows and units that were left out."""
        caps = [
            f"A unit's {metric.name} counts as at most {metric.cap:,.10g}."
            for metric in self.metrics
            if metric.cap
        ]
        return [*self.rows.get_notes(), *(self._events.get_notes() if self._events else ()), *caps]

    def _center_means(self, batch: pl.DataFrame) -> pl.DataFrame:
        columns = {}
        for index, metric in enumerate(self.metrics):
            values = batch[f"value {index}"]
            if metric.kind == "mean":
                columns[values.name] = self.origins.subtract_origin(metric.name, values)
            if metric.percentile is not None:
                columns[f"samples {index}"] = values
        return batch.with_columns(**columns) if columns else batch

    def _resolve_caps(self, units: pl.DataFrame) -> None:
        """All arms share one cap, so that it cannot bias their difference under the null."""
        for index, metric in enumerate(self.metrics):
            if percentile := metric.cap_percentile:
                totals = units[f"value {index}"]
                cap = totals.filter(totals != 0).quantile(percentile / 100, "linear") or 0.0
                if cap <= 0:
                    raise InvalidInput(
                        f"{metric.name}: cap must be above 0, but {percentile:g}% of the non-zero "
                        f"totals is {cap:g}"
                    )
                self.metrics[index] = replace(metric, cap=cap, cap_percentile=None)
