"""A cell that the typed scan rejects, far into a long file."""

import polars as pl
import pytest

from bandit.analysis.files import Layout, MetricColumn, analyze_table


def test_a_late_missing_value_drops_and_repeats_no_row(tmp_path):
    index = pl.int_range(500_000)
    table = pl.select(
        user=index.cast(pl.String).str.zfill(60),  # long rows, so that the file has many chunks
        arm=(index % 2).cast(pl.String),
        spend=pl.when(index != 200_000).then(index / 4),
    )
    table.write_csv(tmp_path / "table.csv", null_value="NA")
    layout = Layout(arm="arm", metrics=[MetricColumn("spend")], missing="skip")
    actual, expected = (
        analyze_table(source, layout, "0") for source in (tmp_path / "table.csv", table)
    )
    assert actual.comparisons[0].ci == pytest.approx(expected.comparisons[0].ci)
    assert "1 in spend (first in row 200002)" in " ".join(actual.notes)
