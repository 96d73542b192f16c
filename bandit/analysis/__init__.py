"""Builds reports and verdicts from aggregates, for files and the live service alike."""

from bandit.analysis.aggregates import (
    Aggregates,
    CellMoments,
    Cells,
    Outlier,
    Pause,
    Progress,
    Rules,
)
from bandit.analysis.breaches import ArmSums, find_breaches
from bandit.analysis.build import build_report, finalize_interim_report
from bandit.analysis.clusters import pool_clusters, resize_for_clusters
from bandit.analysis.exposure_steps import compute_exposure_ends, count_step_windows
from bandit.analysis.lateness import find_late_rewards, revise_final_report
from bandit.analysis.plan import compute_required_units, estimate_baseline
from bandit.analysis.report import Alarm, Report
from bandit.analysis.shipping import describe_ship_chances, ship_chances

__all__ = [
    "Aggregates",
    "Alarm",
    "ArmSums",
    "CellMoments",
    "Cells",
    "Outlier",
    "Pause",
    "Progress",
    "Report",
    "Rules",
    "build_report",
    "compute_exposure_ends",
    "compute_required_units",
    "count_step_windows",
    "describe_ship_chances",
    "estimate_baseline",
    "finalize_interim_report",
    "find_breaches",
    "find_late_rewards",
    "pool_clusters",
    "resize_for_clusters",
    "revise_final_report",
    "ship_chances",
]
