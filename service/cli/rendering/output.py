"""Print text and tables to the terminal."""

import re
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

# Markup is off so that users' text prints as it is. A pipe has no width to wrap at.
console = Console(markup=False, highlight=False, emoji=False)
if not console.is_terminal:
    console.width = 200

_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def sanitize_text(value: object) -> Text:
    """Convert `value` to text, replacing the control characters that a terminal would execute."""
    return Text(_CONTROL.sub("\N{REPLACEMENT CHARACTER}", "-" if value is None else str(value)))


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], text_column_count: int = 1
) -> None:
    """Print `rows` under `headers`, the first `text_column_count` columns aligned left."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for index, header in enumerate(headers):
        table.add_column(
            sanitize_text(header),
            justify="left" if index < text_column_count else "right",
            overflow="fold",
        )
    for row in rows:
        table.add_row(*map(sanitize_text, row))
    console.print(table)
