"""`pullarm create`, `list`, `show`, `change`, `delete` and `assignment`: the registry."""

import json
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from bandit.errors import InvalidInput
from service.cli.parsing.documents import read_definition, read_document
from service.cli.parsing.named_numbers import parse_numbers
from service.cli.remote import LOCAL_URL, ApiClient, Document, Key, Name, Url
from service.cli.rendering import state_descriptions as descriptions
from service.cli.rendering.json_output import JsonFlag, print_json
from service.cli.rendering.output import console, print_table, sanitize_text
from service.cli.rendering.state_text import print_facts, print_history, print_state

app = typer.Typer()
PAGE_SIZE = 250
_PANEL = "Experiments"


class Phase(StrEnum):
    EXPLORE = "explore"
    CONFIRM = "confirm"
    CONCLUDED = "concluded"


class Clearable(StrEnum):
    HYPOTHESIS = "hypothesis"
    DECISION = "decision"
    OVERRIDES = "overrides"
    AUTO_FREEZE = "auto_freeze"


@app.command("create", rich_help_panel=_PANEL)
def create_experiment(
    file: Annotated[Path, Argument(help="The definition: JSON, TOML or YAML. - reads stdin.")],
    warm_start: Annotated[
        str | None,
        Option(metavar="TABLE", help="Earlier traffic: an event log, or arm, trials, successes."),
    ] = None,
    url: Url = LOCAL_URL,
    key: Key = None,
    as_json: JsonFlag = False,
) -> None:
    """Define an experiment from a file. Repeating it changes nothing."""
    definition = read_definition(file)
    if warm_start is not None:
        from bandit.experiment import Experiment
        from bandit.validation import parse
        from service.cli.parsing.warm_start import read_warm_start

        counts, skipped = read_warm_start(warm_start, parse(Experiment, definition))
        definition["warm_start"] = counts
        if skipped and not as_json:
            names = descriptions.format_list(skipped)
            console.print(sanitize_text(f"--warm-start skips arms that are not defined: {names}"))
    print_state(ApiClient(url, key).post_json(body=definition), as_json)


@app.command("list", rich_help_panel=_PANEL)
def list_experiments(
    search: Annotated[
        str | None, Option(help="Words to find in names, arms, hypotheses, decisions and notes.")
    ] = None,
    phase: Annotated[Phase | None, Option(help="Only those in this phase.")] = None,
    url: Url = LOCAL_URL,
    key: Key = None,
    as_json: JsonFlag = False,
) -> None:
    """List the experiments, or search them."""
    client, after = ApiClient(url, key), ""
    found: list[Any] = []
    while after is not None:
        page = client.get_json(after=after, search=search, phase=phase, limit=PAGE_SIZE)
        found += page["experiments"] if as_json else map(_format_summary_row, page["experiments"])
        after = page["next"]
    if as_json:
        print_json({"experiments": found})
    elif found:
        headers = ["name", "phase", "leader", "verdict", "round", "arms", "trials"]
        print_table(headers, found, text_column_count=4)
    else:
        console.print("No experiment matches." if search or phase else "There are no experiments.")


@app.command("show", rich_help_panel=_PANEL)
def show_experiment(
    name: Name,
    show_all: Annotated[bool, Option("--all", help="Every arm and every step.")] = False,
    markdown: Annotated[
        bool, Option("--markdown", help="Print the record of every round, in Markdown.")
    ] = False,
    url: Url = LOCAL_URL,
    key: Key = None,
    as_json: JsonFlag = False,
) -> None:
    """Show an experiment's arms, plan and history."""
    if markdown and as_json:
        raise InvalidInput("give --markdown or --json, not both")
    client = ApiClient(url, key)
    state = client.get_json(name)
    if markdown:
        from service.cli.rendering.record_markdown import format_record

        tested = [each["round"] for each in (*state["past_rounds"], state) if each["plan"]]
        print(
            format_record(
                state, {each: client.get_json(name, "report", round=each) for each in tested}
            )
        )
        return
    print_state(state, as_json, show_all=show_all)
    if not as_json:
        print_history(state, show_all)


