"""Running means, which count every enrolled unit whether or not its window has closed."""

import numpy as np

from bandit.analysis.aggregates import CellMoments
from bandit.analysis.figures import MetricFormat
from bandit.analysis.formatting import format_duration
from bandit.analysis.metric_analysis import AnalysisContext, MetricAnalysis
from bandit.digits import count_digits
from bandit.stats.summary import Floats, to_finite


def sum_column(
    context: AnalysisContext, moments: CellMoments, column: str, period_count: int
) -> Floats:
    """Return each arm's total of `column` over `period_count` periods, or its units if absent."""
    cells = context.data.cells
    rows = context.overall_cells & (cells.period < period_count)
    values = moments.mean[rows, moments.columns.index(column)] if column in moments.columns else 1
    return np.bincount(cells.arm[rows], cells.units[rows] * values, len(context.data.arms)) * 1.0


def compute_running_means(
    context: AnalysisContext, moments: CellMoments, period_count: int
) -> dict[str, float | None]:
    """Return each arm's mean of `moments` over the first `period_count`."""
    totals, weights = (
        sum_column(context, moments, name, period_count) for name in ("value", "events")
    )
    means = map(to_finite, totals / weights + moments.origin)
    return dict(zip(context.data.arms, means, strict=True))


def describe_open_windows(analysis: MetricAnalysis, arm: str) -> str:
    """Return why `arm` has no comparison before the first period matures, with its running mean."""
    context, progress = analysis.context, analysis.context.progress
    sentence = "It waits for the first period's windows to close"
    if progress is not None:
        first = (*progress.last_enrolments, *progress.period_ends, progress.elapsed_seconds)[0]
        duration = format_duration(first + progress.maturity_seconds - progress.elapsed_seconds)
        sentence += f", in {'about' if progress.period_ends else 'at least'} {duration}"
    means = compute_running_means(context, analysis.moments, context.period_count)
    pair = means[arm], means[context.rules.control]
    if None in pair:
        return f"{sentence}."
    metric_format = MetricFormat(analysis.metric.kind)
    arm_text, control_text = (
        metric_format.format_level(mean, count_digits(*pair)) for mean in pair
    )
    return f"{sentence}. The running mean is {arm_text}, against {control_text} for control."
