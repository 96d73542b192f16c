"""`pullarm backup` and `pullarm restore`."""

from datetime import UTC
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from service.cli.parsing.data_directories import DataDir, LogDir, resolve_data_directories
from service.cli.rendering.json_output import JsonFlag, print_json
from service.cli.rendering.output import console, sanitize_text

if TYPE_CHECKING:
    from service.runtime.backup import Backup

app = typer.Typer()


@app.command(rich_help_panel="Run")
def backup(
    directory: Annotated[Path, typer.Argument(help="A new or empty directory.")],
    data_dir: DataDir = None,
    log_dir: LogDir = None,
    as_json: JsonFlag = False,
) -> None:
    """Copy the private Redis and the event log, whether or not the service is running."""
    from service.runtime.backup import create_backup

    _print_result(
        "Backed up",
        create_backup(*resolve_data_directories(data_dir, log_dir), directory.resolve()),
        as_json,
    )


@app.command(rich_help_panel="Run")
def restore(
    directory: Annotated[Path, typer.Argument(help="What `pullarm backup` made.")],
    data_dir: DataDir = None,
    log_dir: LogDir = None,
    as_json: JsonFlag = False,
) -> None:
    """Fill an empty data directory from a backup."""
    from service.runtime.backup import restore_backup

    _print_result(
        "Restored",
        restore_backup(directory.resolve(), *resolve_data_directories(data_dir, log_dir)),
        as_json,
    )


def _print_result(action: str, result: Backup, as_json: bool) -> None:
    if as_json:
        return print_json(result)
    timestamp = f"{result.taken_at.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
    size = f"{result.files:,} files, {result.bytes / 1e6:,.1f} MB"
    return console.print(
        sanitize_text(f"{action} the data of {timestamp} ({size} in {result.folder}).")
    )
