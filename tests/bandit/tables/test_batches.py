"""Past its first batch a long file's numbers take a quicker path, which must change nothing."""

import json

import pytest

from bandit.errors import InvalidInput
from bandit.tables import ROW, Number, Text, batches, iter_columns, open_table, retry_without_rescan

COLUMNS = {"id": Text("id"), "x": Number("x", required=False), "y": Number("y")}
LATE = [
    *(
        "",
        " ",
        '""',
        "NA",
        "nan",
        "-nan",
        "inf",
        "Infinity",
        "1e300",
        "1e5",
        "+1",
        "-0",
        " 2",
        "2 ",
    ),
    *("yes", "word", "1.5", "1,5", "1.234", "1,234", '"1,234"', '"1,234.5"', "1.234,5", "1 234"),
    *('1"', "1;2;3", "0x1", "1_0", ".5", "5.", ",5", "5,", "$1", "5%"),
]


@pytest.fixture(autouse=True)
def short_batches(monkeypatch):
    monkeypatch.setattr(batches, "_BATCH_ROW_COUNT", 20)


@retry_without_rescan
def read_rows(path, uses_rescan):
    table, rescan = open_table(path)
    parsed = iter_columns(table, COLUMNS, rescan=rescan if uses_rescan else None)
    return [row for batch in parsed for row in batch.rows()]


def read_both_ways(path):
    for uses_rescan in (True, False):
        try:
            yield read_rows(path, uses_rescan)
        except InvalidInput as error:
            yield str(error)


@pytest.mark.parametrize("common_cell", ["2.25", "2,25", "2"])
def test_a_late_cell_gives_the_same_value_or_error(tmp_path, common_cell):
    for late in LATE:
        for irregular_row in (f"007;{late};{common_cell}", f"007;{common_cell};{late}"):
            lines = ["id;x;y", *(f"0{row};{common_cell};{common_cell}" for row in range(90))]
            lines[70:72] = ["", irregular_row]
            (tmp_path / "t.csv").write_text("\n".join(lines))
            fast, slow = read_both_ways(tmp_path / "t.csv")
            assert fast == slow, irregular_row


@pytest.mark.parametrize(
    "late", [None, float("nan"), "1.5", "NA", "word", True, 1e300, 10**20, 0.1 + 0.2]
)
def test_the_same_in_json_lines(tmp_path, late):
    rows = [{"id": row, "x": late if row == 70 else row / 8, "y": 1} for row in range(90)]
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, rows)))
    fast, slow = read_both_ways(tmp_path / "t.jsonl")
    assert fast == slow


@pytest.mark.parametrize("decimal_mark", ".,")
def test_plain_numbers_come_as_floats_and_ids_as_text(tmp_path, decimal_mark):
    (tmp_path / "t.csv").write_text("id;x\n" + f"007;2{decimal_mark}25\n" * 50)
    table, rescan = open_table(tmp_path / "t.csv")
    *_, last = batches.iter_batches(table, [ROW, "id", "x"], ["x"], rescan)
    assert last.row(-1) == (51, "007", 2.25)
