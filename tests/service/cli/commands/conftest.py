import json
import os
import sys

import pytest

from service.cli import main


@pytest.fixture
def run_main(monkeypatch, capsys):
    """A function that runs `pullarm` in this process, and returns its status, stdout and stderr."""

    def run_arguments(*arguments):
        monkeypatch.setattr(sys, "argv", ["pullarm", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code or 0, *capsys.readouterr()

    return run_arguments


@pytest.fixture
def run_offline(run_main):
    """A function that asserts a command's exit `status`, and returns its error, JSON or text."""

    def run_arguments(*arguments, status=0):
        actual_status, out, err = run_main(*arguments)
        assert actual_status == status, err
        return err if status else json.loads(out) if "--json" in arguments else out

    return run_arguments


class Command:
    """Runs `pullarm` in this process, against the shared server."""

    def __init__(self, run_main):
        self._run_main = run_main

    def __call__(self, *arguments):
        status, out, err = self._run_main(*arguments)
        assert (status, err) == (0, "")
        return out

    def run_json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def expect_error(self, *arguments):
        status, out, err = self._run_main(*arguments)
        assert (status, out, err.count("\n")) == (2, "", 1), err
        return err


@pytest.fixture
def pullarm(server, monkeypatch, run_main):
    for variable in [each for each in os.environ if each.startswith("PULLARM_")]:
        monkeypatch.delenv(variable)
    monkeypatch.setenv("PULLARM_URL", server.url)
    return Command(run_main)
