"""The `pullarm` command: gathers the commands and turns mistakes into one line on stderr."""

import importlib
import os
import pkgutil
import sys
from collections.abc import Iterable, Iterator
from typing import Annotated

import typer
from typer.models import CommandInfo

from bandit.errors import PullarmError
from service.cli import commands

_FIRST_IN_HELP = ("demo", "serve", "experiments", "apply", "lifecycle", "results")


def _import_commands(module_names: Iterable[str]) -> Iterator[CommandInfo]:
    for name in module_names:
        yield from importlib.import_module(f"{commands.__name__}.{name}").app.registered_commands


def _select_commands(argument: str) -> list[CommandInfo]:
    """The command that `argument` names, or else all: Typer is slow to build their options."""
    found = (module.name for module in pkgutil.iter_modules(commands.__path__))
    module_names = dict.fromkeys([*_FIRST_IN_HELP, *found])
    for command in _import_commands(sorted(module_names, key=lambda name: name != argument)):
        if argument == (command.name or getattr(command.callback, "__name__", None)):
            return [command]
    return list(_import_commands(module_names))


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print("pullarm", version("pullarm"))
        raise typer.Exit


def _declare_options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    pass


def main() -> None:
    # Our matrices are small, and idle threads spin on cores that Redis or polars could use.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    arguments = sys.argv[1:] or ["--help"]
    app = typer.Typer(
        help="Serve Thompson Sampling, freeze the winner into an A/B test, and get a verdict.",
        callback=_declare_options,
        add_completion=False,
        pretty_exceptions_enable=False,
    )
    app.registered_commands = _select_commands(arguments[0])
    try:
        sys.exit(app(arguments, "pullarm", standalone_mode=False))
    except typer.TyperException as error:
        message = error.format_message().replace("Value error, ", "")
    except (PullarmError, OSError) as error:
        message = str(error)
    print("pullarm:", *message.split(), file=sys.stderr)
    sys.exit(2)
