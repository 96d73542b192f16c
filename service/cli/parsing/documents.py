"""Reads a definition, a plan or a change from JSON, TOML or YAML."""

import json
import re
import sys
from collections import Counter
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from bandit import limits
from bandit.errors import InvalidInput

# Usual causes that the parsers report only as a position.
_COMMON_MISTAKES = {
    r"^[ \t]*```": "a Markdown fence",
    "\N{NO-BREAK SPACE}": "a no-break space",
    r"^[ \t]*(//|/\*)": "a comment",
    "[\N{LEFT DOUBLE QUOTATION MARK}\N{RIGHT DOUBLE QUOTATION MARK}]": "curly quotes",
}


def read_document(path: Path) -> dict[str, Any]:
    """The extension gives the format. Any other file, or `-` for stdin, is read as YAML."""
    is_stdin = str(path) == "-"
    source = "standard input" if is_stdin else str(path)
    try:
        with nullcontext(sys.stdin.buffer) if is_stdin else path.open("rb") as file:
            content = file.read(limits.BODY_BYTES + 1)
        document = _parse_bytes(content, [suffix.lower() for suffix in path.suffixes])
    except OSError as error:
        raise InvalidInput(f"cannot read {source}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidInput(f"cannot read {source}: save it as UTF-8") from None
    except RecursionError:
        raise InvalidInput(f"cannot read {source}: it is nested too deeply") from None
    except ValueError as error:
        raise InvalidInput(f"cannot read {source}: {error}") from None
    if not document or not isinstance(document, dict):
        raise InvalidInput(f"{source} must hold one set of named fields")
    return document


def read_definition(path: Path) -> dict[str, Any]:
    """Read the experiment in `path`, without the `$schema` key that only editors use."""
    return {key: value for key, value in read_document(path).items() if key != "$schema"}


def parse_json(text: str) -> Any:
    """Refuses a key that appears twice, where `json` would keep the last."""
    return json.loads(text, object_pairs_hook=_reject_duplicate_keys)


def _parse_bytes(content: bytes, suffixes: list[str]) -> Any:
    if len(content) > limits.BODY_BYTES:
        raise InvalidInput(f"it is larger than {limits.BODY_BYTES // 2**20} MiB")
    text = content.decode(json.detect_encoding(content))
    if not text.strip():
        raise InvalidInput("it is empty")
    text = re.sub(r"\r\n?", "\n", text)
    try:
        return _parse_text(text, suffixes)
    except ValueError as error:
        for pattern, mistake in _COMMON_MISTAKES.items():
            if match := re.search(pattern, text, re.MULTILINE):
                line = text.count("\n", 0, match.start()) + 1
                raise InvalidInput(f"{error} (line {line} has {mistake})") from None
        if isinstance(error, json.JSONDecodeError) and text[: error.pos].rstrip().endswith(","):
            raise InvalidInput(f"{error} (is there a comma too many?)") from None
        raise


def _parse_text(text: str, suffixes: list[str]) -> Any:
    if ".json" in suffixes[-2:]:
        return parse_json(text)
    if ".toml" in suffixes[-2:]:
        import tomllib

        return tomllib.loads(text)
    from service.cli.parsing.yaml_document import parse_yaml

    return parse_yaml(text)


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(fields := dict(pairs)) < len(pairs):
        key = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise InvalidInput(f"the key {key!r:.80} appears twice")
    return fields
