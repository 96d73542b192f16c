"""`pullarm apply` and `pullarm schema`: definitions that are kept in version control."""

import json
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from bandit.errors import InvalidInput, PullarmError
from service.cli.parsing.documents import read_definition
from service.cli.remote import LOCAL_URL, ApiClient, Document, Key, Url
from service.cli.rendering.json_output import JsonFlag, print_json
from service.cli.rendering.output import console, sanitize_text

app = typer.Typer()
_PANEL = "Experiments"


@app.command("apply", rich_help_panel=_PANEL)
def apply_definitions(
    files: Annotated[list[Path], Argument(help="Definitions: JSON, TOML or YAML. - reads stdin.")],
    dry_run: Annotated[
        bool, Option("--dry-run", help="Print the differences, and change nothing.")
    ] = False,
    url: Url = LOCAL_URL,
    key: Key = None,
    as_json: JsonFlag = False,
) -> None:
    """Create each file's experiment, or change it to match, and print the differences."""
    definitions = _read_definitions(files)
    client = ApiClient(url, key)
    if len(definitions) > 1 and not dry_run:  # so that one rejected file stops all of them
        for path, definition in definitions:
            _put_definition(client, path, definition, dry_run=True)
    for path, definition in definitions:
        result = _put_definition(client, path, definition, dry_run)
        if as_json:
            print_json(result)
        else:
            _print_changes(definition["name"], result["changes"], dry_run)


@app.command("schema", rich_help_panel=_PANEL)
def print_schema() -> None:
    """Print the JSON Schema of a definition, for an editor."""
    from bandit.experiment import Experiment

    schema = Experiment.model_json_schema()
    schema["properties"]["$schema"] = {"type": "string"}
    print_json({"$schema": "https://json-schema.org/draft/2020-12/schema", **schema})


def _read_definitions(files: list[Path]) -> list[tuple[Path, Document]]:
    definitions: dict[str, tuple[Path, Document]] = {}
    for path in files:
        definition = read_definition(path)
        if not isinstance(name := definition.get("name"), str):
            raise InvalidInput(f"{path}: name: must be text, got {name!r:.80}")
        if name in definitions:
            raise InvalidInput(f"{definitions[name][0]} and {path} both define {name!r}")
        definitions[name] = (path, definition)
    return list(definitions.values())


def _put_definition(client: ApiClient, path: Path, definition: Document, dry_run: bool) -> Document:
    try:
        return client.request_json("PUT", definition["name"], body=definition, dry_run=dry_run)
    except PullarmError as error:
        raise PullarmError(f"{path}: {error}", code=error.code) from None


def _print_changes(name: str, changes: list[Document], dry_run: bool) -> None:
    summary = f"{len(changes):,} change{'s' * (len(changes) > 1)}" if changes else "no changes"
    suffix = " (dry run)" * dry_run
    console.print(sanitize_text(f"{name}: {summary}{suffix}"), style="bold", soft_wrap=True)
    for change in changes:
        console.print(sanitize_text(f"  {_format_change(change)}"), soft_wrap=True)


def _format_change(change: Document) -> str:
    field = change["field"]
    old, new = (json.dumps(change[side], ensure_ascii=False) for side in ("old", "new"))
    match change["action"]:
        case "create":
            return f"+ create {new}"
        case "set":
            return f"~ {field}: {old} -> {new}"
        case "retire":
            return f"- {field}: retire {old}"
        case action:
            return f"+ {field}: {action} {new}"
