"""The options that the commands which read a table share."""

from typing import Annotated

import typer

from service.cli.parsing.named_numbers import parse_named_texts, parse_option
from service.cli.parsing.number_forms import parse_number

Sheets = Annotated[
    list[str] | None,
    typer.Option("--sheet", metavar="NAME", help="A workbook's sheet to read. Repeats."),
]
IndependentRows = Annotated[
    bool, typer.Option("--independent-rows", help="Rows that share an id are separate units.")
]
Caps = Annotated[
    list[str] | None,
    typer.Option(
        "--cap",
        metavar="METRIC=VALUE",
        help="The most that a unit's total counts: 500, or 99.9% of the non-zero totals.",
    ),
]


def parse_caps(items: list[str] | None) -> dict[str, dict[str, float]]:
    """Return the `--cap` `items` as values by metric, under `cap` and `cap_percentile`."""
    settings: dict[str, dict[str, float]] = {"cap": {}, "cap_percentile": {}}
    for name, text in parse_named_texts(items or (), "--cap", "METRIC=VALUE").items():
        number = text.strip().removesuffix("%")
        field = "cap" if number == text.strip() else "cap_percentile"
        settings[field][name] = parse_option(number, "--cap", parse_number)
    return settings
