"""`pullarm report`, `holdout`, `timeline` and `export`: what an experiment has found."""

import sys
from collections.abc import Iterable
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from typer import Option

from bandit.errors import InvalidInput
from service.cli.remote import LOCAL_URL, ApiClient, Document, Key, Name, RoundNumber, Url
from service.cli.rendering.holdout_text import print_holdout
from service.cli.rendering.json_output import JsonFlag, print_json
from service.cli.rendering.output import console, print_table, sanitize_text
from service.cli.rendering.report_text import print_report
from service.cli.rendering.served_report import as_report
from service.cli.rendering.state_descriptions import format_timestamp
from service.cli.signals import exit_on_signals

app = typer.Typer()
_PANEL = "Results"


class Format(StrEnum):
    CSV = "csv"
    PARQUET = "parquet"


_FORMATS = {".csv": Format.CSV, ".parquet": Format.PARQUET, ".pq": Format.PARQUET}


@app.command(rich_help_panel=_PANEL)
def report(
    name: Name,
    round_number: RoundNumber = None,
    url: Url = LOCAL_URL,
    key: Key = None,
    as_json: JsonFlag = False,
) -> None:
    """Report on the test: its verdict, or what it still needs."""
    document = ApiClient(url, key).get_json(name, "report", round=round_number)
    if as_json:
        print_json(document)
    else:
        print_report(as_report(document))


@app.command(rich_help_panel=_PANEL)
def holdout(name: Name, url: Url = LOCAL_URL, key: Key = None, as_json: JsonFlag = False) -> None:
    """Show what the served units gained over the holdout, to date and by week."""
    document = ApiClient(url, key).get_json(name, "holdout")
    if as_json:
        print_json(document)
    else:
        print_holdout(document)


@app.command(rich_help_panel=_PANEL)
def timeline(name: Name, url: Url = LOCAL_URL, key: Key = None, as_json: JsonFlag = False) -> None:
    """Show how traffic and regret moved while exploring."""
    document = ApiClient(url, key).get_json(name, "timeline")
    if as_json:
        print_json(document)
    elif document["points"]:
        rows = (_format_timeline_row(point, document["arms"]) for point in document["points"])
        print_table(
            ["when", "served most", "share", "P(best)", "trials", "regret"],
            rows,
            text_column_count=2,
        )
    else:
        console.print("There are no trials yet.")


@app.command(rich_help_panel=_PANEL)
def export(
    name: Name,
    output: Annotated[
        Path, Option("--output", "-o", help="A .csv or .parquet file.", show_default="stdout")
    ] = Path("-"),
    kind: Annotated[
        Format | None, Option("--format", help="By default the file's extension, or CSV.")
    ] = None,
    round_number: RoundNumber = None,
    url: Url = LOCAL_URL,
    key: Key = None,
    as_json: JsonFlag = False,
) -> None:
    """Save one row for each unit of the test."""
    piped = str(output) == "-"
    kind = kind or (Format.CSV if piped else _FORMATS.get(output.suffix.lower()))
    if kind is None:
        raise InvalidInput(f"end {output.name!r} with .csv or .parquet, or give --format")
    chunks = ApiClient(url, key).stream_response(
        "GET", name, "export", format=kind, round=round_number
    )
    if piped:
        if as_json or (kind is Format.PARQUET and sys.stdout.isatty()):
            raise InvalidInput(f"{'--json' if as_json else 'Parquet'} needs --output FILE")
        sys.stdout.buffer.writelines(chunks)
        sys.stdout.flush()
        return
    size = _save_chunks(chunks, output)
    if as_json:
        print_json({"path": str(output), "format": kind, "bytes": size})
    else:
        console.print(sanitize_text(f"Wrote {size:,} bytes to {output}."))


def _save_chunks(chunks: Iterable[bytes], output: Path) -> int:
    """The file appears whole or not at all, and one that it replaces keeps its permissions."""
    path = output.resolve()
    if not path.parent.is_dir() or (path.exists() and not path.is_file()):
        raise InvalidInput(f"cannot write {output}: name a file in a folder that exists")
    try:
        with (
            exit_on_signals(),
            TemporaryDirectory(prefix=".pullarm-", dir=path.parent) as directory,
        ):
            temporary_path = Path(directory, path.name)
            with temporary_path.open("wb") as file:
                file.writelines(chunks)
            if path.exists():
                temporary_path.chmod(path.stat().st_mode)
            return temporary_path.replace(path).stat().st_size
    except OSError as error:
        raise InvalidInput(f"cannot write {output}: {error.strerror}") from None


def _format_timeline_row(point: Document, arms: list[str]) -> list[str | None]:
    most = point["share"].index(max(point["share"]))
    return [
        format_timestamp(point["at"]),
        arms[most],
        f"{point['share'][most]:.1%}",
        point["p_best"] and f"{point['p_best'][most]:.1%}",
        f"{point['trials']:,}",
        f"{point['regret']:,.1f}",
    ]
