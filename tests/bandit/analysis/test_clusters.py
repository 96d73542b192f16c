import numpy as np
import pytest

from bandit.analysis import build_report, pool_clusters, resize_for_clusters
from bandit.stats import Design


def test_pooled_cells_give_the_report_of_a_cell_for_each_cluster(trial):
    test = trial(6_000, periods=6)
    groups = np.where(
        test.draw_binary(0.8), test.rng.integers(0, 500, test.n), 500 + np.arange(test.n)
    )
    test.cluster, test.arm = np.where(groups < 500, groups, -1), groups % 2
    test.add_segment("device", "mobile", "desktop")
    before = test.rng.normal(size=6_500)[groups]
    test.add_metric("spend", "sum", before + test.rng.normal(9, 1, test.n), covariate=before)
    test.add_events("latency", np.arange(test.n), test.rng.normal(50 + before), margin=1)
    aggregates = test.build_aggregates()
    pooled = pool_clusters(aggregates)
    assert len(pooled.cells.units) == 2 * 2 * 6 * 3
    for matured in (3, None):
        inputs = test.build_rules(mde=0.1), test.build_progress(matured)
        expected, actual = (build_report(each, *inputs) for each in (aggregates, pooled))
        assert (actual.verdict, actual.srm) == (expected.verdict, expected.srm)
        assert actual.guardrails[0].bound == pytest.approx(expected.guardrails[0].bound)
        for exact, counterpart in zip(
            (*expected.comparisons, *expected.segments[0].effects),
            (*actual.comparisons, *actual.segments[0].effects),
            strict=True,
        ):
            assert counterpart.ci == pytest.approx(exact.ci)
        exact, approximate = (np.ptp(each.novelty[0].second_half.ci) for each in (expected, actual))
        assert approximate == pytest.approx(exact, rel=0.2)


def build_clustered_trial(trial, correlation):
    test = trial(16_000, periods=28)
    test.cluster = np.arange(test.n) // 20
    test.arm = test.cluster % 2
    shared = test.rng.normal(0, correlation**0.5, 800)[test.cluster]
    return test.add_metric("spend", "sum", test.rng.normal(shared, (1 - correlation) ** 0.5))


def resize_trial(test, planned):
    rules = test.build_rules(mde=0.045, required_units=dict.fromkeys(test.weights, planned))
    return resize_for_clusters(test.build_aggregates(), rules, test.build_progress(21), 0.8)


def test_resizing_restores_the_power_that_clusters_cost(trial):
    planned = round(Design(variance=1).sample_size(0.045))
    required = resize_trial(build_clustered_trial(trial, 0.05), planned)
    power = Design(variance=1 + 19 * 0.05).power(0.045, required["control"])
    assert power == pytest.approx(0.8, abs=0.04)


def test_resizing_waits_for_the_planned_size_and_never_shrinks(trial):
    test = build_clustered_trial(trial, 0)
    assert resize_trial(test, 8_001) is None
    assert min(resize_trial(test, 8_000).values()) >= 8_000
    test.cluster = None
    assert resize_trial(test, 8_000) is None
