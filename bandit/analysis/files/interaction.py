"""Whether one experiment's effect depends on a unit's arm in another, from their exports."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

import polars as pl

from bandit.errors import InvalidInput
from bandit.experiment import UNIT_COLUMNS
from bandit.stats import Summary, adjust, interaction_test
from bandit.tables import (
    OVERFLOW,
    Column,
    Label,
    Number,
    find_name,
    get_column_names,
    has_column,
    read_columns,
    read_table,
)


@dataclass(frozen=True)
class Export:
    name: str
    path: Path
    control: str | None = None  # by default the arm named control, or the first by name
    sheets: Sequence[str] = ()  # of a workbook


@dataclass(frozen=True)
class Cell:
    """The shared units that had one arm of each experiment."""

    arm: str
    other_arm: str
    units: int
    mean: float | None


@dataclass(frozen=True)
class Contrast:
    """The effect of `arm` beside `other_arm`, minus its effect beside the other's control."""

    arm: str
    other_arm: str
    interaction: float | None
    ci: tuple[float | None, float | None] | None
    p_value: float | None
    p_adjusted: float | None  # by Holm's method, over all contrasts
    reason: str | None  # why a figure is missing


@dataclass(frozen=True)
class Interaction:
    experiment: str
    other: str
    metric: str
    control: str
    other_control: str
    shared_units: int
    significance: float
    interacts: bool | None  # None: no contrast could be tested
    cells: tuple[Cell, ...]
    contrasts: tuple[Contrast, ...]


def analyze_interaction(
    first: Export, other: Export, metric: str | None = None, significance: float = 0.05
) -> Interaction:
    """Test at `significance` whether the effect in `first` depends on the arm in `other`.

    `metric` is a metric of `first`, by default the first one in its export.
    """
    table = _read_export(first)
    present = get_column_names(table)
    metrics = [name for name in present if name not in UNIT_COLUMNS and ":" not in name]
    metric = find_name(metric or next(iter(metrics), ""), metrics, f"metric of {first.name}")
    outcome: dict[str, Column] = {"value": Number(metric)}
    if ratio := f"{metric}:events" in present:
        outcome["events"] = Number(f"{metric}:events")
    units, arms = _read_units(first, table, outcome)
    other_units, other_arms = _read_units(other, _read_export(other), {})
    shared = units.join(other_units, "unit_id", suffix="_other")
    if shared.is_empty():
        raise InvalidInput(f"{first.name} and {other.name} share no unit, so they cannot interact")
    cells, samples = _summarize_cells(shared if ratio else shared.with_columns(events=1.0), ratio)

    def get_sample_pair(arm: str, other_arm: str) -> tuple[Summary, Summary]:
        empty = Summary.of([])
        return samples.get((arms[0], other_arm), empty), samples.get((arm, other_arm), empty)

    pairs = list(product(arms[1:], other_arms[1:]))
    tests = [
        interaction_test(
            get_sample_pair(arm, other_arms[0]),
            get_sample_pair(arm, other_arm),
            significance=significance,
        )
        for arm, other_arm in pairs
    ]
    adjusted = adjust([test.p_value for test in tests], "holm")
    known = [p for p in adjusted if p is not None]
    return Interaction(
        experiment=first.name,
        other=other.name,
        metric=metric,
        control=arms[0],
        other_control=other_arms[0],
        shared_units=shared.height,
        significance=significance,
        interacts=min(known) < significance if known else None,
        cells=tuple(cells.get(key, Cell(*key, 0, None)) for key in product(arms, other_arms)),
        contrasts=tuple(
            Contrast(*pair, test.effect, test.ci, test.p_value, p, test.reason)
            for pair, test, p in zip(pairs, tests, adjusted, strict=True)
        ),
    )


def _read_export(export: Export) -> pl.LazyFrame:
    return read_table(export.path, export.sheets, key_columns=("unit_id", "arm"))


def _read_units(
    export: Export, table: pl.LazyFrame, outcome: dict[str, Column]
) -> tuple[pl.DataFrame, list[str]]:
    """The units, and the arms with control first."""
    names = ["unit_id", "arm", *(["cluster_id"] if has_column(table, "cluster_id") else [])]
    ids = {name: Label(name, required=name == "arm") for name in names}
    try:
        units = read_columns(table, ids | outcome).drop_nulls("unit_id")
    except InvalidInput as error:
        raise InvalidInput(f"the export of {export.name}: {error}") from None
    if "cluster_id" not in units:
        units = units.with_columns(cluster_id=pl.lit(None, pl.String))
    if OVERFLOW in table.collect_schema():  # a CSV export guards cells with an apostrophe
        units = units.with_columns(pl.col(pl.String).str.strip_prefix("'"))
    if units["unit_id"].n_unique() < units.height:
        duplicate = units["unit_id"].filter(units["unit_id"].is_duplicated())[0]
        raise InvalidInput(f"{export.name} has the unit {duplicate!r:.80} twice")
    arms = sorted(units["arm"].unique(), key=lambda arm: (arm != "control", arm))
    if len(arms) < 2:
        raise InvalidInput(f"{export.name} needs units with ids in two arms or more")
    control = find_name(export.control or arms[0], arms, f"arm with units in {export.name}")
    return units, sorted(arms, key=lambda arm: arm != control)


def _summarize_cells(
    shared: pl.DataFrame, ratio: bool
) -> tuple[dict[tuple[str, str], Cell], dict[tuple[str, str], Summary]]:
    """A cluster is one observation, and a ratio's variance is the delta method's."""
    if (shared["cluster_id"] != shared["cluster_id_other"]).any():
        raise InvalidInput("the two experiments put the same units in different clusters")
    shared = shared.with_columns(cluster=pl.coalesce("cluster_id", "cluster_id_other"))
    cells, samples = {}, {}
    for (arm, other_arm), rows in shared.partition_by("arm", "arm_other", as_dict=True).items():
        totals = rows.select("cluster", "value", "events")
        unclustered = totals.filter(pl.col("cluster").is_null())
        totals = pl.concat([unclustered, totals.drop_nulls("cluster").group_by("cluster").sum()])
        values, events = totals["value"].to_numpy(), totals["events"].to_numpy()
        mean = float(values.sum() / events.sum()) if events.any() else None
        cells[arm, other_arm] = Cell(arm, other_arm, rows.height, mean)
        if not ratio and unclustered.height == rows.height:
            samples[arm, other_arm] = Summary.of(values)
        elif mean is not None:
            samples[arm, other_arm] = Summary.of(mean + (values - mean * events) / events.mean())
    return cells, samples
