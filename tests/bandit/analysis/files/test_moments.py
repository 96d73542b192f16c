import numpy as np
import pytest

from bandit.analysis.files.moments import CellBuilder
from bandit.stats.totals import UNCLUSTERED


def reduce_units(vector, arm, period=None, cluster=None, segments=(), batch=10**9):
    names = [f"s{index}" for index in range(len(segments))]
    builder = CellBuilder(names)
    for start in range(0, len(arm), batch):
        rows = slice(start, start + batch)
        builder.add_units(
            {"m": {column: values[rows] for column, values in vector.items()}},
            arm=arm[rows],
            period=None if period is None else period[rows],
            cluster=None if cluster is None else cluster[rows],
            segments=[segment[rows] for segment in segments],
        )
    values = [["x", "y", "z"]] * len(names)
    return builder.build_aggregates(["b", "a"], values, ["a", "b"], values, {})


@pytest.mark.parametrize("batch", [7, 100, 10**9])
def test_every_cell_has_the_moments_of_its_own_units_whatever_the_batches(batch):
    random = np.random.default_rng(1)
    arm, period, first, second = (random.integers(0, top, 600) for top in (2, 4, 3, 3))
    cluster = random.choice([UNCLUSTERED, 5, 2**62], 600)
    vector = {"value": random.lognormal(size=600), "covariate": random.normal(size=600)}
    actual = reduce_units(vector, arm, period, cluster, [first, second], batch)

    cells, moments = actual.cells, actual.metrics["m"]
    overall = [np.ones(600, bool)]
    in_part = overall + [segment == code for segment in (first, second) for code in range(3)]
    cluster_by_index = {-1: UNCLUSTERED, 1: 5, 2: 2**62}
    assert cells.units.sum() == 3 * 600
    for cell in range(len(cells.arm)):
        units = np.column_stack(list(vector.values()))[
            in_part[cells.part[cell]]
            & (arm == 1 - cells.arm[cell])
            & (period == cells.period[cell])
            & (cluster == cluster_by_index[cells.cluster[cell]])
        ]
        centred = units - units.mean(axis=0)
        assert cells.units[cell] == len(units)
        np.testing.assert_allclose(moments.mean[cell], units.mean(axis=0), atol=1e-12)
        np.testing.assert_allclose(moments.scatter[cell], centred.T @ centred, atol=1e-10)


def test_cells_survive_the_merges_that_bound_memory():
    random = np.random.default_rng(2)
    cluster = random.integers(0, 90_000, 300_000)
    value = random.normal(size=len(cluster))
    actual = reduce_units({"value": value}, cluster % 2, cluster=cluster * 2**40, batch=20_000)
    order = np.argsort(actual.cells.cluster)
    totals = (actual.metrics["m"].mean[:, 0] * actual.cells.units)[order]
    np.testing.assert_allclose(totals, np.bincount(cluster, value)[np.unique(cluster)], atol=1e-12)


def test_constant_arms_have_no_scatter_at_all():
    arm = np.arange(1000) % 2
    actual = reduce_units({"value": np.where(arm, 0.1, 0.7)}, arm, batch=33).metrics["m"]
    assert sorted(actual.mean[:, 0]) == [0.1, 0.7]
    assert not actual.scatter.any()


def test_large_values_that_lie_close_together_keep_their_variance():
    small = np.random.default_rng(3).integers(0, 5, 5000).astype(float)
    actual = reduce_units({"value": 1e12 + small}, np.zeros(5000, int), batch=999).metrics["m"]
    assert actual.scatter[0, 0, 0] == pytest.approx(5000 * small.var(), rel=1e-5)


@pytest.mark.parametrize("periods", [[0], [0, 1], [0, 1, 7]])
def test_few_large_cells_have_the_moments_of_their_units(periods):
    random = np.random.default_rng(4)
    arm, period = random.integers(0, 2, 20_000), random.choice(periods, 20_000)
    vector = {"value": random.lognormal(size=20_000), "flag": random.random(20_000) < 0.3}
    actual = reduce_units(vector, arm, period)

    cells, moments = actual.cells, actual.metrics["m"]
    assert len(cells.arm) == 2 * len(periods)
    for cell in range(len(cells.arm)):
        is_member = (arm == 1 - cells.arm[cell]) & (period == cells.period[cell])
        units = np.column_stack(list(vector.values()))[is_member]
        assert cells.units[cell] == len(units)
        np.testing.assert_allclose(moments.mean[cell], units.mean(axis=0))
        np.testing.assert_allclose(moments.scatter[cell], len(units) * np.cov(units.T, ddof=0))
