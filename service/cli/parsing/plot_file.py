"""The `--plot` option, whose file is checked before any work is done."""

from pathlib import Path
from typing import Annotated

import typer

from bandit.errors import InvalidInput


def _validate_path(path: Path | None) -> Path | None:
    if path and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InvalidInput(f"the plot's name must end in .png, .svg or .pdf, not {path.name!r}")
    if path and not path.parent.is_dir():
        raise InvalidInput(f"the plot's directory {path.parent} does not exist")
    return path


PlotFile = Annotated[
    Path | None,
    typer.Option(
        "--plot", help="Draw it to a PNG, SVG or PDF.", metavar="FILE", callback=_validate_path
    ),
]
