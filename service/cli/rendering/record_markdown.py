"""An experiment's record in Markdown: why it was run, and what each round found."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence

from service.cli.remote import Document
from service.cli.rendering import state_descriptions as descriptions
from service.cli.rendering.output import sanitize_text
from service.cli.rendering.policy_descriptions import (
    CellTable,
    build_cell_tables,
    build_policy_table,
    describe_learning,
)
from service.cli.rendering.report_text import format_figure
from service.cli.rendering.state_text import select_displayed_arms

# What CommonMark or GitHub would take for markup, a link or a formula, and for a block's start.
_INLINE = re.compile(r"[\\`*\[\]<>|~&$#@]|(?<![^\W_])_|_(?![^\W_])|:(?=//)|(?<=www)\.", re.I)
_BLOCK = re.compile(r"^(?=[-+=:])|^\d+(?=[.)]( |$))")


def format_record(state: Document, reports: Mapping[int, Document]) -> str:
    """Format `state` in Markdown. `reports` has the report of each round that has a plan."""
    blocks = [
        f"# {_escape_line(state['name'])}",
        _escape_line(f"Round {state['round']}: {descriptions.format_status(state)}."),
    ]
    for title, prose in (("Hypothesis", "hypothesis"), ("The decision it informs", "decision")):
        blocks += [f"## {title}", _format_prose(state[prose] or "None was recorded.")]
    blocks += ["## Definition", _format_facts(descriptions.describe_settings(state))]
    for past in state["past_rounds"]:
        blocks += [f"## Round {past['round']}", _format_facts(_describe_past_round(past, state))]
        if policy := past["plan"] and past["plan"]["policy"]:
            blocks.append(_format_cell_table(build_policy_table("policy", policy)))
        blocks += _format_outcome(past, reports.get(past["round"]))
    arms = select_displayed_arms(state)
    blocks.append(f"## Round {state['round']}")
    blocks.append(_format_table(*descriptions.format_arm_table(state, arms)))
    if hidden := len(state["arms"]) - len(arms):
        blocks.append(f"There are {hidden:,} more arms.")
    if facts := _format_facts(describe_learning(state)):
        blocks += ["### What it learned", facts]
    blocks += map(_format_cell_table, build_cell_tables(state))
    blocks += _format_outcome(state, reports.get(state["round"]))
    history = map(descriptions.format_history_row, state["history"])
    return "\n\n".join(
        [*blocks, "## History", _format_table(descriptions.HISTORY_HEADERS, history)]
    )


def _describe_past_round(past: Document, state: Document) -> Iterator[tuple[str, str]]:
    yield "Arms", descriptions.format_list(past["arms"], 50)
    yield "Control", past["control"]
    for field in ("hypothesis", "decision"):
        if past[field] and past[field] != state[field]:
            yield field.capitalize(), past[field]


def _format_outcome(round_: Document, report: Document | None) -> Iterator[str]:
    if report:
        yield from ("### Plan", _format_facts(descriptions.describe_plan(round_["plan"])))
    yield "### Result"
    if report:
        verdict = report["verdict"] or "none yet, the test is collecting"
        yield _escape_line(
            f"Verdict: {verdict}{f' {winner}' if (winner := report['winner']) else ''}."
        )
        yield from map(_escape_line, report["reasons"])
        level = f"{100 * (1 - report['significance']):.10g}% interval"
        headers = ("metric", "arm", "units", "control", "mean", "effect", level, "adjusted p")
        if report["comparisons"]:
            yield _format_table(headers, map(_format_comparison, report["comparisons"]))
    else:
        yield "No test was run." if round_["concluded_arm"] else "It is still exploring."
    if round_["concluded_arm"]:
        yield _escape_line(f"Concluded with {round_['concluded_arm']}.")


def _format_comparison(of: Document) -> list[str | None]:
    return [
        of["metric"],
        of["arm"],
        f"{of['n'] + of['n_control']:,}",
        format_figure(of["mean_control"]),
        format_figure(of["mean"]),
        format_figure(of["effect"], "+"),
        of["ci"] and " to ".join(format_figure(end, "+") or "open" for end in of["ci"]),
        None if of["p_adjusted"] is None else f"{of['p_adjusted']:.2g}",
    ]


def _format_facts(facts: Iterable[tuple[str, str]]) -> str:
    return "\n".join(f"- {_escape_line(f'{label}: {value}')}" for label, value in facts)


def _format_table(headers: Sequence[str], rows: Iterable[Sequence[str | None]]) -> str:
    lines = [f"| {' | '.join(_escape_inline(cell or '') for cell in row)} |" for row in rows]
    return "\n".join([f"| {' | '.join(headers)} |", "|---" * len(headers) + "|", *lines])


def _format_cell_table(table: CellTable) -> str:
    headers = [*map(_escape_inline, table.headers)]
    return f"### {table.title}\n\n{_format_table(headers, table.rows)}"


def _format_prose(text: str) -> str:
    """Keeps the writer's lines and paragraphs."""
    lines = "\n".join(map(_escape_line, text.strip().splitlines()))
    return re.sub(r"(?<=.)\n(?=.)", "  \n", lines)


def _escape_line(text: str) -> str:
    """One line that renders as itself."""
    return _BLOCK.sub(r"\g<0>\\", _escape_inline(text))


def _escape_inline(text: str) -> str:
    return _INLINE.sub(r"\\\g<0>", str(sanitize_text(" ".join(text.split()))))
