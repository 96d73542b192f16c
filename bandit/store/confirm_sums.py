"""Decodes the hash of running sums that `lua/lib/confirm_sums.lua` writes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgpack
import numpy as np
from numpy.typing import NDArray

from bandit.store.confirm_schema import HISTOGRAM_PAGE_SIZE, LargestUnit, SumsLayout


class Rows(NamedTuple):
    """Arrays of numbers, each with the numbers in its field's name."""

    keys: NDArray[np.int64]  # [key, row]
    sums: NDArray[np.float64]  # [row, offset]


@dataclass(frozen=True)
class StoredSums:
    cells: Rows  # by variant, period and part
    cluster_ids: list[bytes]  # of those cells; empty unless the layout has a cell for each cluster
    pooled: Rows  # by variant, period and part
    origins: Mapping[bytes, float]  # of the pooled cells, by field
    histograms: Rows  # by variant, period, series number and bucket: events, weighted, pairs
    largest_units: Mapping[tuple[int, ...], LargestUnit]  # by variant, period and series number

    def get_pooled_origins(self, number: int) -> list[float]:
        """Return the origins of the value and the covariate of the series `number`."""
        return [
            self.origins.get(b"%s_origin:%d" % (k, number), 0) for k in (b"value", b"covariate")
        ]


def decode_sums(stored: Mapping[bytes, bytes], layout: SumsLayout) -> StoredSums:
    """Decode `stored` by `layout`, in field order, so that sums always round the same way."""
    by_kind: dict[bytes, list[tuple[list[bytes], bytes]]] = defaultdict(list)
    for field in sorted(stored):
        kind, *key = (b"cell", *field.split(b":", 3)) if field[:1].isdigit() else field.split(b":")
        by_kind[kind].append((key, stored[field]))

    (*page_keys, page), sums = _decode_rows(by_kind[b"histogram"], 4, 3 * HISTOGRAM_PAGE_SIZE)
    sums = sums.reshape(-1, HISTOGRAM_PAGE_SIZE, 3)
    row, offset = np.nonzero(sums[:, :, 0])
    keys = np.stack([*(key[row] for key in page_keys), page[row] * HISTOGRAM_PAGE_SIZE + offset])
    return StoredSums(
        cells=_decode_rows(by_kind[b"cell"], 3, layout.overall_sizes.cell),
        cluster_ids=[key[3] for key, _ in by_kind[b"cell"]],
        pooled=_decode_rows(by_kind[b"pooled"], 3, layout.overall_sizes.pooled),
        origins={field: msgpack.unpackb(stored[field]) for field in stored if _is_origin(field)},
        histograms=Rows(keys, sums[row, offset]),
        largest_units={
            tuple(map(int, key)): LargestUnit(*msgpack.unpackb(packed))
            for key, packed in by_kind[b"largest"]
        },
    )


def _is_origin(field: bytes) -> bool:
    return field.startswith((b"value_origin:", b"covariate_origin:"))


def _decode_rows(fields: list[tuple[list[Any], bytes]], key_count: int, size: int) -> Rows:
    keys, sums = np.empty((len(fields), key_count), np.int64), np.zeros((len(fields), size))
    for row, (key, packed) in enumerate(fields):
        array = msgpack.unpackb(packed)  # shorter than `size` outside part 0
        keys[row], sums[row, : len(array)] = list(map(int, key[:key_count])), array
    return Rows(keys.T, sums)
