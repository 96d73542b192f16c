import numpy as np
import polars as pl
import pytest
from scipy import stats

from bandit.analysis.files import analyze_export
from bandit.errors import InvalidInput
from bandit.stats.quantiles import get_buckets

STATE = {
    "name": "ranker",
    "phase": "confirm",
    "arms": [{"name": "'old", "p_best": 0.1}, {"name": "=new", "p_best": 0.9}],
    "control": "'old",
    "metrics": [
        {"name": "revenue", "kind": "sum", "role": "primary"},
        {"name": "Revenue", "kind": "sum", "covariate": "past"},
        {"name": "ms", "kind": "mean", "role": "guardrail", "goal": "lower", "margin": 5},
    ],
    "segments": {"age": ["-18", "18+"]},
    "plan": {
        "mde": 1,
        "practical_effect": 1,
        "weights": {"=new": 0.5, "'old": 0.5},
        "min_duration_seconds": 20,
        "required_units": {"=new": 900, "'old": 900},
        "salt": "abc",
    },
    "progress": {
        "elapsed_seconds": 40,
        "period_ends": [10, 20],
        "matured_periods": 2,
        "enrolment_closed": True,
        "maturity_seconds": 5,
        "matures_in_seconds": 0,
    },
}


@pytest.fixture(scope="module")
def export():
    random, n = np.random.default_rng(6), 2000
    new = np.arange(n) % 2
    quarters = random.normal(5 + new, 1, (4, n))
    requests = random.integers(0, 4, n)
    return pl.DataFrame(
        {
            "unit_id": [f"u{index}" for index in range(n)],
            "arm": np.where(new, "=new", "'old"),
            "period": np.arange(n) // 1000,
            "cluster_id": pl.Series([None] * n, dtype=pl.String),
            "segment:age": [("-18", "18+", None)[index % 3] for index in range(n)],
            "segment:seen_in_explore": random.choice(["true", "false"], n),
            "revenue": quarters.sum(axis=0),
            **{f"revenue:{step}": quarters[step:].sum(axis=0) for step in (1, 2, 3)},
            "Revenue": quarters[0],
            "Revenue:covariate": pl.Series(quarters[1]).scatter([0, 1, 2], None),
            "ms": requests * random.normal(1e9, 3, n),
            "ms:events": requests,
            "coverage:served": requests + 1 - new,
            "coverage:requests": requests + 1,
        }
    )


def write_csv(export, path):
    escaped = pl.col(pl.String).str.replace(r"^([=+\-@'])", "'$1")
    export.with_columns(escaped).write_csv(path)
    return path


def test_an_export_gives_the_figures_of_its_units(export, tmp_path):
    report = analyze_export(write_csv(export, tmp_path / "e.csv"), STATE)
    new, old = export.filter(arm="=new"), export.filter(arm="'old")
    welch = stats.ttest_ind(new["revenue"], old["revenue"], equal_var=False)
    revenue, _, latency = report.comparisons
    assert (report.verdict, report.winner) == ("ship", "=new")
    assert revenue.ci == pytest.approx(tuple(welch.confidence_interval()))
    assert latency.mean == pytest.approx(new["ms"].sum() / new["ms:events"].sum(), rel=1e-14)
    assert 0.4 < latency.ci[1] - latency.ci[0] < 0.9
    assert report.coverage["'old"] == pytest.approx(1)
    assert [effect.value for effect in report.segments[0].effects] == ["-18", "18+", None]
    assert [e.effect for e in report.novelty[0].by_age] == pytest.approx([1] * 4, abs=0.15)


def test_csv_and_parquet_give_one_report(export, tmp_path):
    export.write_parquet(tmp_path / "e.parquet")
    from_csv = analyze_export(write_csv(export, tmp_path / "e.csv"), STATE)
    assert analyze_export(tmp_path / "e.parquet", STATE) == from_csv


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"plan": None}, "not that of a frozen experiment: plan"),
        ({"control": "other"}, "no arm is named 'other'"),
        ({"segments": {"age": ["18+"]}}, "row 2 of column 'segment:age' has '-18'"),
        ({"segments": {"city": ["x"]}}, "no column is named 'segment:city'"),
    ],
)
def test_a_state_that_does_not_fit_the_export_is_refused(export, tmp_path, change, message):
    with pytest.raises(InvalidInput, match=message):
        analyze_export(write_csv(export, tmp_path / "e.csv"), STATE | change)


def test_caps_follow_up_and_histograms_are_read_from_an_export(export, tmp_path):
    rng, is_new = np.random.default_rng(7), (export["arm"] == "=new").to_numpy()
    later = {f"revenue:later:{step}": rng.normal(20 - 4 * is_new, 2) for step in (1, 2, 3)}
    buckets = get_buckets(rng.normal(50, 5, export.height) * (1 + is_new))
    histogram = pl.Series("ms:histogram", [f"{b - 1}:1 {b}:2" for b in buckets]).scatter(0, None)
    revenue, secondary, latency = STATE["metrics"]
    exposure = {"exposure_ends": [5, 10, 15, 20], "last_enrolments": [10, 20]}
    state = STATE | {
        "metrics": [revenue | {"cap": 25}, secondary, latency | {"percentile": 90}],
        "progress": STATE["progress"] | exposure | {"period_ends": [10, 60], "elapsed_seconds": 80},
    }
    report = analyze_export(
        write_csv(export.with_columns(histogram, **later), tmp_path / "e.csv"), state
    )
    capped = export["revenue"].clip(upper_bound=25).to_numpy()
    assert report.comparisons[0].mean == pytest.approx(capped[is_new].mean())
    assert (report.guardrails[0].percentile, report.guardrails[0].status) == (90, "beyond")
    effects = [step.effect for step in report.novelty[0].by_exposure]
    assert effects == pytest.approx([report.comparisons[0].effect, -4, -4, -4], abs=0.3)
