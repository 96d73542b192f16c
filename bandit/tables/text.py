"""Open a text file, compressed or not and in any usual encoding, as a source for polars."""

import gzip
import io
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath
from typing import IO, cast

import chardet
import polars as pl

from bandit.errors import InvalidInput
from bandit.validation import format_choices

SAMPLE_BYTES = 2**18
# Without "ascii" among them, chardet scores ASCII text statistically, which takes 4 times as long.
_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "cp1252")

TextSource = Path | IO[bytes]  # UTF-8 with line feeds
# Scans a text file again, faster, with these columns as floats that have this decimal mark. It
# returns None if a cell could then be misread. The scan raises at a cell that it cannot parse.
Rescan = Callable[[Sequence[str], str], pl.LazyFrame | None]


def get_content_suffix(path: Path) -> str:
    """Return the lower-case extension of `path`, or of the file that it holds if compressed."""
    name = _find_zip_member(path).name if path.suffix.lower() == ".zip" else path.name
    return PurePath(name.lower().removesuffix(".gz")).suffix


def open_bytes(path: Path) -> IO[bytes]:
    """Open the decompressed content of `path`."""
    match path.suffix.lower():
        case ".gz":
            return cast("IO[bytes]", gzip.open(path))
        case ".zip":
            return _find_zip_member(path).open("rb")
    return path.open("rb")


def open_text(path: Path) -> tuple[TextSource, str]:
    """Return a source of the text in `path` that polars can scan, and the start of that text."""
    with open_bytes(path) as file:
        head = file.read(SAMPLE_BYTES)
    detected = chardet.detect(head, include_encodings=_ENCODINGS, max_bytes=len(head) + 1)
    encoding = "utf-8" if detected["encoding"] == "ascii" else detected["encoding"]
    sample = io.TextIOWrapper(io.BytesIO(head), encoding, errors="replace").read()
    if encoding == "utf-8" and b"\n" in head and path.suffix.lower() != ".zip":
        return path, sample
    # The copy has no name, and is deleted with the last table that scans it.
    copy = io.TextIOWrapper(tempfile.TemporaryFile(), "utf-8", newline="\n")  # noqa: SIM115
    with io.TextIOWrapper(open_bytes(path), encoding) as text:
        shutil.copyfileobj(text, copy)
    copy.seek(0)
    return copy.detach(), sample


def _find_zip_member(path: Path) -> zipfile.Path:
    """The only file in an archive, apart from the hidden ones that macOS adds."""
    archive = zipfile.ZipFile(path)
    entries = (zipfile.Path(archive, name) for name in archive.namelist())
    members = [entry for entry in entries if entry.is_file() and not entry.name.startswith(".")]
    if len(members) != 1:
        names = format_choices(member.name for member in members)
        raise InvalidInput(f"{path} holds {len(members)} files, and must hold 1 ({names})")
    return members[0]
