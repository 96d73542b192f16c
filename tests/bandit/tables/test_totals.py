import polars as pl
import pytest

from bandit.errors import InvalidInput
from bandit.tables import ROW, Number, read_columns, read_table, reject_labelled_totals


def read_values(tmp_path, labels, values):
    pl.DataFrame({"user": labels, "spend": values}).write_csv(tmp_path / "t.csv")
    return read_columns(read_table(tmp_path / "t.csv"), {"spend": Number("spend")})["spend"]


@pytest.mark.parametrize("label", ["Total", " grand total: "])
def test_a_labelled_total_is_refused(tmp_path, label):
    with pytest.raises(InvalidInput, match="row 4 looks like a row of totals"):
        read_values(tmp_path, ["a", "b", label], [1.5, 4.0, 5.5])


@pytest.mark.parametrize("rows", [30, 2**16, 150_000])
def test_a_total_of_many_rows_needs_no_label(tmp_path, rows):
    with pytest.raises(InvalidInput, match=f"row {rows + 2} holds the total"):
        read_values(tmp_path, ["u"] * rows + ["Summe"], [-0.25] * rows + [-0.25 * rows])


@pytest.mark.parametrize("values", [[1, 2, 3], [0, 0, 0], [0] * 50 + [10, 20, 30], [7]])
def test_a_last_row_that_equals_the_sum_by_chance_is_data(tmp_path, values):
    assert read_values(tmp_path, ["u"] * len(values), values).to_list() == values


def test_a_total_in_the_first_row_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="row 2 looks like a row of totals"):
        read_values(tmp_path, ["All users", "a", "b", "c"], [7.5, 1.5, 4.0, 2.0])


@pytest.mark.parametrize("label", ["Total: Account", "Total (filtered)", "old Total"])
def test_labelled_subtotals_are_refused_but_not_names_with_that_word(label):
    table = pl.LazyFrame({"arm": ["old", "Total redesign", "Order Total", label]})
    with pytest.raises(InvalidInput, match=r"^row 4 looks like a row of totals .*; remove it"):
        reject_labelled_totals(table.with_row_index(ROW, 1))
