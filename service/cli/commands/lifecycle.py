"""The commands for lifecycle steps: arms, the freeze, the conclusion and the next round."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

from bandit.errors import InvalidInput
from service.cli.parsing import number_forms as forms
from service.cli.parsing.documents import parse_json, read_document
from service.cli.parsing.named_numbers import parse_named_numbers, parse_numbers, split_items
from service.cli.remote import LOCAL_URL, ApiClient, Document, Key, Name, Url
from service.cli.rendering.json_output import JsonFlag
from service.cli.rendering.state_text import print_state

app = typer.Typer()
_PANEL = "Steps"

Arm = Annotated[str, Argument(help="The arm's name.", show_default=False)]


class Design(StrEnum):
    FIXED = "fixed"
    SEQUENTIAL = "sequential"


class Correction(StrEnum):
    HOLM = "holm"
    BONFERRONI = "bonferroni"
    BENJAMINI_HOCHBERG = "benjamini-hochberg"
    NONE = "none"


def _build_plan_option(text: str, default: str | bool = False, **options: Any) -> Any:
    return Option(help=text, show_default=default, rich_help_panel="Plan", **options)


@app.command(rich_help_panel=_PANEL)
def add_arm(
    name: Name,
    arm: Arm,
    payload: Annotated[
        str | None, Option(metavar="JSON", help="What callers receive with the arm.")
    ] = None,
    prior: Annotated[
        str, Option(metavar="ALPHA,BETA", help="A Beta prior. By default it is fitted.")
    ] = "",
    url: Url = LOCAL_URL,
    key: Key = None,
    as_json: JsonFlag = False,
) -> None:
    """Add an arm while exploring. The others keep what they learned."""
    body: Document = {"name": arm}
    if payload is not None:
        try:
            body["payload"] = parse_json(payload)
        except (ValueError, RecursionError) as error:
            raise InvalidInput(f"--payload is not JSON: {error}") from None
    if prior:
        if len(pair := split_items([prior])) != 2:
            raise InvalidInput(f"--prior takes ALPHA,BETA, such as 4,96, not {prior!r}")
        body["prior"] = dict(zip(("alpha", "beta"), parse_numbers(pair, "--prior"), strict=True))
    print_state(ApiClient(url, key).post_json(name, "arms", body=body), as_json, pinned_arm=arm)


@app.command(rich_help_panel=_PANEL)
def retire_arm(
    name: Name, arm: Arm, url: Url = LOCAL_URL, key: Key = None, as_json: JsonFlag = False
) -> None:
    """Stop serving an arm while exploring."""
    state = ApiClient(url, key).request_json("PATCH", name, "arms", arm, body={"active": False})
    print_state(state, as_json, pinned_arm=arm)


@app.command(rich_help_panel=_PANEL)
def restore_arm(
    name: Name, arm: Arm, url: Url = LOCAL_URL, key: Key = None, as_json: JsonFlag = False
) -> None:
    """Serve a retired arm again, with what it had learned."""
    state = ApiClient(url, key).request_json("PATCH", name, "arms", arm, body={"active": True})
    print_state(state, as_json, pinned_arm=arm)


@app.command(rich_help_panel=_PANEL)
def change_arms(
    name: Name,
    add: Annotated[list[str] | None, Option(metavar="ARM", help="Add it. Repeats.")] = None,
    retire: Annotated[list[str] | None, Option(metavar="ARM", help="Retire it. Repeats.")] = None,
    restore: Annotated[list[str] | None, Option(metavar="ARM", help="Restore it. Repeats.")] = None,
    file: Annotated[
        Path | None, Option(help="The lists add, retire and restore. Added arms may have payloads.")
    ] = None,
    url: Url = LOCAL_URL,
    key: Key = None,
    as_json: JsonFlag = False,
) -> None:
    """Add, retire and restore many arms in one step, while exploring."""
    if bool(add or retire or restore) == bool(file):
        raise InvalidInput("give --add, --retire or --restore, or else --file, but not both")
    flags = {"add": add or [], "retire": retire or [], "restore": restore or []}
    body = read_document(file) if file else flags
    print_state(ApiClient(url, key).post_json(name, "change-arms", body=body), as_json)


@app.command("freeze", rich_help_panel=_PANEL)
def freeze_round(
    name: Name,
    mde: Annotated[
        float | None,
        _build_plan_option(
            "The absolute effect to detect on the primary metric. Required.",
            parser=forms.parse_effect,
        ),
    ] = None,
    winner: Annotated[
        str | None,
        _build_plan_option("The arm to test.", "highest P(best), or `policy` if one is learned"),
    ] = None,
    significance: Annotated[
        float | None, _build_plan_option("Two-sided.", "0.05", parser=forms.parse_significance)
    ] = None,
    power: Annotated[
        float | None,
        _build_plan_option("The chance of detecting the mde.", "0.8", parser=forms.parse_number),
    ] = None,
    weights: Annotated[
        list[str] | None,
        _build_plan_option(
            "The tested arms: a=90,b=10, or a flag for each.", "even", metavar="ARM=SHARE"
        ),
    ] = None,
    design: Annotated[
        Design | None, _build_plan_option("Sequential may end early.", "fixed")
    ] = None,
    min_duration_seconds: Annotated[
        float | None,
        _build_plan_option("Enrol for at least this long.", "28 days", parser=forms.parse_seconds),
    ] = None,
    burn_in_seconds: Annotated[
        float | None,
        _build_plan_option(
            "Start each unit's window this much later.", "0", parser=forms.parse_seconds
        ),
    ] = None,
    practical_effect: Annotated[
        float | None,
        _build_plan_option(
            "The least effect worth shipping.", "the mde", parser=forms.parse_effect
        ),
    ] = None,
    baseline: Annotated[
        float | None,
        _build_plan_option("Control's mean.", "from explore", parser=forms.parse_number),
    ] = None,
    variance: Annotated[
        float | None,
        _build_plan_option("Per unit, unless the metric is binary.", parser=forms.parse_number),
    ] = None,
    correction: Annotated[
        Correction | None, _build_plan_option("For multiple comparisons.", "holm")
    ] = None,
    plan: Annotated[Path | None, Option(help="The plan, from a file. Flags win.")] = None,
    dry_run: Annotated[
        bool, Option("--dry-run", help="Show the plan and its expected end, and change nothing.")
    ] = False,
    url: Url = LOCAL_URL,
    key: Key = None,
    as_json: JsonFlag = False,
) -> None:
    """Stop exploring and start a fixed-split test of the winner against control."""
    if weights and len(weights) == 1:  # a plan needs two arms, so one flag holds them all
        weights = split_items(weights)
    flags = {
        "mde": mde,
        "winner": winner,
        "significance": significance,
        "power": power,
        "weights": parse_named_numbers(weights, "--weights") if weights else None,
        "design": design,
        "min_duration_seconds": min_duration_seconds,
        "burn_in_seconds": burn_in_seconds,
        "practical_effect": practical_effect,
        "baseline": baseline,
        "variance": variance,
        "correction": correction,
    }
    body = read_document(plan) if plan else {}
    body |= {field: value for field, value in flags.items() if value is not None}
    if not body:
        raise InvalidInput("give --mde, the absolute effect to detect, or --plan FILE")
    print_state(ApiClient(url, key).post_json(name, "freeze", body=body, dry_run=dry_run), as_json)


@app.command("conclude", rich_help_panel=_PANEL)
def conclude_round(
    name: Name,
    arm: Arm,
    note: Annotated[str | None, Option(help="Why, for the history.")] = None,
    url: Url = LOCAL_URL,
    key: Key = None,
    as_json: JsonFlag = False,
) -> None:
    """Give everyone one arm, or the learned `policy`. Conclude again with another to roll back."""
    print_state(
        ApiClient(url, key).post_json(name, "conclude", body={"arm": arm, "note": note}), as_json
    )


@app.command("next-round", rich_help_panel=_PANEL)
def start_next_round(
    name: Name,
    arms: Annotated[list[str] | None, Argument(help="The challengers' names.")] = None,
    file: Annotated[Path | None, Option(help="A file whose `arms` may have payloads.")] = None,
    url: Url = LOCAL_URL,
    key: Key = None,
    as_json: JsonFlag = False,
) -> None:
    """Explore again, with the concluded arm or policy as control."""
    if bool(arms) == bool(file):
        raise InvalidInput("name the challengers, or give them in --file, but not both")
    body = read_document(file) if file else {"arms": arms}
    print_state(ApiClient(url, key).post_json(name, "next-round", body=body), as_json)


@app.command("pause", rich_help_panel=_PANEL)
def pause_round(
    name: Name, url: Url = LOCAL_URL, key: Key = None, as_json: JsonFlag = False
) -> None:
    """Give everyone control, unrecorded, and stop the plan's clock."""
    print_state(ApiClient(url, key).post_json(name, "pause"), as_json)


@app.command("resume", rich_help_panel=_PANEL)
def resume_round(
    name: Name, url: Url = LOCAL_URL, key: Key = None, as_json: JsonFlag = False
) -> None:
    """End a pause."""
    print_state(ApiClient(url, key).post_json(name, "resume"), as_json)
