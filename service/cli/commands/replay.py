"""`pullarm replay`: what other policies would have earned on a logged run."""

from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from bandit.errors import InvalidInput
from service.cli.parsing.named_numbers import parse_named_numbers, split_items
from service.cli.parsing.number_forms import parse_integer, parse_number
from service.cli.parsing.policy_names import PolicyName, build_policies, build_policy_option
from service.cli.parsing.table_options import Sheets
from service.cli.rendering.json_output import JsonFlag, print_json
from service.cli.rendering.replay_text import print_replay

app = typer.Typer()

_FILE = "For a file"
_SERVER = "For the server's log"


@app.command(rich_help_panel="Analyse")
def replay(
    log: Annotated[
        str,
        Argument(help="The server's log directory or URL, or a table of decisions."),
    ],
    weights: Annotated[
        list[str] | None,
        Option(metavar="ARM=SHARE", help="Also evaluate this split: old=0.2,new=0.8."),
    ] = None,
    mapping: Annotated[
        Path | None,
        Option(help="Also evaluate this table of segment values, each row with its arm."),
    ] = None,
    slate: Annotated[
        list[str] | None,
        Option(metavar="ARMS", help="Also evaluate this list, one arm for each position: a,b,c."),
    ] = None,
    by: Annotated[
        list[str] | None,
        Option(metavar="SEGMENT", help="Also evaluate within each of its values. Repeats."),
    ] = None,
    policy: Annotated[
        list[PolicyName] | None,
        build_policy_option("Also replay it as it learns; best on an even split's log."),
    ] = None,
    arm_column: Annotated[str | None, Option(help="The arm served.", rich_help_panel=_FILE)] = None,
    reward_column: Annotated[
        str | None, Option(help="What it earned.", rich_help_panel=_FILE)
    ] = None,
    propensity_column: Annotated[
        str | None, Option(help="The probability with which it was drawn.", rich_help_panel=_FILE)
    ] = None,
    target_column: Annotated[
        str | None, Option(help="A candidate policy's probability of it.", rich_help_panel=_FILE)
    ] = None,
    unit_column: Annotated[
        str | None, Option(help="The user, who may have many rows.", rich_help_panel=_FILE)
    ] = None,
    position_column: Annotated[
        str | None, Option(help="The item's position in its slate.", rich_help_panel=_FILE)
    ] = None,
    goal: Annotated[
        Literal["higher", "lower"] | None,
        Option(help="Which reward is better.", show_default="higher", rich_help_panel=_FILE),
    ] = None,
    sheet: Sheets = None,
    experiment: Annotated[
        str | None, Option(help="Needed if there are several.", rich_help_panel=_SERVER)
    ] = None,
    round_number: Annotated[
        int | None,
        Option(
            "--round", parser=parse_integer, help="The latest by default.", rich_help_panel=_SERVER
        ),
    ] = None,
    phase: Annotated[
        str | None,
        Option(help="explore or confirm; the first by default.", rich_help_panel=_SERVER),
    ] = None,
    metric: Annotated[
        str | None, Option(help="The optimised metric by default.", rich_help_panel=_SERVER)
    ] = None,
    since: Annotated[
        str | None,
        Option(help="An ISO time; UTC unless it has an offset.", rich_help_panel=_SERVER),
    ] = None,
    until: Annotated[str | None, Option(help="Likewise.", rich_help_panel=_SERVER)] = None,
    confidence: Annotated[float, Option(parser=parse_number, help="Of the intervals.")] = 0.95,
    seed: Annotated[int, Option(parser=parse_integer, help="For rejection replay.")] = 0,
    as_json: JsonFlag = False,
) -> None:
    """Estimate from a log what each arm, an even split or another policy would have earned."""
    from bandit.storage import is_url
    from simulations.logged import LogSelection, read_server_log
    from simulations.logged_tables import read_decisions, read_mapping
    from simulations.replay import replay as evaluate_policies

    split = parse_named_numbers(split_items(weights), "--weights") if weights else None
    selection = LogSelection(
        experiment, round_number, phase, metric, _parse_time(since), _parse_time(until)
    )
    rules = read_mapping(mapping) if mapping else []
    segments = list(dict.fromkeys([*(by or []), *(name for rule in rules for name in rule.where)]))
    columns = {
        "arm": arm_column,
        "reward": reward_column,
        "propensity": propensity_column,
        "target": target_column,
        "unit": unit_column,
        "position": position_column,
    }
    if is_url(log) or Path(log).is_dir():
        if any(columns.values()) or goal:
            raise InvalidInput(
                "--goal and the column options are for a file; for a log directory use --metric"
            )
        decisions = read_server_log(log, selection, segments)
    elif selection != LogSelection() and Path(log).exists():
        raise InvalidInput(
            "--experiment, --round, --phase, --metric, --since and --until are for a log directory"
        )
    else:
        decisions = read_decisions(log, **columns, segments=segments, sheets=sheet or ())
        decisions = replace(decisions, goal=goal or "higher")
    # The even split learns nothing, and is always evaluated.
    learners = build_policies(name for name in policy or [] if name != PolicyName.UNIFORM)
    result = evaluate_policies(
        decisions,
        split,
        mapping=rules,
        slate=split_items(slate or []),
        by=by or [],
        learners=learners,
        confidence=confidence,
        seed=seed,
    )
    if as_json:
        print_json(result)
    else:
        print_replay(result, decisions)


def _parse_time(text: str | None) -> datetime | None:
    if text is None:
        return None
    try:
        timestamp = datetime.fromisoformat(text)
    except ValueError:
        raise InvalidInput(f"{text!r} is not a time such as 2026-01-31T14:05") from None
    return timestamp.astimezone(UTC) if timestamp.tzinfo else timestamp.replace(tzinfo=UTC)
