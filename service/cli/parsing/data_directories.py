"""Where the service keeps its data, for every command that reaches it on disk."""

from pathlib import Path
from typing import Annotated

import typer
from platformdirs import user_data_path

DataDir = Annotated[
    Path | None,
    typer.Option(envvar="PULLARM_DATA_DIR", help="By default, in the user's data folder."),
]
LogDir = Annotated[
    str | None,
    typer.Option(
        envvar="PULLARM_LOG_DIR",
        help="The event log, shared by replicas: a path, or an s3://, gs:// or az:// URL. "
        "By default DATA_DIR/log.",
    ),
]


def resolve_data_directories(data_dir: Path | None, log_dir: str | None) -> tuple[Path, str]:
    """Return `data_dir` and `log_dir` with defaults filled in and paths made absolute."""
    from bandit.storage import is_url

    data_dir = (data_dir or user_data_path("pullarm")).resolve()
    if log_dir and is_url(log_dir):
        return data_dir, log_dir
    return data_dir, str(Path(log_dir or data_dir / "log").absolute())  # resolve() could hang
