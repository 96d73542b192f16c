"""The sample-ratio check, overall and in each period, on what was randomised."""

from dataclasses import replace

import numpy as np

from bandit.analysis.formatting import format_p_value
from bandit.analysis.metric_analysis import AnalysisContext
from bandit.analysis.report import SampleRatio
from bandit.stats.sample_ratio import ALARM, compute_sample_ratio_p_values
from bandit.stats.summary import Flags, Floats, to_finite
from bandit.stats.totals import POOLED


class Split:
    """Arrays run over looks: entry k covers periods 0 to k."""

    def __init__(self, context: AnalysisContext, periods: int) -> None:
        self.context = context
        weights = context.rules.weights or dict.fromkeys(context.data.arms, 1.0)
        shares = np.array([weights[arm] for arm in context.data.arms], dtype=float)
        self.shares = shares / shares.sum()
        self.arrivals = arrivals = _count_arrivals(context, max(periods, 1))
        self.counts = arrivals.cumsum(axis=0)
        self.overall = compute_sample_ratio_p_values(self.counts, self.shares)
        self.by_period = compute_sample_ratio_p_values(arrivals, self.shares)

    def find_alarms(self, threshold: float = ALARM) -> Flags:
        """Return for each look whether a p-value, overall or by period, is below `threshold`."""
        periods = np.isfinite(self.by_period).cumsum()
        worst = np.fmin.accumulate(self.by_period)
        return np.asarray((self.overall < threshold) | (worst * periods < threshold))

    def describe_look(self, periods: int) -> SampleRatio:
        """Return the check over the first `periods`."""
        arms, look = self.context.data.arms, max(periods, 1) - 1
        counts, by_period = self.counts[look], self.by_period[: look + 1]
        worst = int(np.nanargmin(by_period)) if np.isfinite(by_period).sum() > 1 else None
        labels = self.context.data.period_labels
        srm = SampleRatio(
            p_value=to_finite(self.overall[look]),
            alarm=bool(self.find_alarms()[look]),
            counted="clusters" if self.context.is_clustered else "units",
            observed=dict(zip(arms, map(int, counts), strict=True)),
            expected=dict(zip(arms, (counts.sum() * self.shares).tolist(), strict=True)),
            worst_period=worst,
            worst_period_p_value=None,
            reason=None if counts.any() else "No arm has any units.",
        )
        if worst is None:
            return srm
        return replace(
            srm,
            worst_period_p_value=float(by_period[worst]),
            worst_period_label=labels[worst] if labels else f"period {worst + 1}",
            worst_period_observed=dict(zip(arms, map(int, self.arrivals[worst]), strict=True)),
        )


def describe_mismatch(srm: SampleRatio) -> str:
    """Return the sentences that explain the alarm of `srm`."""
    findings = []
    if srm.p_value is not None and srm.p_value < ALARM:
        arm = min(srm.observed, key=lambda arm: srm.observed[arm] / srm.expected[arm])
        findings.append(
            f"{arm} has {srm.observed[arm]:,} {srm.counted} where the planned weights give "
            f"{srm.expected[arm]:,.0f} ({format_p_value(srm.p_value)})"
        )
    if (p_value := srm.worst_period_p_value) is not None and p_value < ALARM:
        counts = [f"{arm} {count:,}" for arm, count in (srm.worst_period_observed or {}).items()]
        findings.append(
            f"the {srm.counted} of {srm.worst_period_label or 'one period'} do not follow the "
            f"planned weights ({', '.join([*counts, format_p_value(p_value)])})"
        )
    return (
        f"Sample-ratio mismatch: {'; '.join(findings)}. The arms may differ in who is in them, so "
        "no effect can be trusted. Check the weights, find where units are lost, and run the test "
        "again."
    )


def _count_arrivals(context: AnalysisContext, periods: int) -> Floats:
    """Count what was randomised, as [period, arm]. A cluster counts when its first unit enrols."""
    cells, arm_count = context.data.cells, len(context.data.arms)
    if cells.cluster is None:
        return context.count_enrolled(periods)
    rows = np.flatnonzero(context.overall_cells & (cells.period < periods))
    rows = rows[np.argsort(cells.period[rows], kind="stable")]
    cluster, arm = cells.cluster[rows], cells.arm[rows]
    first = np.zeros(len(rows))
    first[np.unique(cluster * arm_count + arm, return_index=True)[1]] = 1
    draws = np.where(cluster < 0, cells.units[rows], first)
    if (products := context.analyses[0].moments.cluster_products) is not None:
        draws = np.where(cluster == POOLED, products[rows, 0, 0], draws)
    slots = cells.period[rows] * arm_count + arm
    return np.bincount(slots, draws, periods * arm_count).reshape(periods, arm_count).astype(float)
