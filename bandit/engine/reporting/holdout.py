"""The holdout's report: what the served units gained over those that kept the first control."""

import asyncio
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

import numpy as np

from bandit.analysis import Aggregates, Rules
from bandit.analysis.comparisons import build_comparisons
from bandit.analysis.evidence import Evidence
from bandit.analysis.formatting import format_interval, format_number
from bandit.analysis.metric_analysis import AnalysisContext
from bandit.analysis.report import Comparison
from bandit.assignment.holdout import Group
from bandit.engine.reporting.aggregates import build_aggregates
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.errors import Conflict
from bandit.experiment import Metric
from bandit.stats.summary import ignore_float_errors
from bandit.store.confirm_sums import Rows, StoredSums
from bandit.store.redis.connection import Connection

MAX_WEEKS = 104  # the latest ones are reported
_GROUP_NAMES = {int(group): group.name.lower() for group in Group}


@dataclass(frozen=True)
class HoldoutWeek:
    """One week's events, averaged over every unit that had enrolled by its end."""

    week: int  # from 1
    started_at: datetime
    comparisons: list[Comparison]


@dataclass(frozen=True)
class HoldoutReport:
    """`served` against `holdout`. Every interval is always valid, so it may be read at any time."""

    control: str
    holdout_share: float
    holdout_arms: list[str]
    units: dict[str, int]
    summary: str
    comparisons: list[Comparison]  # to date: per unit, or per event for a ratio
    weeks: list[HoldoutWeek]


async def read_holdout_report(
    connection: Connection, snapshot: ExperimentSnapshot, include_weeks: bool = True
) -> HoldoutReport:
    """Return the report of `snapshot`'s experiment over all rounds."""
    if not snapshot.experiment.holdout_share:
        message = f"{snapshot.record.name!r} has no holdout: its holdout_share is 0"
        raise Conflict(message, code="no_holdout")
    weekly, lifetime = await snapshot.holdout.read_sums(connection)
    week_count = int(weekly.cells.keys[1].max(initial=-1)) + 1 if include_weeks else 0

    def build_report() -> HoldoutReport:
        record, comparisons = snapshot.record, _compare_groups(snapshot, lifetime)
        primary = comparisons[0]
        return HoldoutReport(
            control="holdout",
            holdout_share=snapshot.experiment.holdout_share,
            holdout_arms=[arm.name for arm in record.first_control],
            units={"holdout": primary.n_control, "served": primary.n},
            summary=_summarize_comparison(primary),
            comparisons=comparisons,
            weeks=[
                HoldoutWeek(
                    week + 1,
                    record.created_at + timedelta(weeks=week),
                    _compare_groups(snapshot, _select_week(weekly, lifetime, week)),
                )
                for week in range(week_count)[-MAX_WEEKS:]
            ],
        )

    return await asyncio.to_thread(build_report)


def _select_week(weekly: StoredSums, lifetime: StoredSums, week: int) -> StoredSums:
    """Return the cells of `week`, counting the enrolled units that had no event in it as zeros."""
    (group, period, _), sums = weekly.cells
    (enrolled_group, enrolled_week, _), enrolled = lifetime.cells
    cells = np.zeros((len(Group), sums.shape[1]))
    cells[group[period == week]] = sums[period == week]
    unit_counts = np.bincount(enrolled_group, enrolled[:, 0] * (enrolled_week <= week), len(Group))
    cells[:, 0] = np.maximum(cells[:, 0], unit_counts)
    (groups,) = np.nonzero(cells[:, 0])
    keys = np.stack([groups, 0 * groups, 0 * groups])
    return replace(weekly, cells=Rows(keys, cells[groups]), cluster_ids=[b""] * len(groups))


@ignore_float_errors
def compare_with_holdout(aggregates: Aggregates, metrics: tuple[Metric, ...]) -> list[Comparison]:
    """Return an always-valid comparison of the groups in `aggregates` for each of `metrics`."""
    context = AnalysisContext(aggregates, Rules("holdout", metrics), always_valid=True)
    return build_comparisons(Evidence(context, np.array([context.period_count])), None)[0]


def _compare_groups(snapshot: ExperimentSnapshot, sums: StoredSums) -> list[Comparison]:
    layout = snapshot.holdout.layout
    metrics = tuple(measure.metric for measure in layout.measures[: layout.declared_count])
    comparisons = compare_with_holdout(build_aggregates(sums, layout, _GROUP_NAMES, ()), metrics)
    declared = {metric.name: metric for metric in snapshot.experiment.metrics}
    return [
        replace(each, role=declared[each.metric].role, kind=declared[each.metric].kind)
        for each in comparisons
    ]


def _summarize_comparison(primary: Comparison) -> str:
    if primary.ci is None or primary.effect is None:
        return f"There is too little data on {primary.metric} to compare the groups."
    (low, high), is_higher_better = primary.ci, primary.goal == "higher"
    finding = "not yet shown to differ from"
    if (low or 0) > 0 or (high or 0) < 0:
        finding = "better than" if (primary.effect > 0) == is_higher_better else "worse than"
    effect = f"{format_number(primary.effect, signed=True)}, {format_interval(primary.ci)}"
    return f"On {primary.metric}, the served units are {finding} the holdout ({effect})."
