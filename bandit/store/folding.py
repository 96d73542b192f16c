"""Folds old cohorts of explore's statistics. Each step may be interrupted, or raced by a worker."""

from collections.abc import Iterator
from itertools import batched

from bandit.store.explore_statistics import (
    COHORT_STRIDE,
    NO_SETTINGS,
    TOTALS_POSITION,
    CohortSummary,
    ExploreReader,
    pack_stratum,
)
from bandit.store.schema import ANY_RIVAL, CELL_BASE, FieldMove, Fold
from bandit.store.scripts import Script
from bandit.store.settings import pack_value

_FOLD_COHORTS = Script("fold_cohorts")
_ROWS_PER_CALL = 700


async def seal_cohorts(reader: ExploreReader, last_cohort: int) -> None:
    """Stop writes to the cohorts up to `last_cohort` of `reader`'s round, even an open one."""
    await _run_fold(reader, Fold([], [], last_cohort))


async def store_summary(
    reader: ExploreReader, summary: CohortSummary, previous: CohortSummary | None
) -> bool:
    """Replace `previous` with `summary`. Return False if another worker has replaced it."""
    expected = previous.last_cohort if previous else 0
    return await _run_fold(reader, Fold([], [], summary.last_cohort, summary.data, expected))


async def delete_cohorts(reader: ExploreReader, last_cohort: int) -> None:
    """Delete the cohorts up to `last_cohort` that `reader` has read, and keep their totals."""
    rows = [row for row in reader.list_rows() if 0 < abs(row[0] // COHORT_STRIDE) <= last_cohort]
    cohorts = [cohort for cohort in reader.counts.cohort_ends_ms if 0 < abs(cohort) <= last_cohort]
    totals_stratum = pack_stratum(TOTALS_POSITION, 0, [0] * (reader.counts.strata.shape[1] - 2))
    for step in batched(rows, _ROWS_PER_CALL, strict=False):
        moves = [move for row in step for move in _list_moves(*row, totals_stratum)]
        await _run_fold(reader, Fold(moves, [], last_cohort))
    await _run_fold(reader, Fold([], cohorts, last_cohort))


async def _run_fold(reader: ExploreReader, fold: Fold) -> bool:
    keys = reader.keys.fixed
    return bool(await reader.connection.run(_FOLD_COHORTS, keys, NO_SETTINGS, pack_value(fold)))


def _list_moves(
    cell: int, metric_number: int, stratum: bytes, totals_stratum: bytes
) -> Iterator[FieldMove]:
    """Yield the moves of one row's fields. A pair is dropped, since `ANY_RIVAL` has its totals."""
    target = cell % COHORT_STRIDE
    suffix, is_kept = stratum and b":" + stratum, target // CELL_BASE >= ANY_RIVAL

    def build_move(source: bytes, total: bytes, is_count: bool) -> FieldMove:
        return FieldMove(source + suffix, is_kept and total + totals_stratum, is_count)

    if metric_number:
        yield build_move(
            b"m%d,%d" % (cell, metric_number), b"m%d,%d" % (target, metric_number), False
        )
        return
    for column in (0, 1):
        yield build_move(b"%d" % (2 * cell + column), b"%d" % (2 * target + column), True)
