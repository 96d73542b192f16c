import polars as pl
import pytest

from bandit.errors import InvalidInput
from bandit.log import SCHEMA, LogDirectory, read_log
from bandit.storage import open_storage


def write_events(root, first, last, *, dropped_columns=(), **values):
    rows = [{"incarnation": "1", "time": n, "sequence": n} | values for n in range(first, last + 1)]
    events = pl.DataFrame(rows, SCHEMA).drop(dropped_columns)
    LogDirectory(open_storage(root), "shop", "1").write_events(events, f"{first}-0", f"{last}-0")


def test_overlapping_files_read_as_each_event_once_in_order(tmp_path):
    root = tmp_path / "log [1]*"
    write_events(root, 9, 12)
    write_events(root, 1, 10)
    assert read_log(root).collect()["sequence"].to_list() == list(range(1, 13))


def test_files_of_format_1_are_read_with_newer_files(tmp_path):
    write_events(tmp_path, 1, 1, dropped_columns=["position", "status"])
    write_events(tmp_path, 2, 2, position=3, status="expired")
    events = read_log(tmp_path).collect()
    assert events.schema == SCHEMA
    assert events.select("position", "status").rows() == [(None, None), (3, "expired")]


def test_a_directory_without_events_is_named(tmp_path):
    with pytest.raises(InvalidInput, match=tmp_path.name):
        read_log(tmp_path)
