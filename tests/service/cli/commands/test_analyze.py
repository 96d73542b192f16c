import json
import subprocess
import sys
from datetime import date, timedelta
from xml.etree import ElementTree

import numpy as np
import polars as pl
import pytest
import xlsxwriter

# Charig, Webb, Payne and Wickham (1986), BMJ 292: 879-882.
KIDNEY_STONES = """treatment,stone,patients,cured
open,small,87,81
keyhole,small,270,234
open,large,263,192
keyhole,large,80,55
"""
COLUMNS = "--arm-column arm --control old --metric spend"


@pytest.fixture
def analyze(run_main):
    def run_command(path, flags):
        status, out, err = run_main("analyze", path, *flags.split())
        assert (status, err.count("\n")) in ((0, 0), (2, 1))
        return json.loads(out) if "--json" in flags and out else out or err

    return run_command


@pytest.fixture(scope="module")
def orders():
    random, n = np.random.default_rng(7), 3000
    new = np.arange(n) % 2
    return pl.DataFrame(
        {
            "arm": np.where(new, "new", "old"),
            "day": [date(2026, 1, 10) + timedelta(int(day)) for day in random.integers(0, 8, n)],
            "price": random.choice(["$5 to $10", "[b]\x1b[0m"], n),
            "spend": random.normal(20 + 2 * new, 4).round(2),
            "bought": np.where(random.random(n) < 0.3, "yes", "no"),
            "ms": random.normal(100 + 3 * new, 5).round(1),
        }
    )


@pytest.fixture
def clean_csv(orders, tmp_path):
    orders.write_csv(tmp_path / "clean.csv")
    return tmp_path / "clean.csv"


def test_rules_take_numbers_as_typed(analyze, clean_csv):
    typed = analyze(clean_csv, f"{COLUMNS} --significance 1% --mde 50pp --json")
    assert typed == analyze(clean_csv, f"{COLUMNS} --significance 0.01 --mde 0.5 --json")
    assert "95% confidence is 0.05" in analyze(clean_csv, f"{COLUMNS} --significance 95%")


def test_the_kidney_stone_table_is_a_simpson_reversal(analyze, tmp_path):
    (tmp_path / "k.csv").write_text(KIDNEY_STONES)
    flags = "--arm-column treatment --control open --metric cured --trials-column patients"
    assert "Simpson reversal" in analyze(tmp_path / "k.csv", f"{flags} --segment stone")


@pytest.mark.parametrize("segment", ["", "--segment stone"])
def test_subtotals_are_not_counted_as_more_patients(analyze, tmp_path, segment):
    (tmp_path / "k.csv").write_text(f"{KIDNEY_STONES}open,Total,350,273\nkeyhole,Total,350,289\n")
    flags = "--arm-column treatment --control open --metric cured --trials-column patients"
    assert "row 6 looks like a row of totals" in analyze(tmp_path / "k.csv", f"{flags} {segment}")


@pytest.mark.parametrize(
    ("flags", "verdict"),
    [
        ("", "inconclusive"),
        ("--mde 1", "ship"),
        ("--mde 1 --practical-effect 5", "keep_control"),
        ("--mde 1 --lower-is-better spend", "keep_control"),
        ("--mde 1 --guardrail ms=5 --lower-is-better MS", "ship"),
        ("--mde 1 --guardrail ms=1 --lower-is-better ms", "keep_control"),
        ("--mde 1 --limit ms=101 --lower-is-better ms", "keep_control"),
        ("--mde 1 --weight old=0.6 --weight new=0.4", "invalid"),
        ("--mde 1 --weight old=50% --weight new=50%", "ship"),
    ],
)
def test_the_flags_decide_the_verdict(analyze, clean_csv, flags, verdict):
    assert analyze(clean_csv, f"{COLUMNS} {flags} --json")["verdict"] == verdict


def test_the_text_opens_with_the_verdict_and_keeps_labels_as_text(analyze, clean_csv):
    text = analyze(
        clean_csv, f"{COLUMNS} --mde 1 --metric bought --segment price --time-column day"
    )
    assert text.startswith("Verdict: ship new\n")
    assert "day 8" in text
    assert "[b]" in text
    assert "\x1b" not in text


def test_the_text_says_why_a_cuped_effect_is_not_the_difference_of_means(analyze, clean_csv):
    assert "means are as observed" in analyze(clean_csv, f"{COLUMNS} --covariate spend=ms")
    assert "means are as observed" not in analyze(clean_csv, COLUMNS)


def test_without_an_mde_the_report_says_that_shipping_needs_one(analyze, clean_csv):
    assert "mde" in " ".join(analyze(clean_csv, f"{COLUMNS} --json")["reasons"])


def test_a_european_spreadsheet_gives_the_clean_files_report(analyze, orders, clean_csv, tmp_path):
    saved = orders.rename(str.upper).write_csv(
        separator=";", decimal_comma=True, date_format="%d/%m/%Y", line_terminator="\r\n"
    )
    rows = saved.replace("\r\n", "\r\n;;;;;\r\n", 2)
    (tmp_path / "saved.csv").write_bytes(f"Spring test\r\n\r\n{rows}".encode("utf-8-sig"))
    flags = f"{COLUMNS} --metric bought --time-column day --segment price --json"
    assert analyze(tmp_path / "saved.csv", flags) == analyze(clean_csv, flags)


