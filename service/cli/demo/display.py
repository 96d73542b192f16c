"""Shows a round as it happens: live tables on a terminal, and a line now and then in a pipe."""

import time
from collections.abc import Iterable

from rich import box
from rich.console import Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from service.cli.demo.runner import DemoSnapshot
from service.cli.demo.shop import compute_true_regret
from service.cli.remote import Document
from service.cli.rendering import state_descriptions as descriptions
from service.cli.rendering.output import console, sanitize_text
from service.cli.rendering.report_text import format_headline
from service.cli.rendering.served_report import as_report
from service.cli.rendering.state_text import select_displayed_arms

_LINE_SECONDS = 2
_BAR_CELLS = 16


def display_round(snapshots: Iterable[DemoSnapshot]) -> DemoSnapshot:
    """Show each of `snapshots` and then the verdict, and return the last."""
    last = (_display_tables if console.is_terminal else _display_lines)(snapshots)
    if last.report:
        console.print(sanitize_text(f"\n{format_headline(as_report(last.report))}"), style="bold")
        for sentence in (*last.report["reasons"], _describe_true_effect(last, last.report)):
            console.print(sanitize_text(sentence), soft_wrap=not console.is_terminal)
    console.print(sanitize_text(f"Everyone now gets {last.state['concluded_arm']}.\n"))
    return last


def _display_tables(snapshots: Iterable[DemoSnapshot]) -> DemoSnapshot:
    with Live(console=console, auto_refresh=False) as live:
        for snapshot in snapshots:
            parts = _render_explore(snapshot) + (
                _render_confirm(snapshot, snapshot.report) if snapshot.report else []
            )
            live.update(Group(*parts), refresh=True)
    return snapshot


def _display_lines(snapshots: Iterable[DemoSnapshot]) -> DemoSnapshot:
    phase, next_time = None, 0.0
    for snapshot in snapshots:
        state = snapshot.state
        if phase != "confirm" and state["phase"] == "confirm":
            console.print(
                sanitize_text(f"explore  {_describe_leader(state)}. {_describe_learning(snapshot)}")
            )
            console.print(sanitize_text(f"freeze   {_describe_plan(state)}"))
        if state["phase"] != "concluded" and (
            state["phase"] != phase or time.monotonic() > next_time
        ):
            message = (
                _describe_enrolment(snapshot.report) if snapshot.report else _describe_leader(state)
            )
            console.print(sanitize_text(f"{state['phase']}  {message}"))
            next_time = time.monotonic() + _LINE_SECONDS
        phase = state["phase"]
    return snapshot


def _render_explore(snapshot: DemoSnapshot) -> list[Text | Table]:
    state = snapshot.state
    total = sum(arm["trials"] for arm in state["arms"])
    table = _build_table("true rate", "shoppers", "seen", "P(best)", bar="share of shoppers")
    for arm in select_displayed_arms(state):
        table.add_row(
            sanitize_text(arm["name"]),
            f"{snapshot.rates[arm['name']]:.1%}",
            f"{arm['trials']:,}",
            f"{arm['successes'] / arm['trials']:.1%}" if arm["trials"] else "-",
            f"{arm['p_best']:.0%}",
            _render_bar(arm["trials"] / max(total, 1), "cyan"),
        )
    title = _render_title(state, "1. Explore: Thompson Sampling moves shoppers to what sells")
    return [title, table, sanitize_text(_describe_learning(snapshot))]


def _render_confirm(snapshot: DemoSnapshot, report: Document) -> list[Text | Table]:
    required_units, primary = snapshot.state["plan"]["required_units"], snapshot.state["optimize"]
    means = {each["arm"]: each["mean"] for each in report["means"] if each["metric"] == primary}
    table = _build_table("true rate", "shoppers", "seen", "needed", bar="enrolled")
    for arm, units in report["units"].items():
        table.add_row(
            sanitize_text(arm),
            f"{snapshot.rates[arm]:.1%}",
            f"{units:,}",
            "-" if means.get(arm) is None else f"{means[arm]:.1%}",
            f"{required_units[arm]:,}",
            _render_bar(min(units / required_units[arm], 1), "green"),
        )
    title = _render_title(
        snapshot.state, "\n2. Confirm: the winner is frozen into a fresh A/B test"
    )
    return [
        title,
        table,
        *([sanitize_text(report["remaining"]["sentence"])] if report["remaining"] else []),
    ]


def _render_title(state: Document, text: str) -> Text:
    text += f" (round {state['round']})" * (state["round"] > 1) + " (paused)" * state["paused"]
    return Text(text, style="bold")


def _build_table(*headers: str, bar: str) -> Table:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False, collapse_padding=True)
    table.add_column("arm", min_width=15)
    for header in headers:
        table.add_column(header, justify="right", min_width=7)
    table.add_column(bar, no_wrap=True)
    return table


def _render_bar(share: float, colour: str) -> Text:
    cell = "#" if console.options.ascii_only else "\N{FULL BLOCK}"
    return Text.assemble(
        f"{share:4.0%} ", (f"{cell * round(share * _BAR_CELLS):{_BAR_CELLS}}", colour)
    )


def _describe_leader(state: Document) -> str:
    if not (trials := sum(arm["trials"] for arm in state["arms"])):
        return f"round {state['round']} begins with {len(state['arms'])} arms"
    if state["leader"] == "policy":
        probability = state["learned_policy"]["p_beats_control"]
        return f"{trials:,} shoppers; the policy beats control with probability {probability:.0%}"
    if not (best := descriptions.get_leader(state)):
        return f"{trials:,} shoppers; no arm leads yet"
    return f"{trials:,} shoppers; {best['name']} leads with P(best) {best['p_best']:.0%}"


def _describe_learning(snapshot: DemoSnapshot) -> str:
    if summary := snapshot.state["personalization"]:
        winners = (
            f"{each['arms'][0]} for {each['segments'].get('device', 'everyone')}"
            for each in summary["winners"]
        )
        return f"Best so far: {', '.join(winners) or 'unknown'}."
    regret, even_split_regret = compute_true_regret(snapshot.state["arms"], snapshot.rates)
    comparison = f"an even split would have cost {even_split_regret:,.0f}"
    return f"Learning cost {regret:,.0f} orders; {comparison}."


def _describe_plan(state: Document) -> str:
    plan = state["plan"]
    required_units = sum(plan["required_units"].values())
    return f"{plan['winner']} against {state['control']}, on {required_units:,} fresh shoppers"


def _describe_enrolment(report: Document) -> str:
    enrolled = f"{sum(report['units'].values()):,} shoppers."
    return f"{enrolled} {report['remaining']['sentence']}" if report["remaining"] else enrolled


def _describe_true_effect(snapshot: DemoSnapshot, report: Document) -> str:
    effect = snapshot.rates[snapshot.state["plan"]["winner"]] - snapshot.rates[report["control"]]
    return f"The true effect, which the server was never told, is {effect:+.3f}."
