"""Links a Lua script with the modules that it requires and the names of `schema.py`."""

import re
from hashlib import sha1
from importlib.resources import files

import orjson

from bandit.store.schema import LUA_NAMESPACES

_LUA_DIRECTORY = files("bandit.store") / "lua"
_REQUIRE = re.compile(r"require\('(\w+)'\)")
_LOADER = """local {name}_module
local function require_{name}()
{name}_module = {name}_module or (function()
{body}end)()
return {name}_module
end
"""
_SCHEMA_NAME = re.compile(r"\b([A-Z][A-Za-z]+)\.([A-Z][A-Z0-9_]*)\b")


class Script:
    """The file `lua/scripts/NAME.lua` as Redis runs it.

    Redis has no `require`, so each module of `lua/lib` is inlined once, in a scope of its own.
    It runs when it is first required, so a call pays only for the modules that it uses.
    """

    def __init__(self, name: str) -> None:
        modules: dict[str, str] = {}
        body = _link_modules(f"scripts/{name}", modules)
        self.source = _SCHEMA_NAME.sub(_format_literal, "".join([*modules.values(), body]))
        self.sha = sha1(self.source.encode(), usedforsecurity=False).hexdigest().encode()


def _link_modules(path: str, modules: dict[str, str]) -> str:
    """Return the source at `path`, after adding its dependencies to `modules` in load order."""
    source = (_LUA_DIRECTORY / f"{path}.lua").read_text("utf-8")
    for name in _REQUIRE.findall(source):
        if name not in modules:
            body = _link_modules(f"lib/{name}", modules)
            modules[name] = _LOADER.format(name=name, body=body)
    return _REQUIRE.sub(r"require_\1()", source)


def _format_literal(name: re.Match[str]) -> str:
    return orjson.dumps(LUA_NAMESPACES[name[1]][name[2]]).decode()
