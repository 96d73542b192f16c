from dataclasses import asdict, replace
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from scipy import stats

from bandit.analysis.files import Layout, MetricColumn, analyze_table
from bandit.errors import InvalidInput

START = datetime(2026, 3, 1)
SPEND = Layout(arm="arm", metrics=[MetricColumn("spend")])


@pytest.fixture(scope="module")
def units():
    random, n = np.random.default_rng(4), 4000
    shop = random.integers(0, 200, n)
    before = random.normal(50, 8, n)
    return pl.DataFrame(
        {
            "user": [f"u{index}" for index in range(n)],
            "shop": shop,
            "arm": np.where(shop % 2, "new", "old"),
            "before": before,
            "spend": before + random.normal(shop % 2, 6) + shop % 3,
            "bought": random.random(n) < 0.2,
            "device": random.choice(["phone", "desk"], n),
            "at": [START + timedelta(hours=int(hour)) for hour in random.integers(0, 96, n)],
        }
    )


def split_by_arm(frame, column):
    return [frame.filter(arm=arm)[column].to_numpy() for arm in ("new", "old")]


def build_regression(frame, *covariates):
    design = frame.select(pl.col("arm") == "new", *covariates).cast(pl.Float64).to_numpy()
    return sm.OLS(frame["spend"].to_numpy(), sm.add_constant(design))


def get_primary_comparison(frame, layout=SPEND, **options):
    return analyze_table(frame, layout, "old", **options).comparisons[0]


@pytest.mark.parametrize(
    ("test", "reference"),
    [
        ("welch", lambda a, b: stats.ttest_ind(a, b, equal_var=False)),
        ("student", stats.ttest_ind),
        ("mann-whitney", stats.mannwhitneyu),
        ("ks", stats.ks_2samp),
    ],
)
def test_a_named_test_gives_scipys_p_value(units, test, reference):
    expected = reference(*split_by_arm(units, "spend")).pvalue
    assert get_primary_comparison(units, test=test).p_value == pytest.approx(expected, rel=1e-6)


def test_cuped_matches_a_regression_on_the_covariate(units):
    layout = replace(SPEND, metrics=[MetricColumn("spend", covariate="before")])
    actual = get_primary_comparison(units.with_columns(pl.col("before") + 1e9), layout)
    fit = build_regression(units, "before").fit()
    assert actual.effect == pytest.approx(fit.params[1], rel=0.01)
    assert actual.ci == pytest.approx(tuple(fit.conf_int()[1]), rel=0.01)


def test_clusters_match_a_cluster_robust_regression(units):
    model = build_regression(units)
    fit = model.fit(cov_type="cluster", cov_kwds={"groups": units["shop"].to_numpy()}, use_t=True)
    actual = get_primary_comparison(units, replace(SPEND, cluster="shop"))
    assert actual.ci == pytest.approx(tuple(fit.conf_int()[1]), abs=0.01)


def test_periods_are_days_and_segments_are_their_rows(units):
    report = analyze_table(units, replace(SPEND, time="at", segments=["device"]), "old")
    subsets = [units.filter(pl.col("at").dt.day() == day) for day in range(1, 5)]
    subsets += [units.filter(device=device) for device in ("desk", "phone")]
    effects = [e.effect for e in (*report.novelty[0].by_period, *report.segments[0].effects)]
    expected = [np.subtract(*map(np.mean, split_by_arm(rows, "spend"))) for rows in subsets]
    assert effects == pytest.approx(expected)


def test_counts_give_the_report_of_their_units(units):
    layout = Layout(arm="arm", metrics=[MetricColumn("bought")], segments=["device"])
    counts = units.group_by("arm", "device").agg(pl.col("bought").sum(), n=pl.len())
    actual, expected = (
        get_primary_comparison(counts, replace(layout, trials="n")),
        get_primary_comparison(units, layout),
    )
    assert (actual.kind, actual.n, actual.test) == ("binary", expected.n, expected.test)
    assert [*actual.ci, actual.p_value] == pytest.approx([*expected.ci, expected.p_value])


def test_events_give_the_report_of_their_units(units):
    metrics = [MetricColumn("spend", covariate="before"), MetricColumn("bought")]
    layout = Layout(arm="arm", metrics=metrics, segments=["device"], cluster="shop")
    halves = units.with_columns(pl.col("spend") / 2)
    visits = units.with_columns(spend=None, bought=None, before=None, device=None)
    events = pl.concat([visits, halves, halves], how="vertical_relaxed")
    actual = analyze_table(events, replace(layout, unit="user"), "old")
    expected = analyze_table(units, layout, "old")
    assert actual.units == expected.units
    assert "no value of spend, which add nothing to it: 4,000" in actual.notes[0]
    for comparison, expected_comparison in zip(
        actual.comparisons, expected.comparisons, strict=True
    ):
        assert comparison.kind == expected_comparison.kind
        assert comparison.ci == pytest.approx(expected_comparison.ci)


def test_a_mean_of_events_is_judged_per_unit(units):
    layout = Layout(arm="arm", metrics=[MetricColumn("spend", kind="mean")])
    by_unit = get_primary_comparison(units, replace(layout, unit="shop"))
    by_cluster = get_primary_comparison(units, replace(layout, cluster="shop"))
    assert by_unit.n == 100
    assert by_unit.mean == pytest.approx(split_by_arm(units, "spend")[0].mean())
    assert by_unit.ci == pytest.approx(by_cluster.ci)


