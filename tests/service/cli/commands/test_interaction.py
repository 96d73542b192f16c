import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm

from bandit.analysis.files.interaction import Export, analyze_interaction
from bandit.errors import InvalidInput


@pytest.fixture
def exports(tmp_path):
    """Two exports, as CSV with its apostrophes and as Parquet, given A's further columns."""

    def write_export(in_a, in_b, **columns):
        ids = np.array([f"-{n}" for n in range(len(in_a))])
        base = {"cluster_id": pl.Series([None] * len(ids), dtype=pl.String)}
        first = {"unit_id": "'" + ids, "arm": np.array(["a0", "a1"])[in_a]} | base | columns
        other = {"unit_id": ids, "arm": np.array(["b0", "b1"])[in_b]} | base
        pl.DataFrame(first).write_csv(tmp_path / "a.csv")
        pl.DataFrame(other).reverse().write_parquet(tmp_path / "b.parquet")
        return Export("A", tmp_path / "a.csv"), Export("B", tmp_path / "b.parquet")

    return write_export


def build_regression(values, in_a, in_b, weights=1.0, **covariance):
    design = np.column_stack([np.ones(len(values)), in_a, in_b, in_a * in_b])
    fit = sm.WLS(values, design, weights).fit(**covariance)
    return pytest.approx([fit.params[3], *fit.conf_int()[3]], abs=0.02 * fit.bse[3] * 2)


def get_figures(result):
    (contrast,) = result.contrasts
    return [contrast.interaction, *contrast.ci]


def test_a_mean_agrees_with_a_robust_regression(exports):
    rng = np.random.default_rng(1)
    in_a, in_b = rng.integers(2, size=(2, 4000))
    spend = rng.normal(in_a + in_b, 1 + in_a)
    result = analyze_interaction(*exports(in_a, in_b, spend=spend))
    assert get_figures(result) == build_regression(spend, in_a, in_b, cov_type="HC2")
    assert (result.shared_units, result.interacts) == (4000, False)


def test_a_ratio_agrees_with_a_weighted_regression(exports):
    rng = np.random.default_rng(2)
    in_a, in_b = rng.integers(2, size=(2, 4000))
    views = rng.integers(1, 50, 4000)
    clicks = rng.binomial(views, rng.beta(2 + in_a * in_b, 8))
    result = analyze_interaction(*exports(in_a, in_b, click=clicks, **{"click:events": views}))
    assert get_figures(result) == build_regression(
        clicks / views, in_a, in_b, views, cov_type="HC2"
    )
    assert result.interacts


def test_a_cluster_counts_once(exports):
    rng = np.random.default_rng(3)
    cluster = np.arange(8000) // 10
    in_a, in_b = rng.integers(2, size=(2, 800))[:, cluster]
    spend = rng.normal(size=800)[cluster] + rng.normal(size=8000)
    result = analyze_interaction(*exports(in_a, in_b, spend=spend, cluster_id=cluster))
    expected = build_regression(spend, in_a, in_b, cov_type="cluster", cov_kwds={"groups": cluster})
    assert get_figures(result) == expected


def test_an_empty_cell_gives_a_reason(exports):
    result = analyze_interaction(*exports([0, 1, 0, 1], [0, 1, 0, 1], spend=[1, 2, 3, 4]))
    assert (result.interacts, result.contrasts[0].reason) == (None, "An arm has no data.")
    assert [cell.units for cell in result.cells] == [2, 0, 0, 2]


def test_a_unit_that_appears_twice_is_refused(exports):
    with pytest.raises(InvalidInput, match="the unit 'u' twice"):
        analyze_interaction(*exports([0, 1], [0, 1], spend=[1, 2], unit_id=["u", "u"]))


def test_two_live_experiments_that_help_only_together(pullarm, server, name, tmp_path):
    names, arms = [f"{name}.{each}" for each in "abc"], []
    for each, first in zip(names, (0, 0, 5000), strict=True):
        server.create(each, ["old", "new"], plan={"mde": 0.01, "baseline": 0.2})
        units = [{"unit_id": n} for n in range(first, first + 2000)]
        arms.append([decision["arm"] for decision in server.post_batch(f"{each}/choose", units)])
    rewarded = [n for n in range(2000) if n % 5 < (3 if arms[0][n] == arms[1][n] == "new" else 1)]
    server.post_batch(f"{names[0]}/reward", [{"unit_id": n} for n in rewarded])

    result = pullarm.run_json("interaction", *names[:2])
    assert (result["interacts"], result["control"], result["other_control"]) == (True, "old", "old")
    assert result["contrasts"][0]["interaction"] == pytest.approx(0.4, abs=0.2)
    assert "They interact" in pullarm("interaction", *names[:2])
    pullarm("export", names[0], "-o", file := tmp_path / "a.csv")
    from_file = pullarm.run_json("interaction", file, names[1], "--control-a", "old")
    assert from_file["cells"] == result["cells"]
    assert "share no unit" in pullarm.expect_error("interaction", names[0], names[2])
    assert "known: conversion" in pullarm.expect_error(
        "interaction", *names[:2], "--metric", "spend"
    )
