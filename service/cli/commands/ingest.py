"""`pullarm ingest`: send the rewards in a table."""

import sys
from collections import Counter
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from bandit.errors import InvalidInput, Unavailable
from service.cli.parsing.number_forms import parse_seconds
from service.cli.parsing.table_options import Sheets
from service.cli.process_tuning import limit_memory
from service.cli.remote import LOCAL_URL, ApiClient, Key, Name, Url
from service.cli.rendering.json_output import JsonFlag, print_json
from service.cli.rendering.output import print_table, sanitize_text

if TYPE_CHECKING:
    import polars as pl

app = typer.Typer()

_FAILED = "failed"


@app.command(rich_help_panel="Results")
def ingest(
    name: Name,
    file: Annotated[Path, Argument(help="A table whose columns are a reward's fields.")],
    column: Annotated[
        list[str] | None,
        Option(metavar="FIELD=COLUMN", help="Read a field from this column, or from none."),
    ] = None,
    metric: Annotated[str | None, Option(help="For the rows that name none.")] = None,
    load_id: Annotated[
        str, Option(help="Keeps rows without an event_id apart from equal rows of other loads.")
    ] = "",
    sheet: Sheets = None,
    retry_seconds: Annotated[
        float, Option(parser=parse_seconds, help="How long to retry an unavailable server.")
    ] = 60,
    url: Url = LOCAL_URL,
    key: Key = None,
    as_json: JsonFlag = False,
) -> None:
    """Send rewards from a table. Running it again counts nothing twice."""
    limit_memory()
    from rich.console import Console
    from rich.progress import Progress

    from bandit.tables import read_table
    from service.cli.parsing.reward_table import RewardTable
    from service.cli.reward_sender import RewardSender

    sender = RewardSender(ApiClient(url, key, "SERVE"), name, retry_seconds)
    rewards = RewardTable(
        read_table(file, sheet or ()), _parse_columns(column or []), metric, load_id
    )
    counts: Counter[str] = Counter()
    bar = Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty())
    with (
        bar,
        closing(rewards.iter_requests()) as frames,
        closing(sender.send_rows(frames)) as results,
    ):
        task = bar.add_task("Reading", total=None)
        row_count = rewards.count_rows()
        bar.update(task, description="Sending", total=row_count)
        try:
            for rows in results:
                counts.update(rows["status"].fill_null(_FAILED).to_list())
                if rows["status"].has_nulls():
                    _print_failures(rows)
                bar.advance(task, rows.height)
        except Unavailable as error:
            raise Unavailable(
                f"stopped after {counts.total():,} of {row_count:,} rows; run it again: {error}"
            ) from None
    if as_json:
        print_json(counts)
    else:
        print_table(("Status", "Rows"), ((status, f"{n:,}") for status, n in counts.most_common()))
    if counts[_FAILED]:
        raise typer.Exit(1)


def _parse_columns(items: list[str]) -> dict[str, str]:
    for item in items:
        if "=" not in item:
            raise InvalidInput(f"--column: write {item!r} as FIELD=COLUMN")
    return {field: name for field, _, name in (item.partition("=") for item in items)}


def _print_failures(rows: pl.DataFrame) -> None:
    """Consecutive rows with the same error share a line."""
    from bandit.tables import describe_row

    runs = rows.with_columns(run=rows["error"].rle_id()).drop_nulls("error").partition_by("run")
    for run in runs:
        last = f" to {describe_row(run, -1)}" if run.height > 1 else ""
        print(sanitize_text(f"{describe_row(run)}{last}: {run[0, 'error']}"), file=sys.stderr)