@app.command("change", rich_help_panel=_PANEL)
def change_fields(
    name: Name,
    traffic: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="A wider range of the surface: 0,50%.")
    ] = None,
    hypothesis: Annotated[str | None, Option(help="What is expected, and why.")] = None,
    decision: Annotated[str | None, Option(help="The decision that the result informs.")] = None,
    override: Annotated[
        list[str] | None, Option(metavar="UNIT=ARM", help="Force one more unit, for QA. Repeats.")
    ] = None,
    clear: Annotated[list[Clearable] | None, Option(help="Empty this field. Repeats.")] = None,
    file: Annotated[
        Path | None, Option(help="These fields or auto_freeze, from a file. Flags win.")
    ] = None,
    url: Url = LOCAL_URL,
    key: Key = None,
    as_json: JsonFlag = False,
) -> None:
    """Widen the traffic, or change the hypothesis, decision, overrides or auto_freeze."""
    client = ApiClient(url, key)
    changes = (read_document(file) if file else {}) | dict.fromkeys(map(str, clear or ()))
    prose = {"hypothesis": hypothesis, "decision": decision}
    changes |= {field: text for field, text in prose.items() if text is not None}
    if traffic is not None:
        if traffic.count(",") != 1:
            raise InvalidInput(f"--traffic takes LOW,HIGH, such as 0,0.5, not {traffic!r}")
        changes["traffic"] = parse_numbers(traffic.split(","), "--traffic")
    headers = {}
    if override:
        state = client.get_json(name)
        headers["if-match"] = state["etag"]  # or a concurrent change of overrides would be lost
        kept = changes.get("overrides", state["overrides"])
        added = dict(_parse_override(pair, state) for pair in override)
        changes["overrides"] = kept | added if isinstance(kept, dict) else kept or added
    if not changes:
        raise InvalidInput("say what to change; `pullarm change --help` lists the flags")
    print_state(client.request_json("PATCH", name, body=changes, headers=headers), as_json)


@app.command("delete", rich_help_panel=_PANEL)
def delete_experiment(
    name: Name, url: Url = LOCAL_URL, key: Key = None, as_json: JsonFlag = False
) -> None:
    """Remove a concluded experiment and its reports. Its events and exports go to the log."""
    ApiClient(url, key).request_json("DELETE", name)
    if as_json:
        print_json({"deleted": name})
    else:
        console.print(sanitize_text(f"Deleted {name}. Its events and exports are kept in the log."))


@app.command("assignment", rich_help_panel=_PANEL)
def show_assignment(
    name: Name,
    unit_id: Annotated[str, Argument(help="The unit to look up.")],
    url: Url = LOCAL_URL,
    key: Key = None,
    as_json: JsonFlag = False,
) -> None:
    """Look up the arm that a unit holds. Looking records nothing."""
    decision = ApiClient(url, key, right="SERVE").get_json(name, "assignment", unit_id=unit_id)
    if as_json:
        print_json(decision)
        return
    if decision["payload"] is not None:
        decision["payload"] = json.dumps(decision["payload"], ensure_ascii=False)
    print_facts((f, decision[f]) for f in ("arm", "payload", "phase", "propensity", "decision_id"))


def _format_summary_row(state: Document) -> list[object]:
    leader = descriptions.get_leader(state)
    return [
        state["name"],
        descriptions.format_status(state),
        leader and f"{leader['name']} ({leader['p_best']:.0%})",
        state["verdict"],
        state["round"],
        f"{len(state['arms']):,}",
        f"{sum(arm['trials'] for arm in state['arms']):,}",
    ]


def _parse_override(pair: str, state: Document) -> tuple[str, str]:
    """A unit's id and an arm's name may both hold `=`, so the arm is found by its name."""
    arms = [arm["name"] for arm in state["arms"]]
    if named := [arm for arm in arms if pair.endswith(f"={arm}")]:
        arm = max(named, key=len)
        return pair.removesuffix(f"={arm}"), arm
    raise InvalidInput(
        f"--override takes UNIT=ARM, not {pair!r} (arms: {descriptions.format_list(arms)})"
    )
