"""A report in words and tables: the verdict, then the effects, then the diagnostics."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import TYPE_CHECKING

from bandit.digits import count_digits
from service.cli.rendering.output import console, print_table, sanitize_text

if TYPE_CHECKING:
    from bandit.analysis.report import Comparison, Interval, Novelty, Report, Segment, Slice

_MAX_PERIODS = 14
_MARKS = {True: "pass", False: "FAIL", None: "open"}


def print_report(report: Report, period: str = "period") -> None:
    """Print a report. `period` is what one of its periods is called."""
    console.print(sanitize_text(format_headline(report)), style="bold")
    _print_sentences(report.reasons)
    printed = " ".join(report.reasons)
    if alarms := [alarm for alarm in report.alarms if alarm.message not in printed]:
        _print_heading("Alarms")
        _print_sentences(f"{alarm.code}: {alarm.message}" for alarm in alarms)
    for metric in dict.fromkeys(c.metric for c in report.comparisons):
        _print_effects(report, [c for c in report.comparisons if c.metric == metric])
    criteria = () if report.verdict == "invalid" else report.criteria
    for arm in dict.fromkeys(criterion.arm for criterion in criteria):
        _print_criteria(report, arm)
    if any(mean.provisional for mean in report.means):
        _print_heading("Running means (provisional: units can still gain rewards)")
        digits = {
            metric: _count_digits(*(m.mean for m in report.means if m.metric == metric))
            for metric in {m.metric for m in report.means}
        }
        means = [
            (m.metric, m.arm, f"{m.n:,}", format_figure(m.mean, digits=digits[m.metric]))
            for m in report.means
        ]
        print_table(["metric", "arm", "units", "mean"], means, text_column_count=2)
    for segment in report.segments:
        _print_segment(report, segment)
    for novelty in report.novelty:
        _print_exposure(report, novelty)
        _print_novelty(report, novelty, period)
    _print_heading("Diagnostics")
    _print_sentences([_describe_sample_ratio(report), _describe_coverage(report), *report.notes])


def format_headline(report: Report) -> str:
    return {
        None: "No verdict yet: the test is collecting",
        "ship": f"Verdict: ship {report.winner}",
        "keep_control": f"Verdict: keep {report.control}",
        "inconclusive": "Verdict: inconclusive",
        "invalid": "Verdict: invalid",
    }[report.verdict]


def format_interval_name(report: Report) -> str:
    always = any(c.p_value_kind == "always_valid" for c in report.comparisons)
    return f"{100 * (1 - report.significance):.10g}% {'always-valid ' * always}interval"


def select_time_unit(seconds: float) -> tuple[str, int]:
    """Return the name and length in seconds of the largest unit, up to a day, within `seconds`."""
    units = (("day", 86_400), ("hour", 3_600), ("minute", 60))
    return next((each for each in units if seconds >= each[1]), ("second", 1))


def format_figure(value: float | None, sign: str = "", digits: int = 4) -> str | None:
    """Format `value` to `digits` significant digits, with no exponent at everyday sizes."""
    if value is None:
        return None
    if not 1e-6 <= abs(value) < 1e15:
        return f"{value:{sign}.{digits}g}"
    return f"{value:{sign},.{max(0, digits - 1 - math.floor(math.log10(abs(value))))}f}"


def _print_effects(report: Report, compared: list[Comparison]) -> None:
    first = compared[0]
    digits = _count_digits(first.mean_control, *(c.mean for c in compared))
    _print_heading(f"{first.metric} ({first.role}, {first.goal} is better)")
    rows = [
        (
            c.arm,
            format_figure(c.mean, digits=digits),
            format_figure(c.effect, "+"),
            _format_interval(c.ci),
            _format_relative(c.relative_effect),
            _format_p(c.p_adjusted),
        )
        for c in compared
    ]
    corrected = any(c.p_adjusted != c.p_value for c in compared)
    headers = [
        "arm",
        "mean",
        "effect",
        format_interval_name(report),
        "relative",
        "adjusted " * corrected + "p",
    ]
    print_table(
        headers, [(report.control, format_figure(first.mean_control, digits=digits)), *rows]
    )
    if any(c.variance_reduction is not None for c in compared):
        _print_sentences(
            ["The means are as observed, so their difference is not the adjusted effect."]
        )
    arms_of = defaultdict(list)
    for c in compared:
        cuped = c.variance_reduction and f"CUPED removes {c.variance_reduction:.0%} of the variance"
        clauses = (c.test and f"test: {c.test}", c.test_reason, cuped, c.reason)
        arms_of[" ".join(_format_sentence(text) for text in clauses if text)].append(c.arm)
    _print_sentences(
        f"{', '.join(arms)}: " * (len(arms_of) > 1) + text for text, arms in arms_of.items()
    )


def _print_criteria(report: Report, arm: str) -> None:
    verdict = report.arm_verdicts.get(arm, "so far").replace("_", " ")
    _print_heading(f"Criteria for {arm}: {verdict}")
    criteria = [criterion for criterion in report.criteria if criterion.arm == arm]
    marks = _MARKS if report.verdict else _MARKS | {False: "open"}  # more data may yet pass it
    _print_sentences(
        f"{marks[c.passed]}  {c.name.replace('_', ' ')}: {c.sentence}" for c in criteria
    )
    printed = " ".join(criterion.sentence for criterion in criteria)
    _print_sentences(
        f"      {g.sentence}"
        for g in report.guardrails
        if g.arm == arm and g.sentence not in printed
    )


def _print_segment(report: Report, segment: Segment) -> None:
    title = f"{segment.metric} by {segment.segment}, {segment.arm} against {report.control}"
    _print_heading(title + ": Simpson reversal" * segment.simpson_reversal)
    print_table(
        [segment.segment, *_get_slice_headers(report), "adjusted p"],
        [
            (e.value or "(not given)", *_format_slice(e), _format_p(e.p_adjusted))
            for e in segment.effects
        ],
    )
    if (p_value := segment.heterogeneity_p_value) is not None:
        _print_sentences([f"Test of one effect for all values: p {_format_p_relation(p_value)}."])
    _print_sentences(
        f"{e.value or '(not given)'} carries the effect."
        for e in segment.effects
        if e.carries_effect
    )


def _print_exposure(report: Report, novelty: Novelty) -> None:
    if len(novelty.by_exposure) < 2:
        return
    unit, length = select_time_unit(novelty.by_exposure[-1].end_days * 86_400)
    scale, variants = 86_400 / length, f"{novelty.arm} against {report.control}"
    _print_heading(f"{novelty.metric} by {unit}s of exposure, {variants}")
    rows = [
        (
            f"{e.start_days * scale:.3g} to {e.end_days * scale:.3g}",
            *_format_slice(e),
            _format_relative(e.relative_effect),
        )
        for e in novelty.by_exposure
    ]
    print_table([f"{unit}s", *_get_slice_headers(report), "relative"], rows)
    _print_sentences(["Each row has the units that have been followed to its end."])


def _print_novelty(report: Report, novelty: Novelty, period: str) -> None:
    rows: list[tuple[str, Slice]] = []
    if 1 < len(novelty.by_period) <= _MAX_PERIODS:
        rows += [(f"{period} {e.period + 1}", e) for e in novelty.by_period]
    if novelty.second_half and novelty.second_half != novelty.steady_state:
        rows.append(("second half", novelty.second_half))
    rows += [(f"window, quarter {e.quarter + 1}", e) for e in novelty.by_age]
    if novelty.steady_state:
        rows.append(("steady state", novelty.steady_state))
    if not rows:
        return
    _print_heading(f"{novelty.metric} over time, {novelty.arm} against {report.control}")
    print_table(
        ["when", *_get_slice_headers(report)], [(name, *_format_slice(e)) for name, e in rows]
    )
    _print_sentences(
        [
            novelty.steady_state_basis
            and f"Steady state: {novelty.steady_state_basis.rstrip('.')}.",
            "The start of each unit's window carries the effect." * novelty.start_carries_effect,
            f"--json shows each {period}." * (len(novelty.by_period) > _MAX_PERIODS),
        ]
    )


def _describe_sample_ratio(report: Report) -> str:
    srm = report.srm
    counts = ", ".join(f"{arm} {count:,}" for arm, count in srm.observed.items())
    text = f"{srm.counted.capitalize()}: {counts}. "
    if srm.counted == "clusters":
        text = f"Units: {', '.join(f'{arm} {n:,}' for arm, n in report.units.items())}. {text}"
    if srm.p_value is None:
        return text + _format_sentence(srm.reason or "the split cannot be checked")
    if not srm.alarm:
        return f"{text}The split fits the planned weights (p {_format_p_relation(srm.p_value)})."
    expected = ", ".join(f"{arm} {count:,.0f}" for arm, count in srm.expected.items())
    return f"{text}The planned weights imply {expected}."


def _describe_coverage(report: Report) -> str | None:
    shares = [f"{arm} {s:.1%}" for arm, s in (report.coverage or {}).items() if s is not None]
    return f"Requests that each arm could serve: {', '.join(shares)}." if shares else None


def _get_slice_headers(report: Report) -> list[str]:
    return ["units", "control", "mean", "effect", format_interval_name(report)]


def _format_slice(part: Slice) -> list[str | None]:
    digits = _count_digits(part.mean_control, part.mean)
    return [
        f"{part.n + part.n_control:,}",
        format_figure(part.mean_control, digits=digits),
        format_figure(part.mean, digits=digits),
        format_figure(part.effect, "+"),
        _format_interval(part.ci),
    ]


def _format_interval(ci: Interval | None) -> str | None:
    if ci is None:
        return None
    low, high = format_figure(ci[0], "+"), format_figure(ci[1], "+")
    if low and high:
        return f"{low} to {high}"
    return f"above {low}" if low else high and f"below {high}"


def _count_digits(*values: float | None) -> int:
    return count_digits(*values)


def _format_relative(effect: float | None) -> str | None:
    return None if effect is None else f"{effect:+,.2%}"


def _format_p(p: float | None) -> str | None:
    return None if p is None else "<0.0001" if p < 1e-4 else f"{p:.4f}"


def _format_p_relation(p: float) -> str:
    return "< 0.0001" if p < 1e-4 else f"= {p:.4f}"


def _format_sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:].rstrip('.')}."


def _print_heading(text: str) -> None:
    console.print()
    console.print(sanitize_text(text), style="bold")


def _print_sentences(sentences: Iterable[str | None]) -> None:
    for sentence in filter(None, sentences):
        console.print(sanitize_text(sentence), soft_wrap=not console.is_terminal)
