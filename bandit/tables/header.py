"""Find the header among the first rows of delimited text or of a sheet."""

import re
from collections import Counter
from collections.abc import Sequence

from bandit.errors import InvalidInput
from bandit.tables.reserved import RESERVED_COLUMNS

SAMPLE_ROW_COUNT = 60  # the header must be among this many first rows


def find_header(rows: Sequence[Sequence[str]], source_name: str) -> tuple[int, list[str]]:
    """Return the index and the column names of the first of `rows` that spans the table.

    `source_name` names the file or sheet in an error.
    """
    filled = [[index for index, cell in enumerate(row) if cell.strip()] for row in rows]
    widths = {index: cells[-1] + 1 for index, cells in enumerate(filled) if cells}
    if not widths:
        raise InvalidInput(f"{source_name} is empty")
    table_width = _infer_table_width(rows, widths)
    indent = min(filled[index][0] for index in widths)
    spanning = (
        index
        for index, width in widths.items()
        if width >= table_width and 2 * len(filled[index]) > table_width - indent
    )
    header = next(spanning, min(widths))
    # A row with numbers under a row of names is data that is wider than its header.
    if header and len(filled[header - 1]) > 1 and _contains_number(rows[header]):
        header -= 1
    names = [cell.strip() for cell in rows[header][: widths[header]]]
    name_counts = Counter([*names, "", *RESERVED_COLUMNS])
    return header, [
        name if name_counts[name] == 1 else f"{name} (column {number})".lstrip()
        for number, name in enumerate(names, 1)
    ]


def _infer_table_width(rows: Sequence[Sequence[str]], widths: dict[int, int]) -> int:
    """The most frequent row width, not counting a title, which may have more rows than the data."""

    def get_modal_width(start: int) -> int:
        counts = Counter(width for index, width in widths.items() if index >= start)
        return max(counts, key=lambda width: (counts[width], width))

    # Rows above a row of names are a title if that row's width is the most frequent from there on.
    headed_widths = [
        width
        for index, width in list(widths.items())[:-1]
        if not _contains_number(rows[index]) and get_modal_width(index) == width
        if width in (widths.get(index + 1), widths.get(index + 2))
    ]
    return max([get_modal_width(0), *headed_widths])


def _contains_number(row: Sequence[str]) -> bool:
    return any(re.fullmatch(r"\s*-?[0-9][0-9.,]*\s*", cell) for cell in row)
