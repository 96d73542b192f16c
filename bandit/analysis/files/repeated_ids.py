"""Detect a table of events that is read as a table of units, which understates the variance."""

import re
from collections.abc import Collection

import numpy as np
import polars as pl

from bandit.errors import InvalidInput
from bandit.tables import ROW, SHEET, describe_row, get_column_names, normalize_name
from bandit.tables.cells import hash_cells, is_missing

_PERSONS = (
    "unit|user|visitor|customer|client|account|member|person|subscriber|player|shopper|buyer"
    "|patient|participant|subject|student|device|cookie|anonymous|anon|distinct"
)
# By priority. They match a name in lower case without its separators.
_ID_COLUMN_PATTERNS = (
    rf".*({_PERSONS})(pseudo)?(id|uuid|guid|key)|user(name)?|visitor|customer|uid|email",
    r"sessionid|id|uuid",
)
_MIN_DISTINCT_IDS = 5  # a column with fewer values is a category, such as a tenant's id
_MAX_TRACKED_ROWS = 2**17


def find_id_column(table: pl.LazyFrame, used_names: Collection[str]) -> str | None:
    """Return the column of `table`, outside `used_names`, whose name suggests a unit's id."""
    used, schema = set(map(normalize_name, used_names)), table.collect_schema()
    candidates = (
        name
        for pattern in _ID_COLUMN_PATTERNS
        for name in get_column_names(table)
        if re.fullmatch(pattern, re.sub(r"[\W_]", "", name.lower()))
        if normalize_name(name) not in used and not schema[name].is_nested()
    )
    return next(candidates, None)


class RepeatedIdDetector:
    """Raises if the id column `name` repeats a value.

    In a long table it tracks every row of a sample of the ids, chosen by hash, in bounded memory.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._max_hash = np.iinfo(np.uint64).max
        self._tracked: list[pl.DataFrame] = []

    def add_batch(self, batch: pl.DataFrame) -> None:
        """Track `batch`, whose column `id` holds the ids."""
        hashes = hash_cells(batch["id"]).alias("hash")
        location = [batch[name] for name in ("id", ROW, SHEET) if name in batch]
        indices = np.flatnonzero(hashes.to_numpy() <= self._max_hash)
        self._tracked.append(pl.DataFrame([hashes, *location])[indices])
        if sum(rows.height for rows in self._tracked) > _MAX_TRACKED_ROWS:
            self._max_hash //= 16
            self.reject_repeats()

    def reject_repeats(self) -> None:
        """Raise if two of the rows added so far share an id."""
        rows = pl.concat(self._tracked)
        if rows["hash"].n_unique() < rows.height:
            rows = rows.filter(~is_missing(rows["id"]))
            repeats = rows.filter(~rows["hash"].is_first_distinct())
            if repeats.height and rows.height - repeats.height >= _MIN_DISTINCT_IDS:
                same = rows.filter(hash=repeats[0, "hash"])
                raise InvalidInput(
                    f"column {self._name!r} has {same[0, 'id']!r:.80} in {describe_row(same)} and "
                    f"in {describe_row(same, 1)}; give --unit-column {self._name} if rows are "
                    "events of those units, or --independent-rows if each row is a separate unit"
                )
            rows = rows.unique("hash", keep="first", maintain_order=True)
        self._tracked = [rows.filter(pl.col("hash") <= self._max_hash)]