@pytest.mark.parametrize(
    "rows", ["old,1\nnew,2", "old,3\nold,3\nnew,3\nnew,3", "old,0\nnew,0\nnew,0"]
)
def test_thin_or_constant_data_gives_null_with_a_reason(analyze, tmp_path, rows):
    (tmp_path / "t.csv").write_text(f"arm,spend\n{rows}\n")
    (actual,) = analyze(tmp_path / "t.csv", f"{COLUMNS} --json")["comparisons"]
    assert actual["p_value"] is None
    text = analyze(tmp_path / "t.csv", f"{COLUMNS} --plot {tmp_path / 'p.png'}")
    assert actual["reason"].lower().rstrip(".") in text.lower()


def test_the_plot_has_intervals_segments_and_days(analyze, clean_csv, tmp_path):
    import matplotlib

    with matplotlib.rc_context({"svg.fonttype": "none"}):
        analyze(
            clean_csv, f"{COLUMNS} --segment price --time-column day --plot {tmp_path / 'p.svg'}"
        )
    texts = {text.strip() for text in ElementTree.parse(tmp_path / "p.svg").getroot().itertext()}
    panels = {"spend (primary, higher is better)", "spend by price", "spend by day of enrolment"}
    assert panels | {"$5 to $10"} <= texts


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--metric spend", "--arm-column"),
        (f"{COLUMNS} --metric profit", "known: arm, day, price, spend, bought, ms"),
        (f"{COLUMNS} --metric price", "row 2 of column 'price'"),
        (f"{COLUMNS} --control base", "known: new, old"),
        (f"{COLUMNS} --lower-is-better ms", "no metric is named 'ms'"),
        (f"{COLUMNS} --guardrail ms", "NAME=NUMBER"),
        (f"{COLUMNS} --covariate spend", "METRIC=COLUMN"),
        (f"{COLUMNS} --covariate spend=ms --covariate SPEND=bought", "more than one covariate"),
        (f"{COLUMNS} --weight old=1 --weight new=1 --weight NEW=2", "more than one planned"),
        (f"{COLUMNS} --guardrail ms=5% --lower-is-better ms", "own units"),
        (f"{COLUMNS} --lower-is-better spend --higher-is-better Spend", "both higher and lower"),
        (f"{COLUMNS} --sum spend --mean spend", "both sum and mean"),
        (f"{COLUMNS} --plot absent/p.png", "directory absent"),
        (f"{COLUMNS} --guardrail ms=nan --higher-is-better ms", "'nan' is not a number"),
        (f"{COLUMNS} --guardrail ms=5", "--lower-is-better or --higher-is-better"),
        (f"{COLUMNS} --guardrail spend=1", "primary"),
        (f"{COLUMNS} --covariate spend=SPEND", "its own covariate"),
        (f"{COLUMNS} --weight old=1", "'new' needs a planned weight"),
        (f"{COLUMNS} --mde -1", "mde must be a positive"),
        (f"{COLUMNS} --significance 5", "significance"),
        (f"{COLUMNS} --plot p.txt", ".png"),
        (f"{COLUMNS} --state s.json", "leave out --arm-column"),
        ("--state absent.json", "absent.json"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(analyze, clean_csv, flags, message):
    error = analyze(clean_csv, flags)
    assert error.startswith("pullarm: ")
    assert message in error


def list_imported_modules(*arguments):
    command = [sys.executable, "-X", "importtime", "-m", "service.cli", *arguments]
    log = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    return {line.rpartition("|")[2].strip() for line in log.splitlines()}


def test_help_imports_no_numerical_library():
    imported = list_imported_modules("--help")
    assert "typer" in imported
    assert not imported & {"numpy", "scipy", "polars"}


def test_json_from_a_plain_csv_imports_no_unused_library(tmp_path):
    (tmp_path / "table.csv").write_text("arm,spend\n" + "old,1.5\nold,2\nnew,3\nnew,4.5\n" * 9)
    imported = list_imported_modules("analyze", tmp_path / "table.csv", *COLUMNS.split(), "--json")
    assert "polars" in imported
    assert not imported & {"clevercsv", "rich", "matplotlib", "numpy.f2py.crackfortran"}


def test_each_sheet_can_be_an_arm(analyze, orders, clean_csv, tmp_path):
    with xlsxwriter.Workbook(tmp_path / "t.xlsx") as workbook:
        for arm in ("old", "new"):
            orders.filter(arm=arm).select("spend", note=None).write_excel(workbook, arm)
    flags = "--control old --metric spend --cap spend=99% --json"
    (actual,) = analyze(tmp_path / "t.xlsx", f"--sheet old --sheet new {flags}")["comparisons"]
    (expected,) = analyze(clean_csv, f"--arm-column arm {flags}")["comparisons"]
    assert actual["ci"] == pytest.approx(expected["ci"])


def test_an_imbalanced_covariate_raises_an_alarm_and_is_not_used(analyze, clean_csv):
    report = analyze(clean_csv, f"{COLUMNS} --covariate spend=ms --json")
    assert [alarm["code"] for alarm in report["alarms"]] == ["covariate_imbalance"]
    unadjusted = analyze(clean_csv, f"{COLUMNS} --json")["comparisons"][0]["effect"]
    assert report["comparisons"][0]["effect"] == pytest.approx(unadjusted)


def test_a_mismatch_on_one_day_names_its_date_and_counts(analyze, tmp_path):
    counts = [(1, 450, 150), (2, 250, 350), (3, 250, 350), (4, 250, 350)]
    rows = (
        f"2026-03-0{day},old,{old},10\n2026-03-0{day},new,{new},10\n" for day, old, new in counts
    )
    (tmp_path / "t.csv").write_text("day,arm,n,spend\n" + "".join(rows))
    report = analyze(tmp_path / "t.csv", f"{COLUMNS} --trials-column n --time-column day --json")
    assert report["verdict"] == "invalid"
    assert all(text in report["reasons"][0] for text in ("2026-03-01", "450", "150"))
