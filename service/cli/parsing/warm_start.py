"""Reads each arm's earlier results for `pullarm create --warm-start`."""

from pathlib import Path

import numpy as np
import polars as pl

from bandit.errors import InvalidInput
from bandit.experiment import Experiment
from bandit.tables import (
    ROW,
    Column,
    Count,
    Label,
    get_column_names,
    has_column,
    read_columns,
    read_table,
    reject_labelled_totals,
)
from bandit.validation import format_choices
from simulations.logged import LogSelection, read_server_log

_COLUMN_NAMES = {
    "arm": ("arm", "variant"),
    "trials": ("trials", "impressions"),
    "successes": ("successes", "clicks", "conversions"),
}


def read_warm_start(
    source: str, experiment: Experiment
) -> tuple[dict[str, dict[str, int]], list[str]]:
    """Return the counts in `source` of each arm that `experiment` defines, and the other arms.

    `source` is an event log's directory or URL, or a table of counts. An arm's rows are summed.
    """
    is_log = "://" in source or Path(source).is_dir()
    rows = _read_log_counts(source, experiment) if is_log else _read_table_counts(source)
    totals = rows.group_by("arm", maintain_order=True).agg(pl.sum("trials", "successes"))
    counts = {
        arm: {"trials": int(trials), "successes": int(successes)}
        for arm, trials, successes in totals.rows()
        if arm in experiment.arm_index
    }
    if len(counts) < 2:
        raise InvalidInput(
            f"--warm-start compares arms, so it needs at least 2 of the definition's, but {source} "
            f"has {len(counts)} ({format_choices(totals['arm'])})"
        )
    return counts, [arm for arm in totals["arm"] if arm not in counts]


def _read_log_counts(source: str, experiment: Experiment) -> pl.DataFrame:
    decisions = read_server_log(source, LogSelection(metric=experiment.optimize))
    arm_count = len(decisions.arms)
    trials = np.bincount(decisions.arm, minlength=arm_count)
    successes = np.bincount(decisions.arm[decisions.reward > 0], minlength=arm_count)
    return pl.DataFrame({"arm": list(decisions.arms), "trials": trials, "successes": successes})


def _read_table_counts(source: str) -> pl.DataFrame:
    table = read_table(source)
    columns: dict[str, Column] = {}
    for role, names in _COLUMN_NAMES.items():
        found = [name for name in names if has_column(table, name)]
        if not found or (len(found) > 1 and found[0] != role):
            raise InvalidInput(
                "--warm-start takes an event log's directory, or a table with one column named "
                f"{' or '.join(names)}; {source} has {len(found)} "
                f"({format_choices(get_column_names(table))})"
            )
        columns[role] = Label(found[0]) if role == "arm" else Count(found[0])
    reject_labelled_totals(table)
    rows = read_columns(table, columns)
    invalid = rows.filter(pl.col("successes") > pl.col("trials")).select(ROW, "successes", "trials")
    for row, successes, trials in invalid.head(1).rows():
        raise InvalidInput(f"row {row} has {successes:,} successes, above its {trials:,} trials")
    return rows
