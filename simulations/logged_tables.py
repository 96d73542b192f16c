"""Reads tables for replay: logged decisions, and a mapping from segments to arms."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from bandit import limits
from bandit.errors import InvalidInput
from bandit.log import SCHEMA
from bandit.policy.arrays import Ints
from bandit.tables import (
    ROW,
    Column,
    Label,
    Number,
    Text,
    has_column,
    read_columns,
    read_table,
    resolve_outcome,
)
from bandit.tables.columns import find_column, get_column_names
from bandit.validation import format_choices
from simulations.arm_spellings import merge_arm_spellings
from simulations.decisions import MISSING_LABEL, POSITION, Attribute, Decisions
from simulations.fixed_policies import Rule

MAX_ARMS = 25 * limits.ARMS
MAX_RULES = 10_000
MIN_PROPENSITY = 1e-12

_DEFAULT_NAMES = {
    "arm": ("arm", "action", "item_id", "variant"),
    "reward": ("reward", "click", "conversion", "converted"),
    "propensity": ("propensity", "propensity_score", "pscore", "probability"),
    "unit": ("unit_id", "user_id"),
    POSITION: ("position",),
}
_LOG_COLUMNS = {*SCHEMA} - {"position", "status"}  # in every version of the server's log


def read_decisions(
    path: str | Path,
    *,
    arm: str | None = None,
    reward: str | None = None,
    propensity: str | None = None,
    target: str | None = None,
    unit: str | None = None,
    position: str | None = None,
    segments: Sequence[str] = (),
    sheets: Sequence[str] = (),
) -> Decisions:
    """Read the table at `path`, which has one row for each decision or slate item.

    The keywords name its columns and `sheets`. A column with a default name needs no keyword.
    """
    table = read_table(path, sheets, [name for name in (arm, propensity) if name])
    if not reward and set(get_column_names(table)) >= _LOG_COLUMNS:
        raise InvalidInput(
            f"{path} is one file of a server's log: give the directory that holds it"
        )
    columns: dict[str, Column] = {
        "arm": Label(arm or _find_default_column(table, "arm")),
        "reward": resolve_outcome(table, reward or _find_default_column(table, "reward")),
        "propensity": Number(propensity or _find_default_column(table, "propensity")),
    }
    if target:
        columns["target"] = Number(target)
    if unit := unit or next(iter(_list_default_columns(table, "unit")), None):
        columns["unit"] = Text(unit, required=False)
    if position := position or next(iter(_list_default_columns(table, POSITION)), None):
        columns[POSITION] = Label(position, required=False)
    keys = {name: f"segment {name}" for name in segments if name != POSITION}
    columns |= {key: Label(name, required=False) for name, key in keys.items()}
    rows = read_columns(table, columns)
    _require_probabilities(rows, columns, "propensity", MIN_PROPENSITY, "above 0")
    if target:
        _require_probabilities(rows, columns, "target", 0, "0 or more")
    rows, notes = merge_arm_spellings(rows)
    return build_decisions(
        rows, {name: build_attribute(rows[key]) for name, key in keys.items()}, notes
    )


def read_mapping(path: str | Path) -> list[Rule]:
    """Read a rule from each row of the table at `path`.

    It has an `arm` column, and a column for each segment. An empty cell matches any value.
    """
    table = read_table(path, (), ["arm"])
    arm = find_column(table, "arm")
    names = {f"segment {name}": name for name in get_column_names(table) if name != arm}
    columns: dict[str, Column] = {key: Label(name, required=False) for key, name in names.items()}
    rows = read_columns(table, columns | {"arm": Label(arm)})
    if not 1 <= rows.height <= MAX_RULES:
        raise InvalidInput(f"the mapping must have 1 to {MAX_RULES:,} rows, not {rows.height:,}")
    return [
        Rule({name: row[key] for key, name in names.items() if row[key]}, row["arm"])
        for row in rows.iter_rows(named=True)
    ]


def build_decisions(
    rows: pl.DataFrame, attributes: Mapping[str, Attribute], notes: Sequence[str]
) -> Decisions:
    """Convert `rows`, which have `arm`, `propensity` and `reward`, and add `attributes`, `notes`.

    The columns `target`, `eligible`, `unit` and `position` are optional, and may hold nulls.
    """
    rows = rows.drop(column.name for column in rows if 0 < column.null_count() == rows.height)
    arms = build_attribute(rows["arm"])
    if len(arms.labels) > MAX_ARMS:
        raise InvalidInput(f"the log must have at most {MAX_ARMS:,} arms, not {len(arms.labels):,}")
    eligible = None
    if "eligible" in rows.columns:
        pairs = rows.select("eligible").with_row_index().explode("eligible")
        arm_index = pl.col("eligible").cast(pl.Enum(arms.labels), strict=False).to_physical()
        pairs = pairs.with_columns(arm_index).drop_nulls().unique(maintain_order=True)
        decision, arm = (column.cast(pl.Int64).to_numpy() for column in pairs)
        eligible = (decision, arm)
    if POSITION in rows.columns:
        # Numbered positions sort as numbers, and named ones as text.
        numbers = rows[POSITION].cast(pl.Int64, strict=False)
        is_numbered = numbers.null_count() == rows[POSITION].null_count()
        positions = build_attribute(numbers if is_numbered else rows[POSITION])
        attributes = {**attributes, POSITION: positions}
    return Decisions(
        arms=arms.labels,
        arm=arms.indices,
        propensity=rows["propensity"].to_numpy(),
        reward=rows["reward"].to_numpy(),
        target=rows["target"].to_numpy() if "target" in rows.columns else None,
        eligible=eligible,
        notes=notes,
        unit=_number_units(rows["unit"]) if "unit" in rows.columns else None,
        attributes=attributes,
    )


def build_attribute(values: pl.Series) -> Attribute:
    """Return an attribute whose labels are the distinct `values`, in order, as text."""
    labels = values.unique().sort(nulls_last=True).cast(pl.String).fill_null(MISSING_LABEL)
    labels = labels.unique(maintain_order=True)
    indices = values.cast(pl.String).fill_null(MISSING_LABEL).cast(pl.Enum(labels)).to_physical()
    return Attribute(labels.to_list(), indices.cast(pl.Int64).to_numpy())


def _number_units(units: pl.Series) -> Ints | None:
    """Number `units` from 0, each null as a unit of its own. Return None if no unit repeats."""
    numbers = units.rank("dense").cast(pl.Int64) - 1
    numbers = numbers.fill_null(units.drop_nulls().n_unique() - 1 + units.is_null().cum_sum())
    return None if numbers.n_unique() == len(numbers) else numbers.to_numpy()


def _require_probabilities(
    rows: pl.DataFrame, columns: Mapping[str, Column], key: str, minimum: float, bound: str
) -> None:
    invalid = rows.filter(~pl.col(key).is_between(minimum, 1))
    for row, value in invalid.select(ROW, key).head(1).rows():
        raise InvalidInput(
            f"row {row} of column {columns[key].name!r} has {value:g}, "
            f"where a {key} that is {bound} and at most 1 is needed"
        )


def _list_default_columns(table: pl.LazyFrame, role: str) -> list[str]:
    return [name for name in _DEFAULT_NAMES[role] if has_column(table, name)]


def _find_default_column(table: pl.LazyFrame, role: str) -> str:
    names = _list_default_columns(table, role)
    if len(names) == 1 or role in names:
        return names[0]
    choices = format_choices(names or get_column_names(table))
    raise InvalidInput(f"name the {role} column ({choices})")
