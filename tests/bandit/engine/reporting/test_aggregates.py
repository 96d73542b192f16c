"""The running sums in Lua against an independent reduction of the export's rows."""

import asyncio
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import batched
from random import Random

import polars as pl
import pytest

from bandit.analysis.files import analyze_export
from bandit.engine.reporting.report import REPORT, read_report
from tests.support.documents import approximate_document

pytestmark = pytest.mark.anyio

EXPOSURE_SECONDS = 2
OTHER_METRICS = [
    {"name": "click", "role": "secondary"},
    {"name": "tips", "kind": "sum", "role": "secondary", "covariate": "past"},
    {"name": "ms", "kind": "mean", "role": "guardrail", "goal": "lower", "margin": 5},
    {"name": "p90", "kind": "mean", "role": "guardrail", "goal": "lower", "margin": 5}
    | {"percentile": 90},
]
PRIMARIES = {
    "binary": ({"kind": "binary", "covariate": "past"}, {}),
    "capped-sum": ({"kind": "sum", "cap": 60, "covariate": "past"}, {}),
    "mean": ({"kind": "mean"}, {}),
    "binary-per-decision": ({"kind": "binary"}, {"sticky": False}),
    "sum-per-decision": ({"kind": "sum", "cap": 60}, {"sticky": False}),
}


async def read_export(engine, name):
    return pl.concat([frame async for frame in await engine.export(name)])


async def run_traffic(engine, name):
    """Enrol clusters that span several periods, and reward units at every age."""
    (primary, options), random = PRIMARIES[name], Random(0)
    await engine.create(
        {"name": name, "arms": ["a", "b"], "window_seconds": 1, "on_harm": "alert", **options}
        | {"metrics": [{"name": "goal", "role": "primary", **primary}, *OTHER_METRICS]}
        | {"segments": {"device": ["mobile", "desktop"]}}
        | {"plan": {"mde": 0.05, "baseline": 0.1, "variance": 0.1, "min_duration_seconds": 2}}
    )
    requests = [
        {"unit_id": f"u{n}", "segments": {"device": random.choice(["mobile", "desktop"])}}
        | ({"cluster_id": f"c:{random.randrange(40)}"} if n % 4 else {})
        | ({"covariates": {"past": 1e6 + random.random()}} if n % 5 else {})
        for n in range(240)
    ]
    decisions, visit_count = [], 14
    for visit in range(1, visit_count):
        sent_at = datetime.now(UTC)
        decisions += [(d, sent_at) for d in await engine.choose_batch(name, requests[: 60 * visit])]
        await asyncio.sleep(EXPOSURE_SECONDS / (visit_count - 5))

    rewards = []
    for unit_id, enrolled_at in sorted(
        (await read_export(engine, name))["unit_id", "enrolled_at"].rows()
    ):
        for metric in ["goal"] * 3 * (not options) + ["click", "tips", "ms", "p90", "p90", "p90"]:
            age = random.uniform(0, EXPOSURE_SECONDS if metric == "goal" else 1)
            target = {"unit_id": unit_id, "occurred_at": enrolled_at + timedelta(seconds=age)}
            rewards.append({"metric": metric, **target})
    for decision, sent_at in decisions if options else ():
        if decision["recorded"]:
            target = {"decision_id": decision["decision_id"], "occurred_at": sent_at}
            rewards.append({"metric": "goal", **target})
    rewards = [
        reward
        | {"event_id": number}
        | ({} if reward["metric"] == "click" else {"value": round(random.gauss(30, 25), 2)})
        | ({"value": 1} if reward["metric"] == "goal" and primary["kind"] == "binary" else {})
        for number, reward in enumerate(random.sample(rewards, len(rewards) // 2))
    ]
    await asyncio.sleep(EXPOSURE_SECONDS)
    for batch in batched(rewards, 500, strict=False):
        receipts = await engine.reward_batch(name, batch)
        assert {receipt["status"] for receipt in receipts} <= {"recorded", "duplicate"}


async def test_the_sums_give_the_report_that_the_units_give(engine, tmp_path):
    await asyncio.gather(*(run_traffic(engine, name) for name in PRIMARIES))
    for name in PRIMARIES:
        state, units = await engine.show(name), await read_export(engine, name)
        assert units["period"].n_unique() > 2
        assert sum(units[f"goal:later:{step}"].sum() for step in (1, 2, 3)) > 0, name
        # As if every unit had been followed to the end.
        period_count = units["period"].max() + 1
        progress = replace(
            state.progress,
            period_ends=(1e9,) * period_count,
            last_enrolments=(0.0,) * period_count,
            matured_periods=period_count,
            enrolment_closed=True,
        )
        live = await read_report(engine._connection, engine._cache(name).snapshot, progress)
        assert len(live.novelty[0].by_exposure) == 4
        units.write_parquet(tmp_path / "export.parquet")
        document = state.model_copy(update={"progress": progress}).model_dump(mode="json")
        exported = analyze_export(tmp_path / "export.parquet", document)
        expected = approximate_document(REPORT.dump_python(exported, mode="json"))
        assert REPORT.dump_python(live, mode="json") == expected, name