def test_events_with_times_show_an_effect_that_fades_within_each_unit(units):
    noise = np.random.default_rng(5)
    lift = (pl.col("arm") == "new") * 5.0
    events = pl.concat(
        units.with_columns(
            spend=10 + lift * (day == 0) + noise.normal(size=units.height),
            at=pl.col("at") + timedelta(days=day),
        )
        for day in (3, 0, 5, 8)
    )
    report = analyze_table(events, replace(SPEND, unit="user", time="at"), "old", mde=1)
    assert [e.effect for e in report.novelty[0].by_age] == pytest.approx([5, 0, 0, 0], abs=0.15)
    assert report.periods == 4
    assert report.verdict == "inconclusive"


def test_a_unit_in_two_arms_is_left_out_and_counted(units):
    crossed = units.head(3).with_columns(pl.col("arm").replace({"old": "new", "new": "old"}))
    report = analyze_table(pl.concat([units, crossed]), replace(SPEND, unit="user"), "old")
    assert sum(report.units.values()) == 3997
    assert "more than one arm are left out: 3 of 4,000" in report.notes[0]


def test_a_unit_that_changes_segment_keeps_its_earliest(units):
    later = units.with_columns(device=pl.lit("tv"), at=pl.col("at") + timedelta(days=1))
    layout = replace(SPEND, unit="user", time="at", segments=["device"])
    report = analyze_table(pl.concat([later, units]), layout, "old")
    assert [effect.value for effect in report.segments[0].effects] == ["desk", "phone"]
    assert "more than one value of device keep their first: 4,000 of 4,000" in report.notes[0]


def test_empty_metric_cells_are_never_guessed_at(units):
    incomplete = units.with_columns(units["spend"].clone().scatter([9, 20], None))
    with pytest.raises(InvalidInput, match=r"row 10 of column 'spend' has no value; .*--missing"):
        get_primary_comparison(incomplete)
    for missing, equivalent in (
        ("skip", incomplete.drop_nulls()),
        ("zero", incomplete.fill_null(0)),
    ):
        report = analyze_table(incomplete, replace(SPEND, missing=missing), "old")
        assert report.comparisons[0].ci == pytest.approx(get_primary_comparison(equivalent).ci)
        assert "2 in spend (first in row 10)" in report.notes[0]


def test_events_with_no_unit_are_left_out_and_counted(units):
    incomplete = units.with_columns(units["user"].clone().scatter([9, 20], [None, " "]))
    report = analyze_table(incomplete, replace(SPEND, unit="user", missing="skip"), "old")
    equivalent = units.filter(~pl.int_range(pl.len()).is_in([9, 20]))
    assert report.comparisons[0].ci == pytest.approx(get_primary_comparison(equivalent).ci)
    assert "2 in user (first in row 10)" in report.notes[0]


def test_units_with_a_blank_cluster_stand_alone(units):
    shop, layout = pl.col("shop"), replace(SPEND, cluster="shop")
    blank, own = (
        units.with_columns(shop=pl.when(shop < 50).then(other).otherwise(shop.cast(pl.String)))
        for other in (pl.lit(" "), pl.col("user"))
    )
    assert get_primary_comparison(blank, layout).ci == pytest.approx(
        get_primary_comparison(own, layout).ci
    )


def test_labels_that_differ_in_case_or_spaces_are_one(units):
    typed = units.with_columns(
        units["arm"].clone().scatter(0, f" {units[0, 'arm'].upper()}.\u200b")
    )
    assert asdict(analyze_table(typed, SPEND, "OLD")) == asdict(analyze_table(units, SPEND, "old"))


def test_planned_weights_decide_the_sample_ratio_check():
    counts = pl.DataFrame({"arm": ["old", "new"], "n": [9500, 500], "won": [950, 50]})
    layout = Layout(arm="arm", metrics=[MetricColumn("won")], trials="n")
    assert analyze_table(counts, layout, "old").verdict == "invalid"
    assert not analyze_table(counts, layout, "old", weights={"old": 95, "NEW": 5}).srm.alarm


@pytest.mark.parametrize(
    ("columns", "layout", "message"),
    [
        ({"arm": ["a", "b", "b"]}, {}, r"no arm is named 'old' \(known: a, b\)"),
        ({"arm": ["old"] * 3}, {}, "nothing to compare"),
        ({"arm": ["old", " ", "new"]}, {}, "row 2 of column 'arm' has no value"),
        ({"arm": ["old", "new", "Total"]}, {}, "row 3 looks like a row of totals"),
        ({"arm": ["old", "new", ""], "u": ["a", "b", "Total"]}, {}, "row 3 looks like a row of"),
        ({"n": [5, 1, 5]}, {"trials": "n"}, "row 2 .* 2 successes in 1 trials"),
        ({"u": [1, 1, 1]}, {"unit": "u"}, "every unit .* more than one arm"),
        ({"u": ["1", None, "2"]}, {"unit": "u"}, "row 2 of column 'u' has no value"),
        ({"u": ["1", "2", " "]}, {"unit": "u"}, "row 3 of column 'u' has no value"),
        ({"c": [1, 1, 2]}, {"cluster": "c"}, "1 of 2 clusters are found in more than one arm"),
        ({"t": ["1970-01-01", "2026-01-01", "2026-01-02"]}, {"time": "t"}, "from 1970-01-01"),
        ({"spend": [None] * 3}, {"missing": "skip"}, "no row holds a unit"),
        ({}, {"segments": ["ARM"]}, "'arm' is named twice"),
    ],
)
def test_a_table_that_cannot_be_judged_is_refused_with_its_cause(columns, layout, message):
    frame = pl.DataFrame({"arm": ["old", "new", "new"], "spend": [1, 2, 3]} | columns)
    with pytest.raises(InvalidInput, match=message):
        get_primary_comparison(frame, replace(SPEND, **layout))


def test_a_column_of_ids_is_refused_as_the_arm(units):
    with pytest.raises(InvalidInput, match="'user' has more than 50 different values"):
        get_primary_comparison(units, replace(SPEND, arm="user"))
