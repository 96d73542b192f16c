"""What a personalised experiment or a slate has learned, for the terminal and Markdown alike."""

from collections.abc import Iterator
from typing import NamedTuple

from service.cli.remote import Document
from service.cli.rendering.report_text import format_figure
from service.cli.rendering.state_descriptions import format_list

SHOWN_CELLS = 20


class CellTable(NamedTuple):
    """A row for each combination of segment values."""

    title: str
    headers: list[str]
    rows: list[list[str]]
    text_column_count: int


def describe_learning(state: Document) -> Iterator[tuple[str, str]]:
    """Yield labelled facts on the policy of `state`. There are none before its first reward."""
    estimate = state["learned_policy"]
    if not estimate or not any(arm["successes"] for arm in state["arms"]):
        return
    is_per_unit = state["sticky"] and not state["anonymous"]
    unit = f"{state['optimize']} per {'unit' if is_per_unit else 'request'}"
    summary = state["personalization"]
    if not summary:
        yield "Best slate", format_list(estimate["arms"], state["slate_size"])
    yield (
        "Policy",
        f"{format_figure(estimate['mean'])} {unit}, against control's "
        f"{format_figure(estimate['control_mean'])}; P(better) {estimate['p_beats_control']:.0%}",
    )
    if bias := state["position_bias"]:
        yield "Position bias", ", ".join(f"{factor:.2f}" for factor in bias)
    if not summary:
        return
    used = [
        f"{' with '.join(term['segments'])} ({format_figure(term['gain'], '+')})"
        for term in summary["terms"]
        if term["is_used"]
    ]
    yield "Segments that matter", ", ".join(used) or "none so far"
    if used:
        lower, upper = (format_figure(bound, "+") for bound in summary["gain_interval"])
        yield (
            "Personalising gains",
            f"{format_figure(summary['gain'], '+')} {unit} (95%: {lower} to {upper}) over "
            f"{format_list(summary['unpersonalized_arms'], state['slate_size'])} for everyone",
        )


def build_cell_tables(state: Document, max_rows: int | None = SHOWN_CELLS) -> Iterator[CellTable]:
    """Yield the winners by cell in `state`, then each frozen policy, with up to `max_rows` rows."""
    summary = state["personalization"]
    if summary and (winners := summary["winners"]) and winners[0]["segments"]:
        headers = [*winners[0]["segments"], "winner", "P(best)", "traffic"]
        rows = [
            [*_format_entry(each), f"{each['p_best']:.1%}", f"{each['traffic_share']:.1%}"]
            for each in winners[:max_rows]
        ]
        title = _format_title("Winners in explore", len(rows), len(winners))
        yield CellTable(title, headers, rows, len(headers) - 2)
    policies = state["policies"]
    if state["plan"] and state["plan"]["policy"]:  # a dry run's is not among them
        policies = policies | {"policy": state["plan"]["policy"]}
    for name, policy in policies.items():
        yield build_policy_table(name, policy, max_rows)


def build_policy_table(
    name: str, policy: Document, max_rows: int | None = SHOWN_CELLS
) -> CellTable:
    """Return up to `max_rows` entries of the frozen `policy` that is called `name`."""
    headers = [*policy["segments"], "shows"]
    rows = [_format_entry(entry) for entry in policy["mapping"][:max_rows]]
    title = _format_title(f"Frozen as {name}", len(rows), policy["cell_count"])
    return CellTable(title, headers, rows, len(headers))


def _format_entry(entry: Document) -> list[str]:
    return [
        *(value or "(missing)" for value in entry["segments"].values()),
        ", ".join(entry["arms"]),
    ]


def _format_title(title: str, row_count: int, cell_count: int) -> str:
    return title + f" ({row_count:,} of {cell_count:,} cells)" * (row_count < cell_count)
