import polars as pl
import pytest

from bandit.errors import InvalidInput
from simulations.arm_sets import read_world
from simulations.arm_spellings import merge_arm_spellings

BY_DAY = (
    "2026-03-01,old,1000,40\n2026-03-01,new,500,40\n2026-03-02,Old,1000,60\n2026-03-02,new,0,0\n"
)


def test_an_arms_days_are_added_up(tmp_path):
    (tmp_path / "t.csv").write_text(f"Date,Variant,impressions,clicks\n{BY_DAY}")
    (tmp_path / "sum.csv").write_text("arm,impressions,clicks\nold,2000,100\nnew,500,40\n")
    actual, expected = read_world(tmp_path / "t.csv"), read_world(tmp_path / "sum.csv")
    assert repr(vars(actual)) == repr(vars(expected))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("date,ad,impressions,clicks\n" + BY_DAY.replace("Old", "old"), "'date' and 'ad' repeat"),
        ("ad,impressions,clicks\nTotal: Account,20,3\na,10,1\nb,10,2\n", "row 2 .* totals"),
    ],
)
def test_rows_that_are_not_arms_are_refused(tmp_path, text, message):
    (tmp_path / "t.csv").write_text(text)
    with pytest.raises(InvalidInput, match=message):
        read_world(tmp_path / "t.csv")


@pytest.mark.parametrize(
    ("arms", "expected"),
    [
        (["Old", "old", "old", "new", "new", "new"], {"old", "new"}),
        (["aB", "Ab"] * 3, {"aB", "Ab"}),
    ],
)
def test_spellings_are_one_arm_unless_each_was_drawn_as_its_own(arms, expected):
    rows, notes = merge_arm_spellings(pl.DataFrame({"arm": arms, "propensity": 0.5}))
    assert set(rows["arm"]) == expected
    assert len(notes) == 1
