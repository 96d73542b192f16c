"""Number the arms, segment values and ids in a table's text columns."""

from collections.abc import Callable, Iterable

import numpy as np
import polars as pl

from bandit.analysis.files.groups import Codes
from bandit.errors import InvalidInput
from bandit.tables import ROW
from bandit.tables.cells import RawText, Search, fill_nulls, hash_cells, mask_invalid, to_text
from bandit.validation import format_choices

NO_LABEL = 0
_MAX_COMPARED_SPELLINGS = 5  # up to here, comparing each cell with each is quicker than hashing it


class LabelEncoder:
    """The values that a column has shown so far. `NO_LABEL` is an empty cell.

    Spellings that `normalize` makes equal are one label, named by the most frequent.
    """

    def __init__(self, column: str, max_labels: int, normalize: Callable[[str], str]) -> None:
        self._column = column
        self._max_labels = max_labels
        self._normalize = normalize
        self.codes = {"": NO_LABEL}
        self._spellings: dict[str, int] = {}  # how many rows have each
        self.first_rows = [0]

    def encode_column(self, batch: pl.DataFrame, key: str) -> pl.Series:
        """Return the codes of the column `key` of `batch`."""
        indices, counts = self._match_spellings(batch[key])
        if sum(counts) < batch[key].count():
            new = batch[[key, ROW]].filter(pl.Series(indices == 0)).drop_nulls()
            self._add_spellings(new.unique(key, keep="first", maintain_order=True).iter_rows())
            indices, counts = self._match_spellings(batch[key])
        for text, count in zip(self._spellings, counts, strict=True):
            self._spellings[text] += count
        codes = [0, *(self.codes[self._normalize(text)] for text in self._spellings)]
        if codes != list(range(len(codes))):
            indices = np.array(codes, np.int16)[indices]
        return pl.Series(key, indices, pl.Int16)

    def _match_spellings(self, cells: pl.Series) -> tuple[Codes, list[int]]:
        """Each cell's index among the spellings, from 1, or else 0; and their counts."""
        if len(self._spellings) > _MAX_COMPARED_SPELLINGS:
            found = cells.cast(pl.Enum(list(self._spellings)), strict=False).to_physical()
            indices = fill_nulls(found.cast(pl.Int32) + 1, 0).to_numpy()
            return indices, np.bincount(indices, minlength=len(self._spellings) + 1)[1:].tolist()
        found, counts = pl.Series(np.zeros(len(cells), np.int16)), []
        for index, text in enumerate(self._spellings, 1):
            is_equal = cells == text
            found = pl.Series([index], dtype=pl.Int16).zip_with(is_equal, found)
            counts.append(int(is_equal.sum()))
        return found.to_numpy(), counts

    def _add_spellings(self, spellings: Iterable[tuple[str, int]]) -> None:
        for text, row in spellings:
            if self._normalize(text) not in self.codes:
                if len(self.codes) > self._max_labels:
                    raise InvalidInput(
                        f"column {self._column!r} has more than {self._max_labels} different "
                        f"values ({format_choices(name[:40] for name in self._spellings if name)})"
                    )
                self.codes[self._normalize(text)] = len(self.codes)
                self.first_rows.append(row)
            self._spellings[text] = 0

    def get_labels(self) -> list[str | None]:
        """Return the label of each code."""
        by_frequency = sorted(self._spellings, key=self._spellings.__getitem__)
        most_frequent = {self._normalize(text): text for text in by_frequency}
        return [most_frequent[key] if key else None for key in self.codes]


class Id(RawText):
    """The `hash_ids` of ids, whatever the spaces around them. An empty cell is null."""

    def parse_cells(self, cells: pl.Series, search: Search) -> pl.Series:
        return hash_ids(to_text(super().parse_cells(cells, search).str.strip_chars()))


def hash_ids(ids: pl.Series) -> pl.Series:
    """Return 63-bit hashes of `ids`. Ten million ids collide in about one file of 200,000."""
    codes = pl.Series(ids.name, (hash_cells(ids).to_numpy() >> 1).view(np.int64))
    return mask_invalid(codes, ids.is_not_null())
