"""Merge the spellings of one arm in a table of logged decisions."""

import polars as pl

from bandit.tables import normalize_label

# An arm's inverse propensities add up to about the row count, so two arms' add up to twice that.
_MAX_WEIGHT_PER_ROW = 1.5
_MAX_NOTES = 3


def merge_arm_spellings(rows: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Return `rows` with one spelling for each arm, and notes on the names that look alike.

    Names that differ in letter case or spacing are one arm, unless their propensities show that
    each was drawn as an arm of its own, as case-sensitive ids are.
    """
    arms = rows.group_by("arm").agg(pl.len(), weight=(1 / pl.col("propensity")).sum())
    arms = arms.sort("len", "arm", descending=[True, False])
    arms = arms.with_columns(key=pl.Series(map(normalize_label, arms["arm"])))
    is_one_arm = pl.col("weight").sum().over("key") < _MAX_WEIGHT_PER_ROW * rows.height
    arms = arms.select(
        "arm", "key", name=pl.when(is_one_arm).then(pl.first("arm").over("key")).otherwise("arm")
    )
    notes = [
        f"The arm {spelling!r} is read as {name!r}."
        for spelling, name in arms.drop("key")
        .filter(pl.col("arm") != pl.col("name"))
        .head(_MAX_NOTES)
        .rows()
    ]
    key = pl.col("key").str.replace_all(" ", "")
    groups = arms.group_by(key, maintain_order=True).agg(pl.col("name").unique().sort())["name"]
    notes += [
        f"The arms {group[0]!r} and {group[1]!r} look alike, and count as different arms."
        for group in groups.filter(groups.list.len() > 1).head(_MAX_NOTES)
    ]
    return rows.with_columns(pl.col("arm").replace(arms["arm"], arms["name"])), notes
