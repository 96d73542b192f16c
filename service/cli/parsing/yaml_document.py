"""YAML read by what each field means, so that an arm named `no` or `1.10` keeps its name."""

import re
from typing import Any, Literal

import yaml

from bandit import limits
from bandit.errors import InvalidInput

# What an unquoted value is taken for. `fields` is the top, whose keys decide for their values.
Kind = Literal["fields", "text", "labels", "segments", "segment", "flag", "numbers", "payload"]

_KINDS: dict[str, Kind] = {
    **dict.fromkeys(("name", "arms", "control", "winner", "optimize", "covariate"), "text"),
    **dict.fromkeys(("surface", "hypothesis", "decision"), "text"),
    **dict.fromkeys(("personalize_by", "control_slate", "add", "retire", "restore"), "text"),
    "segments": "segments",
    "overrides": "labels",
    **dict.fromkeys(("sticky", "anonymous"), "flag"),
    **dict.fromkeys(("weights", "warm_start"), "numbers"),
    "payload": "payload",
}
# Under these kinds a key is not a field's name, and every value has the given kind.
_VALUE_KINDS: dict[Kind, Kind] = {
    "labels": "labels",
    "numbers": "numbers",
    "payload": "payload",
    "segments": "segment",
    "segment": "numbers",  # its boundaries
}
_TEXT_KINDS = ("text", "labels", "segment")
_BOOLEANS = {"true": True, "false": False}
_OLD_BOOLEANS = {"yes": True, "on": True, "no": False, "off": False}  # text since YAML 1.2
_WHOLE = re.compile(r"[-+]?[0-9]+(_[0-9]+)*")
_DECIMAL = re.compile(rf"({_WHOLE.pattern}(\.[0-9]*)?|[-+]?\.[0-9]+)([eE][-+]?[0-9]+)?")
_MAX_VALUES = 500_000  # once aliases are expanded
_MAX_DEPTH = 2 * limits.NESTING


def parse_yaml(text: str) -> Any:
    try:
        _check_events(text)
        root = yaml.compose(text, yaml.CBaseLoader)
    except yaml.MarkedYAMLError as error:
        cause = ", ".join(filter(None, (error.context, error.problem)))
        if "cannot start any token" in cause:
            cause = "indent with spaces, not tabs, and quote text that starts with @, % or `"
        raise _build_error(error.problem_mark, cause) from None
    except yaml.YAMLError as error:
        raise InvalidInput(str(error).partition("\n")[0]) from None
    return root and _Reader().build_value(root, "fields")


def _check_events(text: str) -> None:
    """libyaml composes by recursion in C, so the depth is checked before it does."""
    depth = 0
    for count, event in enumerate(yaml.parse(text, yaml.CBaseLoader)):
        depth += isinstance(event, yaml.CollectionStartEvent)
        depth -= isinstance(event, yaml.CollectionEndEvent)
        if depth > _MAX_DEPTH or count > 2 * _MAX_VALUES:
            raise _build_error(
                event.start_mark, "it is nested too deeply, or holds too many values"
            )
        if tag := getattr(event, "tag", None):
            raise _build_error(
                event.start_mark, f"tags such as {tag!r:.80} are not read; quote text"
            )


class _Reader:
    """Counts what it builds, because a few aliases can stand for billions of values."""

    def __init__(self) -> None:
        self._value_count = self._character_count = 0

    def build_value(self, node: yaml.Node, kind: Kind, is_item: bool = False) -> Any:
        self._value_count += 1
        if self._value_count > _MAX_VALUES or self._character_count > limits.BODY_BYTES:
            raise InvalidInput("with its aliases expanded it is too large")
        if isinstance(node, yaml.ScalarNode):
            self._character_count += len(node.value)
            value = node.value if node.style else _parse_unquoted(node, kind)
            if value is None and is_item and kind in _TEXT_KINDS:
                raise _build_error(
                    node.start_mark, "a name is empty or null: quote it, or remove it"
                )
            return value
        if isinstance(node, yaml.SequenceNode):
            return [self.build_value(item, kind, is_item=True) for item in node.value]
        return self._build_mapping(node, kind)

    def _build_mapping(self, node: yaml.Node, kind: Kind) -> dict[str, Any]:
        merged: dict[str, Any] = {}
        own: dict[str, Any] = {}
        for key, value in node.value:
            if not isinstance(key, yaml.ScalarNode):
                raise _build_error(key.start_mark, "a key must be text")
            self._character_count += len(key.value)
            if key.value == "<<" and not key.style:
                for source in value.value if isinstance(value, yaml.SequenceNode) else [value]:
                    if not isinstance(source, yaml.MappingNode):
                        raise _build_error(key.start_mark, "<< merges only sets of named fields")
                    merged = self.build_value(source, kind) | merged
            elif key.value in own:
                raise _build_error(key.start_mark, f"the key {key.value!r:.80} appears twice")
            else:
                inner = _VALUE_KINDS.get(kind) or _KINDS.get(key.value, "fields")
                own[key.value] = self.build_value(value, inner)
        return merged | own


def _parse_unquoted(node: yaml.ScalarNode, kind: Kind) -> Any:
    text, word = node.value, node.value.lower()
    if word in ("", "~", "null"):
        return None
    if kind in _TEXT_KINDS:
        return text
    if kind == "flag":
        return (_BOOLEANS | _OLD_BOOLEANS).get(word, text)
    padded = _WHOLE.fullmatch(text) and re.match(r"[-+]?0.", text)
    if padded or (kind == "payload" and word in _OLD_BOOLEANS):
        other = "drop the leading zero" if padded else "write true or false"
        raise _build_error(
            node.start_mark, f"{text:.80} is ambiguous: quote it as text, or {other}"
        )
    if _DECIMAL.fullmatch(text):
        return int(text) if _WHOLE.fullmatch(text) else float(text)
    return _BOOLEANS.get(word, text)


def _build_error(mark: Any, cause: str) -> InvalidInput:
    return InvalidInput(f"line {mark.line + 1}: {cause}")
