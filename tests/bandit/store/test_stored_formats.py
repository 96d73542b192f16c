"""Data that an earlier version stored opens intact. If this fails, fix the code, not the sample."""

import json
import shutil
from pathlib import Path

import pytest

from bandit.record import FORMAT
from tests.support.stored_format import assert_contains, load_commands, observe_engine

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
async def test_a_stored_sample_gives_what_it_gave_when_it_was_made(redis_server, tmp_path, number):
    sample = Path(__file__).with_name("formats") / str(number)
    commands, ids, expected = (
        json.loads((sample / f"{name}.json").read_text()) for name in ("redis", "ids", "expected")
    )
    load_commands(redis_server.client, commands)
    log_dir = shutil.copytree(sample / "log", tmp_path / "log")

    assert_contains(await observe_engine(redis_server.url, log_dir, ids), expected)
