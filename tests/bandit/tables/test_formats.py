import gzip
import zipfile

import polars as pl
import pytest
import xlsxwriter

from bandit.errors import InvalidInput
from bandit.tables import ROW, Boolean, Label, Number, Text, read_columns, read_table

CLEAN = "user,arm,bought,spend\n007,contrôle,1,1234.5\n1e5,new,0,0.25\n8,new,1,3\n"
EXPECTED = [("007", "contrôle", True, 1234.5), ("1e5", "new", False, 0.25), ("8", "new", True, 3)]
COLUMNS = {"u": Text("user"), "a": Label("arm"), "b": Boolean("bought"), "s": Number("spend")}
SEMICOLONS = CLEAN.replace(",", ";").replace(".", ",")


def read_values(path):
    return read_columns(read_table(path), COLUMNS).drop(ROW).rows()


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


SAVED = {
    "clean": CLEAN.encode(),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "cr": CLEAN.replace("\n", "\r").encode(),
    "decimal commas": SEMICOLONS.encode(),
    "thousands points": SEMICOLONS.replace("1234", "1.234").encode(),
    "title": f"Spring test, final\n\n{SEMICOLONS}".encode(),
    "padded title": f"Spring test,,,\nExported:,2026-01-05,,\n,,,\n{CLEAN}".encode(),
    "long title": ("# ----\n# Spring test\n" * 8 + f"\n{CLEAN}").encode(),
    "long title of pairs": ("Account:,Demo\nFilter:,3\n" * 4 + CLEAN).encode(),
    "header again": CLEAN.replace("\n8", "\n\ufeffUSER, arm,bought,spend\n8").encode(),
    "separator line": f"sep=;\n{SEMICOLONS}".encode(),
    "empty rows": (CLEAN.replace("\n8", "\n\n  \n,,,\n8") + "\n\n").encode(),
    "trailing separator": CLEAN.replace("\n", ",\n").encode(),
    "header case": CLEAN.replace("user,arm", "USER, Arm ").encode(),
    "spaces": CLEAN.replace(",", ", ").encode(),
    "words": CLEAN.replace(",1,", ",Yes,").replace(",0,", ",FALSE,").encode(),
    "index column": "".join(f"{i or ''},{row}\n" for i, row in enumerate(CLEAN.split())).encode(),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("name", ["t [1].csv", "T.TSV.GZ", "t.zip"])
def test_text_files_as_people_save_them_read_like_the_clean_one(tmp_path, how, name):
    path = tmp_path / name
    path.write_bytes(gzip.compress(SAVED[how]) if name.endswith("GZ") else SAVED[how])
    if name.endswith("zip"):
        write_zip(path, {"t.csv": SAVED[how], "__MACOSX/._t.csv": b"\0"})
    assert read_values(path) == EXPECTED


@pytest.mark.parametrize("name", ["t [1].parquet", "t [1].jsonl", "t [1].xlsx"])
def test_typed_formats_read_like_the_csv(tmp_path, name):
    frame = pl.DataFrame(EXPECTED, schema=["user", "arm", "bought", "spend"], orient="row")
    write = {"parquet": frame.write_parquet, "jsonl": frame.write_ndjson, "xlsx": frame.write_excel}
    write[name.rpartition(".")[2]](tmp_path / name)
    assert read_values(tmp_path / name) == EXPECTED


@pytest.mark.parametrize("title", ["", "Spring test"])
def test_a_sheet_keeps_its_row_numbers_and_every_digit(tmp_path, title):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        workbook.add_worksheet().write("A1", "A cover sheet")
        sheet = workbook.add_worksheet()
        sheet.write("A2", title)
        sheet.write_row("B4", ["user", "spend"])
        sheet.write_row("B5", [7, 1.23456789e-12])
        sheet.write_row("B7", [8, 2])
    rows = read_columns(read_table(tmp_path / "t.xlsx"), {"u": Text("user"), "s": Number("spend")})
    assert rows.rows() == [(5, "7", 1.23456789e-12), (7, "8", 2)]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.csv", b"", "is empty"),
        ("t.csv", b"\n\n", "is empty"),
        ("t.csv", b"user,arm,bought,spend\n", "no rows of data"),
        ("t.csv", b"id,arm\n1,a\n", r"no column is named 'user' \(known: id, arm\)"),
        ("t.csv", b"user,arm,bought,spend,spend\n1,a,1,2,3\n", r"spend \(column 4\)"),
        ("t.csv", CLEAN.replace("0.25", "0,25").encode(), "row 3 has more cells"),
        ("t.csv", CLEAN.replace(".", ",").encode(), "row 2 has more cells"),
        ("t.csv", f"Title\n\n{CLEAN}9,new,1,lots\n".encode(), "row 7 of column 'spend' has 'lots'"),
        ("t.csv", f"{CLEAN}9,,1,2\n".encode(), "row 5 of column 'arm' is empty"),
        ("t.csv", f'{CLEAN}9,"new,1,2\n10,new,1,2\n'.encode(), "quote"),
        ("t.csv.gz", gzip.compress(CLEAN.encode())[:-20], "cannot read"),
        ("t.csv", b"a;b\0|c\n1;2\n", "cannot read"),
        ("t.parquet", CLEAN.encode(), "cannot read"),
        ("t.xlsx", CLEAN.encode(), "cannot read"),
        ("t.json", b'[{"user": 1}]', "not JSON Lines"),
        ("t.jsonl", b'{"user": 1}\n{"user": \n', "cannot read"),
        ("t.jsonl", b'{"user": 1,}\n', "not valid JSON"),
    ],
)
def test_a_faulty_file_is_refused_with_its_cause(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InvalidInput, match=message):
        read_values(tmp_path / name)


