"""The `--json` option and its output."""

from typing import Annotated

import orjson
import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]


def print_json(document: object) -> None:
    """Print `document`, which may hold dictionaries, dataclasses and numpy values, as JSON."""
    options = orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY | orjson.OPT_UTC_Z
    print(orjson.dumps(document, option=options).decode())
