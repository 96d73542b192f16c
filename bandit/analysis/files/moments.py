"""Fold batches of units into the cells of `Aggregates`, in memory that follows the cells alone."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from bandit.analysis.aggregates import Aggregates, CellMoments, Cells
from bandit.analysis.files.groups import Codes, Groups, drain_groups, merge_groups
from bandit.stats.summary import Floats
from bandit.stats.totals import UNCLUSTERED

Vectors = Mapping[str, Mapping[str, Floats]]  # metric -> column of CellMoments -> a value per row

# These stand for fields of `Aggregates` among the metrics. No metric has such a name.
COVERAGE, FOLLOW_UP = "\0coverage", "\0follow-up"
_MIN_MERGE_CELLS = 2**16  # cells
_ROWS_PER_CELL = 10
_MAX_PENDING_ROWS = 2**20  # rows


class CellBuilder:
    """Accumulates units, in any order, into the cells of `Aggregates`."""

    def __init__(self, segments: Sequence[str]) -> None:
        self._segments = segments
        self._columns: dict[str, tuple[str, ...]] = {}
        self._pending: list[Groups] = []  # keyed by arm, period, cluster and each segment
        self._pool_threshold = 0
        self._pooled: list[Groups] = []  # keyed by part, arm, period and cluster
        self._merge_threshold = _MIN_MERGE_CELLS
        self._has_unclustered = (
            False  # until then no scatter is needed, since a cluster is one draw
        )

    def add_units(
        self,
        vectors: Vectors,
        *,
        arm: Codes,
        period: Codes | None,
        cluster: Codes | None,
        segments: Sequence[Codes],
        trials: Codes | None = None,
    ) -> None:
        """Add one unit per row of `vectors`, or `trials` units whose rates the row holds."""
        self._columns = {name: tuple(vector) for name, vector in vectors.items()}
        keys = [
            arm,
            np.broadcast_to(np.int8(0), len(arm)) if period is None else period,
            np.broadcast_to(UNCLUSTERED, len(arm)) if cluster is None else cluster,
        ]
        self._has_unclustered = self._has_unclustered or cluster is None or UNCLUSTERED in cluster
        mean = [list(vector.values()) for vector in vectors.values()]
        scatter = None
        if trials is not None:
            scatter = [(trials * rate * (1 - rate))[None, None] for (rate,) in mean]
        self._pending.append(Groups([*keys, *segments], trials, mean, scatter))
        if sum(len(groups.keys[0]) for groups in self._pending) >= self._pool_threshold:
            self._merge_pending()

    def _merge_pending(self) -> None:
        finest = merge_groups(drain_groups(self._pending), self._has_unclustered)
        # Pooling pays once a cell has several rows, which with clusters takes many batches.
        self._pool_threshold = min(_ROWS_PER_CELL * len(finest.keys[0]), _MAX_PENDING_ROWS)
        shared, values = finest.keys[:3], finest.keys[3:]
        parts: list[Codes] = [np.zeros(len(shared[0]), np.int64)]
        parts += [1 + index + len(values) * value for index, value in enumerate(values)]
        for part in parts:
            groups = replace(finest, keys=[part, *shared])
            self._pooled.append(merge_groups(groups, self._has_unclustered) if values else groups)
        if sum(len(groups.keys[0]) for groups in self._pooled) > self._merge_threshold:
            self._merge_pooled()

    def build_aggregates(
        self,
        arms: Sequence[str | None],
        values: Sequence[Sequence[str | None]],
        arm_order: Sequence[str],
        value_order: Sequence[Sequence[str | None]],
        origins: Mapping[str, float],
    ) -> Aggregates:
        """`arms` and each segment's `values` name the codes; the orders are those of the result."""
        if self._pending:
            self._merge_pending()
        cells = self._merge_pooled()
        part, arm, period, cluster = cells.keys
        parts = [
            (s, v) for s, order in zip(self._segments, value_order, strict=True) for v in order
        ]
        part_indices = {name: index for index, name in enumerate(parts, 1)}
        renumbered = np.zeros(1 + len(values) * max(map(len, values), default=0), np.int64)
        for index, (segment, labels) in enumerate(zip(self._segments, values, strict=True)):
            for code, label in enumerate(labels):
                renumbered[1 + index + len(values) * code] = part_indices.get((segment, label), 0)
        is_unclustered, rank = cluster == UNCLUSTERED, np.unique(cluster, return_inverse=True)[1]
        assert cells.units is not None and cells.scatter is not None  # noqa: S101
        moments = {
            name: CellMoments(columns, np.transpose(mean), scatter.T, origins.get(name, 0.0))
            for (name, columns), mean, scatter in zip(
                self._columns.items(), cells.mean, cells.scatter, strict=True
            )
        }
        coverage, follow_up = moments.pop(COVERAGE, None), moments.pop(FOLLOW_UP, None)
        return Aggregates(
            arms=tuple(arm_order),
            parts=tuple(parts),
            cells=Cells(
                arm=get_arm_indices(arms, arm_order)[arm],
                period=period.astype(np.int64),
                part=renumbered[part],
                units=cells.units.astype(np.int64),
                cluster=None
                if is_unclustered.all()
                else np.where(is_unclustered, UNCLUSTERED, rank),
            ),
            metrics=moments,
            coverage=coverage,
            follow_up=follow_up,
        )

    def _merge_pooled(self) -> Groups:
        merged = merge_groups(drain_groups(self._pooled), self._has_unclustered)
        self._pooled.append(merged)
        self._merge_threshold = max(_MIN_MERGE_CELLS, 3 * len(merged.keys[0]))
        return merged


def get_arm_indices(arms: Sequence[str | None], arm_order: Sequence[str]) -> NDArray[np.int64]:
    """Return the index in `arm_order` of each of `arms`, or -1 for one that it lacks."""
    return np.array([arm_order.index(name) if name in arm_order else -1 for name in arms])
