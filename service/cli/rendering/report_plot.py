"""A report as a picture: the intervals, the segments and the effect over time."""

import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bandit.analysis.report import Interval, Report
from service.cli.rendering.output import sanitize_text
from service.cli.rendering.report_text import (
    format_headline,
    format_interval_name,
    select_time_unit,
)

_MAX_ROWS = 25  # of one segment
_ROW_INCHES = 0.27
_PANEL_INCHES = 0.95  # a panel's title and axis
_STYLE: dict[Any, Any] = {
    "text.parse_math": False,  # a label with two dollar signs is not a formula
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlelocation": "left",
    "axes.titlesize": 10,
    "font.size": 9,
}

Row = tuple[str, str, float | None, Interval | None]  # label, arm, effect and its interval
Panel = tuple[float, Callable[[Axes], None]]  # height in inches, and what draws it


def plot_report(report: Report, path: Path, period: str = "period") -> None:
    """Save the picture in the format that `path` ends with."""
    panels = [*_build_metric_panels(report), *_build_segment_panels(report)]
    if any(len(novelty.by_period) > 1 for novelty in report.novelty):
        panels.append((2.8, partial(_draw_periods, report, period)))
    if any(len(novelty.by_exposure) > 1 for novelty in report.novelty):
        panels.append((2.8, partial(_draw_exposure, report)))
    heights = [height for height, _ in panels]
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = Figure(figsize=(8, 0.8 + sum(heights)), layout="constrained")
        ratios = [height - 0.6 for height in heights]
        grid = figure.subplots(len(panels), squeeze=False, height_ratios=ratios)
        for axes, (_, draw) in zip(grid[:, 0], panels, strict=True):
            draw(axes)
        control = _shorten_label(report.control)
        shown = f"Each difference from {control}, with its {format_interval_name(report)}"
        figure.suptitle(
            f"{_shorten_label(format_headline(report), 80)}\n{shown}", fontsize=11, linespacing=1.6
        )
        figure.savefig(path, dpi=130)


def _build_metric_panels(report: Report) -> list[Panel]:
    panels = []
    for metric in dict.fromkeys(c.metric for c in report.comparisons):
        found = [c for c in report.comparisons if c.metric == metric]
        title = f"{_shorten_label(metric)} ({found[0].role}, {found[0].goal} is better)"
        panels.append(
            _build_interval_panel(report, title, [(c.arm, c.arm, c.effect, c.ci) for c in found])
        )
    return panels


def _build_segment_panels(report: Report) -> list[Panel]:
    panels = []
    for name in dict.fromkeys(segment.segment for segment in report.segments):
        found = [segment for segment in report.segments if segment.segment == name]
        effects = [(segment.arm, effect) for segment in found for effect in segment.effects]
        largest = sorted(effects, key=lambda row: -row[1].n - row[1].n_control)[:_MAX_ROWS]
        title = f"{_shorten_label(found[0].metric)} by {_shorten_label(name)}"
        title += f" (the largest {_MAX_ROWS})" * (len(effects) > _MAX_ROWS)
        title += ": Simpson reversal" * any(segment.simpson_reversal for segment in found)
        rows: list[Row] = [
            (f"{arm}: " * (len(found) > 1) + (e.value or "(not given)"), arm, e.effect, e.ci)
            for arm, e in effects
            if (arm, e) in largest
        ]
        panels.append(_build_interval_panel(report, title, rows))
    return panels


def _build_interval_panel(report: Report, title: str, rows: Sequence[Row]) -> Panel:
    def draw_intervals(axes: Axes) -> None:
        axes.axvline(0, color="0.4", linewidth=0.8)
        for index, (_, arm, effect, ci) in enumerate(rows):
            colour = _get_colour(report, arm)
            if effect is None:
                axes.annotate(" too little data", (0, index), va="center", color="0.4")
                continue
            axes.plot(effect, index, "o", color=colour)
            for end, arrow in zip(ci or (), "<>", strict=False):
                if end is None:  # an open end points on past the estimate
                    shift = (-9 if arrow == "<" else 9, 0)
                    axes.annotate(
                        arrow,
                        (effect, index),
                        shift,
                        textcoords="offset points",
                        color=colour,
                        ha="center",
                        va="center",
                    )
                else:
                    axes.plot([effect, end], [index, index], color=colour, linewidth=2)
        axes.set_yticks(range(len(rows)), [_shorten_label(row[0]) for row in rows])
        axes.set(title=title, ylim=(len(rows) - 0.4, -0.6))

    return _PANEL_INCHES + _ROW_INCHES * len(rows), draw_intervals


def _draw_periods(report: Report, period: str, axes: Axes) -> None:
    axes.axhline(0, color="0.4", linewidth=0.8)
    lines = []
    for novelty in report.novelty:
        colour = _get_colour(report, novelty.arm)
        known = [(e.period + 1, e.effect) for e in novelty.by_period if e.effect is not None]
        lines += axes.plot([x for x, _ in known], [y for _, y in known], ".-", color=colour)
        band = [(e.period + 1, *e.ci) for e in novelty.by_period if e.ci and None not in e.ci]
        if band:
            days, lows, highs = zip(*band, strict=True)
            axes.fill_between(days, lows, highs, color=colour, alpha=0.15, linewidth=0)
    axes.legend(
        lines[:10], [_shorten_label(novelty.arm) for novelty in report.novelty[:10]], frameon=False
    )
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    axes.set_title(f"{_shorten_label(report.novelty[0].metric)} by {period} of enrolment")


def _draw_exposure(report: Report, axes: Axes) -> None:
    """Draw the relative effect in each step of exposure as a level over its span."""
    axes.axhline(0, color="0.4", linewidth=0.8)
    steps = max((novelty.by_exposure for novelty in report.novelty), key=len)
    unit, length = select_time_unit(steps[-1].end_days * 86_400)
    scale = 86_400 / length
    for novelty in report.novelty:
        colour = _get_colour(report, novelty.arm)
        for step in novelty.by_exposure:
            span = [step.start_days * scale, step.end_days * scale]
            if step.relative_effect is not None:
                axes.plot(span, [step.relative_effect] * 2, color=colour, linewidth=2)
            low, high = step.relative_ci or (None, None)
            if low is not None and high is not None:
                axes.fill_between(span, low, high, color=colour, alpha=0.15, linewidth=0)
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.set_xticks([0, *(step.end_days * scale for step in steps)])
    axes.set_title(
        f"{_shorten_label(report.novelty[0].metric)} by {unit}s of exposure, relative to control"
    )


def _get_colour(report: Report, arm: str) -> str:
    return f"C{[name for name in report.units if name != report.control].index(arm)}"


def _shorten_label(text: str, max_length: int = 40) -> str:
    line = " ".join(str(sanitize_text(text)).split())
    return line if len(line) <= max_length else line[: max_length - 1] + "\N{HORIZONTAL ELLIPSIS}"
