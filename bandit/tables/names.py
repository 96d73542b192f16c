"""Match column, sheet and arm names regardless of letter case and spacing."""

import re
import unicodedata

from bandit.errors import InvalidInput

_MAX_LISTED_NAMES = 60


def normalize_name(name: str) -> str:
    """Return `name` in lower case, with single spaces and one Unicode form of each letter."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def normalize_label(label: str) -> str:
    """Return `normalize_name(label)` without invisible characters or a final full stop."""
    name = normalize_name(re.sub("[\0\u200b-\u200f\ufeff]", "", label))
    return name.removesuffix(".") or name


def find_name(name: str, names: list[str], kind: str) -> str:
    """Return the one of `names` that equals `name`, exactly or else once both are normalized.

    `kind` says in the error what the names stand for.
    """
    if name in names:
        return name
    matches = [known for known in names if normalize_name(known) == normalize_name(name)]
    if len(matches) == 1:
        return matches[0]
    candidates = matches or names
    choices = ", ".join(known[:80] for known in candidates[:_MAX_LISTED_NAMES]) or "none"
    if (unlisted_count := len(candidates) - _MAX_LISTED_NAMES) > 0:
        choices += f" and {unlisted_count:,} more"
    raise InvalidInput(f"no {kind} is named {name!r} (known: {choices})")
