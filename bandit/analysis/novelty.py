"""The primary metric's effect over time, as a report shows it."""

from dataclasses import replace

import numpy as np

from bandit.analysis.aggregates import AGE_STEPS
from bandit.analysis.fades import FadeChecks
from bandit.analysis.report import AgeEffect, ExposureEffect, Novelty, PeriodEffect, Slice
from bandit.analysis.slices import SliceFields, build_slice_fields
from bandit.experiment import DAY
from bandit.stats.summary import Floats, Summaries
from bandit.stats.totals import Totals


def describe_novelty(fades: FadeChecks) -> list[Novelty]:
    """Describe the single look of `fades` for each challenger; nothing if times are unknown."""
    analysis, context, look = fades.analysis, fades.context, int(fades.looks[0])
    is_halved, period = bool(fades.is_halved[0]), context.data.cells.period
    if not is_halved and not (look and (analysis.has_ages or fades.follow_up)):
        return []
    rows = context.overall_cells & (period < look)
    overall = fades.running[[look]][:, None]
    later, basis = overall, []
    by_period: SliceFields = [[] for _ in context.challenger_names]
    second_half = by_age = by_period
    if is_halved:
        by_period = _compare_units(fades, analysis.sum_cells(rows, period, look))
        later = analysis.sum_cells(
            rows & (period >= fades.second_starts[0]), ages=fades.has_repeated_events
        )
        second_half = _compare_units(fades, later)
        basis.append("units enrolled in the second half of the test")
    if analysis.has_ages:
        quarters = [
            overall.summarize_average(analysis.compute_average(overall, quarter, quarter + 1))
            for quarter in range(AGE_STEPS)
        ]
        by_age = _compare_ages(fades, _stack_groups(quarters), overall.units)
    steady_state = second_half
    if fades.has_repeated_events and (late_window := _summarize_late_window(fades, later)):
        steady_state = _compare_ages(fades, late_window, later.units)
        scaled = "" if analysis.is_ratio else ", scaled to a whole window"
        basis.append(f"the second half of each unit's window{scaled}")
    by_exposure = _describe_exposure(fades)
    novelties = [
        Novelty(
            metric=analysis.metric.name,
            arm=name,
            by_period=tuple(
                PeriodEffect(**fields, period=index)
                for index, fields in enumerate(by_period[arm])
                if fields["n"] or fields["n_control"]
            ),
            by_age=tuple(
                AgeEffect(**fields, quarter=quarter) for quarter, fields in enumerate(by_age[arm])
            ),
            second_half=Slice(**second_half[arm][0]) if second_half[arm] else None,
            steady_state=Slice(**steady_state[arm][0]) if steady_state[arm] else None,
            steady_state_basis=", over ".join(basis) or None,
            start_carries_effect=bool(fades.within_window[0, arm]),
            by_exposure=by_exposure[arm],
            fades_with_exposure=bool(fades.by_exposure[0, arm]),
        )
        for arm, name in enumerate(context.challenger_names)
    ]
    # Where the gain does not outlast the first window, no part of that window is a steady state.
    return [
        replace(each, steady_state=None, steady_state_basis=None)
        if each.fades_with_exposure
        else each
        for each in novelties
    ]


def _describe_exposure(fades: FadeChecks) -> list[tuple[ExposureEffect, ...]]:
    context = fades.context
    periods = fades.followed_periods[:, 0]
    if not (steps := np.flatnonzero(periods).tolist()) or context.progress is None:
        return [() for _ in context.challenger_names]
    totals = fades.running_follow_up[periods[steps]]
    arms = _stack_groups(
        [
            totals[[step]].summarize_average(fades.compute_step_average(step))[:, None]
            for step in steps
        ]
    )
    estimate = fades.analysis.compare_arms(arms, False, fades.reading.totals.units[:, :1])
    days = [age / DAY for age in (0.0, *context.progress.exposure_ends)]
    return [
        tuple(
            ExposureEffect(**fields, start_days=days[step], end_days=days[step + 1])
            for step, fields in enumerate(arm)
        )
        for arm in build_slice_fields(
            context, estimate, totals.units[None], arms.mean, "relative_ci"
        )
    ]


def _compare_units(fades: FadeChecks, totals: Totals) -> SliceFields:
    """Compare the arms in each group of `totals`, which holds some of the look's periods."""
    reading = fades.analysis.read_totals(totals, fades.reading.slopes)
    arms = _apply_pooled_variance(fades, reading.adjusted, totals, fades.reading.adjusted[:, :1])
    estimate = fades.analysis.compare_arms(
        arms, reading.is_binary, fades.reading.totals.units[:, :1]
    )
    return build_slice_fields(fades.context, estimate, totals.units, reading.raw.mean)


def _compare_ages(fades: FadeChecks, arms: Summaries, units: Floats) -> SliceFields:
    analysis = fades.analysis
    estimate = analysis.compare_arms(arms, analysis.is_binary, fades.reading.totals.units[:, :1])
    units = np.broadcast_to(units, arms.mean.shape)
    return build_slice_fields(fades.context, estimate, units, arms.mean)


def _apply_pooled_variance(
    fades: FadeChecks, arms: Summaries, totals: Totals, overall: Summaries
) -> Summaries:
    """Give `arms` the variance per unit of the `overall` look, if clusters are pooled.

    Pooled products hold only for periods that start at the first, which `totals` may not.
    """
    if fades.analysis.moments.cluster_products is None:
        return arms
    share = totals.units / fades.reading.totals.units[:, :1]
    return Summaries(overall.n * share, arms.mean, np.broadcast_to(overall.variance, share.shape))


def _stack_groups(groups: list[Summaries]) -> Summaries:
    """Join `groups` of [1, 1, arm] into [1, group, arm]."""
    return Summaries(*np.concatenate([[each.n, each.mean, each.variance] for each in groups], 2))


def _summarize_late_window(fades: FadeChecks, totals: Totals) -> Summaries | None:
    """Return the second half of each window in `totals`, at control's level over a whole one."""
    analysis, (control,) = fades.analysis, fades.context.control
    late, overall = (
        each.summarize_average(analysis.compute_average(each, AGE_STEPS // 2))
        for each in (totals, fades.running[fades.looks][:, None])
    )
    late = _apply_pooled_variance(fades, late, totals, overall)
    if analysis.is_ratio:
        return late if np.isfinite(late.mean).all() else None
    scale = analysis.compute_average(totals).mean[0, 0, control] / late.mean[0, 0, control]
    if not 0 < scale < np.inf:
        return None
    return replace(late, mean=late.mean * scale, variance=late.variance * scale**2)
