import json

import numpy as np
import polars as pl
import pytest


@pytest.fixture
def power(run_main):
    def run_command(flags):
        status, out, err = run_main("power", *flags.split())
        return err if status == 2 else json.loads(out) if "--json" in flags else out

    return run_command


@pytest.mark.parametrize("flags", ["0.05 --mde 0.005", "5% --relative-mde 10%"])
def test_the_effect_is_echoed_both_ways(power, flags):
    plan = power(f"--baseline {flags} --units-per-day 5000 --json")
    assert (plan["n_per_arm"], plan["days"]) == (31_234, 13)
    assert (plan["mde"], plan["relative_mde"]) == pytest.approx((0.005, 0.1))
    assert "31,234 units per arm, an effect of +0.005 (+10% relative)" in power(
        f"--baseline {flags}"
    )


@pytest.mark.parametrize(
    "design",
    [
        "--baseline 0.2 --weights 80,10,10",
        "--sd 2 --arms 4 --variance-reduction 0.3",
        "--baseline 0.2 --lower-is-better --alternative less",
    ],
)
def test_size_power_and_effect_solve_for_each_other(power, design):
    n = power(f"{design} --mde 0.02 --power 0.9 --json")["n_per_arm"]
    assert power(f"{design} --mde 0.02 --n {n} --json")["power"] == pytest.approx(0.9, abs=1e-3)
    assert abs(power(f"{design} --n {n} --power 0.9 --json")["mde"]) == pytest.approx(0.02, 1e-3)


def test_days_at_a_traffic_give_the_size(power):
    plan = power("--baseline 0.05 --days 14 --units-per-day 1000 --weights 90,10 --json")
    assert (plan["n_by_arm"], plan["days"], plan["solved_for"]) == ([12_600, 1_400], 14, "mde")


def test_past_data_gives_the_baseline_variance_and_saving(power, tmp_path):
    rng = np.random.default_rng(0)
    before = rng.normal(20, 4, 2_000)
    spend = before + rng.normal(0, 3, 2_000)
    units = pl.DataFrame({"user": range(2_000), "spend": spend / 2, "before": before})
    pl.concat([units, units]).write_csv(path := tmp_path / "orders.csv")
    flags = "--metric spend --covariate before --unit-column user --relative-mde 1%"
    plan = power(f"--from {path} {flags} --json")
    assert (plan["baseline"], plan["sd"]) == pytest.approx((spend.mean(), spend.std(ddof=1)))
    assert plan["variance_reduction"] == pytest.approx(np.corrcoef(spend, before)[0, 1] ** 2, 0.01)


def test_past_yes_and_no_is_a_rate(power, tmp_path):
    (path := tmp_path / "visits.csv").write_text("bought\n" + "yes\n" + "no\n" * 19)
    assert power(f"--from {path} --metric bought --mde 0.005 --json")["n_per_arm"] == 31_234
    assert "20 units of" in power(f"--from {path} --metric bought --mde 0.005")


def test_empty_cells_of_past_data_are_never_guessed_at(power, tmp_path):
    (path := tmp_path / "orders.csv").write_text("user,spend\na,2\nb,\nc,4\n")
    flags = f"--from {path} --metric spend --mde 1"
    assert "row 3 of column 'spend' has no value; --missing skip" in power(flags)
    assert power(f"{flags} --missing zero --json")["baseline"] == 2
    assert power(f"{flags} --missing skip --json")["baseline"] == 3


def test_a_unit_whose_events_are_all_empty_still_counts(power, tmp_path):
    (path := tmp_path / "events.csv").write_text("user,spend\na,2\na,\nb,\nc,4\n")
    flags = f"--from {path} --metric spend --unit-column user --mde 1 --missing skip --json"
    assert power(flags)["baseline"] == 2


def test_a_row_of_totals_is_not_taken_for_a_unit(power, tmp_path):
    (path := tmp_path / "orders.csv").write_text("user,spend\na,1.5\nb,4\nc,2\nTotal,7.5\n")
    assert "row 5 looks like a row of totals" in power(f"--from {path} --metric spend --mde 1")


def test_the_plot_is_written(power, tmp_path):
    power(f"--baseline 0.9 --mde 0.08 --plot {tmp_path / 'power.png'}")
    assert (tmp_path / "power.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--mde 0.01", "--baseline"),
        ("--baseline 5 --mde 1", "--sd"),
        ("--baseline 0.05", "--mde"),
        ("--baseline 0.05 --mde 10%", "absolute or relative"),
        ("--baseline 0.95 --mde 0.1", "outside 0 to 1"),
        ("--baseline 0.05 --mde 0.01 --n 100 --power 0.8", "leave out one"),
        ("--baseline 0.05 --mde 0.01 --power 80", "below 1"),
        ("--baseline 0.05 --mde 0.01 --weights 1,1 --arms 3", "2 shares for 3 arms"),
        ("--baseline 0.05 --mde 0.01 --units-per-day 0", "positive"),
        ("--baseline 0.05 --mde 0.01 --units-per-day 1e-320", "days"),
        ("--sd 1 --relative-mde 5%", "--baseline"),
        ("--sd nan --mde 1", "--sd"),
        ("--metric spend --mde 1", "--from"),
        ("--baseline 0.05 --relative-mde 10", "write 10% or 1000%"),
    ],
)
def test_a_mistake_gets_one_line_that_names_it(power, flags, message):
    (line,) = power(flags).splitlines()
    assert message in line


def test_spaces_around_a_past_units_id_are_ignored(power, tmp_path):
    (path := tmp_path / "events.csv").write_text("user,spend\na,1\n a ,3\nb,0\nc,2\n")
    plan = power(f"--from {path} --metric spend --unit-column user --mde 1 --json")
    assert (plan["baseline"], plan["sd"]) == pytest.approx((2, 2))


def test_past_totals_are_capped(power, tmp_path):
    (path := tmp_path / "events.csv").write_text("user,spend\na,6\na,6\nb,0\nc,2\n")
    flags = f"--from {path} --metric spend --unit-column user --mde 1 --json"
    assert power(f"{flags} --cap spend=10")["baseline"] == pytest.approx(4)
    assert power(f"{flags} --cap spend=50%")["baseline"] == pytest.approx(3)


def test_only_the_days_after_a_burn_in_give_data(power):
    flags = "--baseline 0.05 --units-per-day 5000 --burn-in 1w --json"
    assert power(f"{flags} --mde 0.005")["days"] == 13 + 7
    plan = power(f"{flags} --days 21")
    assert (plan["n_total"], plan["days"]) == (70_000, 21)
    assert "--days must be above --burn-in 7" in power(f"{flags} --days 7")
