"""How rows become units: repeated ids, exposures, text outcomes, caps and percentiles."""

from dataclasses import replace
from datetime import datetime

import numpy as np
import polars as pl
import pytest

from bandit.analysis.files import Layout, MetricColumn, analyze_table, repeated_ids
from bandit.errors import InvalidInput

SPEND = Layout(arm="arm", metrics=[MetricColumn("spend")])


@pytest.fixture(scope="module")
def units():
    rng, index = np.random.default_rng(0), np.arange(2000)
    spend = rng.gamma(2, 10, len(index)) * (rng.random(len(index)) < 0.5)
    return pl.DataFrame(
        {"User ID": index + 100, "arm": np.where(index % 2, "new", "old"), "spend": spend}
    )


def get_comparison(frame, layout=SPEND):
    return analyze_table(frame, layout, "old").comparisons[0]


def test_a_repeated_id_needs_a_unit_column_or_independent_rows(units):
    repeated = pl.concat([units, units[5]])
    with pytest.raises(
        InvalidInput, match="'105' in row 6 and in row 2001; give --unit-column User"
    ):
        get_comparison(repeated)
    assert get_comparison(repeated, replace(SPEND, independent_rows=True)).n == 1001
    assert get_comparison(repeated, replace(SPEND, unit="user id")).n == 1000


@pytest.mark.parametrize(
    "ids", [["tenant"] * 2000, [None, "NULL", *map(str, range(998))] + [None, "NULL"] * 500]
)
def test_a_constant_or_missing_id_is_no_repeat(units, ids):
    assert get_comparison(units.with_columns(pl.Series("User ID", ids))).n == 1000


def test_distant_repeats_are_found_in_bounded_memory(monkeypatch, units):
    monkeypatch.setattr(repeated_ids, "_MAX_TRACKED_ROWS", 500)
    detector = repeated_ids.RepeatedIdDetector("id")
    rows = pl.concat([units, units]).select(id="User ID").with_row_index("#row")
    for batch in rows.iter_slices(200):
        detector.add_batch(batch)
    with pytest.raises(InvalidInput, match="--independent-rows"):
        detector.reject_repeats()


def test_events_take_the_arm_of_their_units_exposure_and_count_from_it(units):
    exposures = units.with_columns(spend=None, at=datetime(2026, 3, 2))
    orders = units.with_columns(arm=None, at=datetime(2026, 3, 3))
    earlier = orders.head(7).with_columns(spend=50.0, at=datetime(2026, 3, 1))
    unexposed = orders.head(3).with_columns(-pl.col("User ID"))
    events = pl.concat([orders, earlier, unexposed, exposures], how="vertical_relaxed")
    report = analyze_table(events, replace(SPEND, unit="User ID", time="at"), "old")
    assert report.comparisons[0].ci == pytest.approx(get_comparison(units).ci)
    assert "no arm in any row are left out: 3 of 2,003" in report.notes[1]
    assert "earlier than their unit's first arm are left out: 7" in report.notes[2]


def test_a_text_value_is_a_binary_metric(units):
    action = np.where(units["spend"] > 0, " Order", np.where(units["User ID"] % 3, "view", ""))
    frame = units.with_columns(action=action, bought=pl.col("spend") > 0)
    actual, expected = (
        get_comparison(frame, replace(SPEND, metrics=[MetricColumn(name)]))
        for name in ("action=order", "bought")
    )
    assert (actual.kind, actual.ci) == ("binary", expected.ci)
    with pytest.raises(InvalidInput, match=r"no row of column 'action' has 'buy' .*view"):
        get_comparison(frame, replace(SPEND, metrics=[MetricColumn("action=buy")]))


def test_a_cap_applies_to_each_units_total(units):
    cap = np.percentile(units["spend"].filter(units["spend"] > 0), 90)
    expected = get_comparison(units.with_columns(pl.col("spend").clip(upper_bound=cap)))
    events = pl.concat([units.with_columns(pl.col("spend") / 2)] * 2)
    for metric in (MetricColumn("spend", cap=cap), MetricColumn("spend", cap_percentile=90)):
        layout = Layout(arm="arm", metrics=[metric], unit="User ID")
        assert get_comparison(events, layout).ci == pytest.approx(expected.ci)


@pytest.mark.parametrize(("unit", "label"), [(None, "row 9"), ("User ID", "108 (row 9)")])
def test_a_dominant_unit_is_named(units, unit, label):
    frame = units.with_columns(units["spend"].clone().scatter(8, 1e5))
    (alarm,) = analyze_table(frame, replace(SPEND, unit=unit), "old").alarms
    assert (alarm.code, alarm.metric) == ("dominant_unit", "spend")
    assert label in alarm.message


@pytest.mark.parametrize(
    "grouping", [{"independent_rows": True}, {"unit": "User ID"}, {"cluster": "User ID"}]
)
def test_a_percentile_guardrail_sees_a_tail_that_the_mean_hides(units, grouping):
    rng, events = np.random.default_rng(1), pl.concat([units] * 10)
    is_new, is_slow = (events["arm"] == "new").to_numpy(), rng.random(events.height) < 0.03
    latency = rng.normal(50, 10, events.height) + is_new * (200 * is_slow - 6)
    events = events.with_columns(ms=latency, at=datetime(2026, 3, 1))
    guardrail = MetricColumn("ms", goal="lower", margin=10, percentile=99)
    layout = Layout(arm="arm", metrics=[*SPEND.metrics, guardrail], time="at", **grouping)
    (actual,) = analyze_table(events, layout, "old").guardrails
    assert (actual.percentile, actual.status) == (99, "beyond")
