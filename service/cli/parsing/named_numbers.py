"""Options that hold several values: 0.04,5% or NAME=4%."""

from collections.abc import Callable, Iterable

from bandit.errors import InvalidInput
from service.cli.parsing.number_forms import parse_number


def split_items(flags: Iterable[str]) -> list[str]:
    """Return the comma-separated items of all the `flags` of a repeatable option."""
    return [item for flag in flags for item in flag.split(",") if item.strip()]


def parse_option[Value](text: str, option: str, parser: Callable[[str], Value]) -> Value:
    """Return `parser(text)`, with any error prefixed by the name `option`."""
    try:
        return parser(text.strip())
    except InvalidInput as error:
        raise InvalidInput(f"{option}: {error}") from None


def parse_numbers(items: Iterable[str], option: str) -> list[float]:
    """Return the numbers in `items`. `option` is named in an error."""
    return [parse_option(item, option, parse_number) for item in items]


def parse_named_texts(items: Iterable[str], option: str, syntax: str) -> dict[str, str]:
    """Return the NAME=TEXT `items` by name. An error names `option` and its `syntax`."""
    texts: dict[str, str] = {}
    for item in items:
        name, _, value = item.rpartition("=")
        if not (name := name.strip()) or not value.strip():
            raise InvalidInput(f"{option}: write {item!r} as {syntax}")
        if name in texts:
            raise InvalidInput(f"{option}: {name!r} appears twice")
        texts[name] = value
    return texts


def parse_named_numbers(items: Iterable[str], option: str) -> dict[str, float]:
    """Return the NAME=NUMBER `items` by name. `option` is named in an error."""
    texts = parse_named_texts(items, option, "NAME=NUMBER")
    return {name: parse_option(text, option, parse_number) for name, text in texts.items()}