def test_a_row_with_data_only_in_other_columns_is_not_taken_for_empty(tmp_path):
    (tmp_path / "t.csv").write_text("user,spend\n1,5\n2,\n\n3,7\n")
    rows = read_columns(read_table(tmp_path / "t.csv"), {"s": Number("spend", required=False)})
    assert rows.rows() == [(2, 5), (3, None), (5, 7)]


def test_a_column_name_is_never_a_pattern(tmp_path):
    (tmp_path / "t.csv").write_text("*,^x$,x\n1,yes,3\n\n")
    rows = read_columns(read_table(tmp_path / "t.csv"), {"a": Number("*"), "b": Number("^x$")})
    assert rows.rows() == [(2, 1, 1)]


@pytest.mark.parametrize(
    ("names", "message"),
    [(["a.csv", "b.csv"], "holds 2 files.*a.csv, b.csv"), (["a.parquet"], "extract it first")],
)
def test_an_archive_must_hold_one_text_file(tmp_path, names, message):
    write_zip(tmp_path / "t.zip", dict.fromkeys(names, CLEAN))
    with pytest.raises(InvalidInput, match=message):
        read_values(tmp_path / "t.zip")


def test_json_lines_may_hold_records_and_nan(tmp_path):
    (tmp_path / "t.jsonl").write_text(
        '{"a": {"id": "x: NaN, y", "b": {"c": 1}}, "unused": [NaN, -Infinity]}\n\n'
        '{"a": {"id": NaN, "b": {"c": NaN}}, "unused": [1]}\n'
    )
    columns = {"id": Text("a.id", required=False), "c": Number("A.b.c", required=False)}
    rows = read_columns(read_table(tmp_path / "t.jsonl"), columns)
    assert rows.rows() == [(1, "x: NaN, y", 1), (2, None, None)]


def test_sheets_are_aligned_by_name_and_never_dropped(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "t.xlsx") as workbook:
        pl.DataFrame({"note": ["a"], "by": ["b"]}).write_excel(workbook, "Notes")
        pl.DataFrame({"user": [7.0], "spend": [0.1]}).write_excel(workbook, "May")
        pl.DataFrame({"SPEND": ["2", "x"], "User": ["u", "v"]}).write_excel(workbook, "June")
    with pytest.raises(InvalidInput, match=r"2 sheets \('May', 'June'\): give --sheet"):
        read_table(path, key_columns=["spend"])
    table = read_table(path, ["may", "June"])
    assert read_columns(table, {"u": Text("user")})["u"].to_list() == ["7", "u", "v"]
    with pytest.raises(InvalidInput, match="sheet 'June': row 3 of column 'spend' has 'x'"):
        read_columns(table, {"s": Number("spend")})
    with pytest.raises(InvalidInput, match="no column of sheet 'Notes' is named 'spend'"):
        read_table(path, ["May", "Notes"], ["spend"])
