"""An experiment's state on a terminal."""

from collections.abc import Iterable

from rich.table import Table

from service.cli.remote import Document
from service.cli.rendering import state_descriptions as descriptions
from service.cli.rendering.json_output import print_json
from service.cli.rendering.output import console, print_table, sanitize_text
from service.cli.rendering.policy_descriptions import (
    SHOWN_CELLS,
    build_cell_tables,
    describe_learning,
)

SHOWN_ARMS = 20
_SHOWN_STEPS = 10


def print_state(
    state: Document, as_json: bool = False, *, pinned_arm: str | None = None, show_all: bool = False
) -> None:
    """The arm named by `pinned_arm` is shown however many others lead it."""
    if as_json:
        return print_json(state)
    title = f"{state['name']}, round {state['round']}: {descriptions.format_status(state)}"
    console.print(sanitize_text(title), style="bold")
    if forecast := state["dry_run"]:
        console.print(sanitize_text(f"A dry run: nothing was changed. {forecast['sentence']}"))
    print_facts(
        [
            ("Hypothesis", state["hypothesis"]),
            ("Decision", state["decision"]),
            *descriptions.describe_settings(state),
            *(descriptions.describe_plan(state["plan"]) if state["plan"] else ()),
            ("Leader", state["leader"] if state["phase"] == "explore" else None),
            *describe_learning(state),
            *(("Alarm", alarm["message"]) for alarm in state["alarms"]),
            ("Verdict", state["verdict"]),
            ("Regret", descriptions.format_regret(state)),
        ]
    )
    arms = state["arms"] if show_all else select_displayed_arms(state, pinned_arm)
    console.print()
    print_table(*descriptions.format_arm_table(state, arms), text_column_count=2)
    if hidden := len(state["arms"]) - len(arms):
        console.print(f"and {hidden:,} more arms, in `pullarm show {state['name']} --all`")
    for table in build_cell_tables(state, None if show_all else SHOWN_CELLS):
        console.print(sanitize_text(f"\n{table.title}"), style="bold")
        print_table(table.headers, table.rows, text_column_count=table.text_column_count)
    return None


def print_history(state: Document, show_all: bool) -> None:
    steps = state["history"][0 if show_all else -_SHOWN_STEPS :]
    console.print()
    print_table(
        descriptions.HISTORY_HEADERS,
        map(descriptions.format_history_row, steps),
        text_column_count=3,
    )
    if hidden := len(state["history"]) - len(steps):
        console.print(f"and {hidden:,} earlier steps, with --all")


def print_facts(facts: Iterable[tuple[str, object]]) -> None:
    """Labelled lines, leaving out those without a value."""
    grid = Table.grid(padding=(0, 2))
    grid.add_column(style="dim", no_wrap=True)
    grid.add_column(overflow="fold")
    for label, value in facts:
        if value is not None:
            grid.add_row(label, sanitize_text(value))
    console.print(grid)


def select_displayed_arms(state: Document, pinned_arm: str | None = None) -> list[Document]:
    """Every arm if they are few. Else those that the state names, then those served most."""
    arms: list[Document] = state["arms"]
    if len(arms) <= SHOWN_ARMS:
        return arms
    named = {state["control"], pinned_arm, *(state["plan"]["weights"] if state["plan"] else ())}
    ranked = sorted(arms, key=lambda a: (a["name"] not in named, -a["weight"], -a["p_best"]))
    return ranked[: max(SHOWN_ARMS, len(named))]
