import csv
from functools import partial
from xml.etree import ElementTree

import pytest

SMALL = ["--horizon", "400", "--runs", "6", "--batch-size", "40"]


@pytest.fixture
def simulate(run_offline):
    return partial(run_offline, "simulate", *SMALL)


def test_json_has_each_policy_asked_for(simulate):
    result = simulate("--rates", "0.1,0.5", "--policy", "uniform", "--policy", "ucb1", "--json")
    assert list(result["policies"]) == ["uniform", "ucb1"]
    assert result["policies"]["uniform"]["regret_mean"] == pytest.approx(80, abs=6)


def test_rates_may_be_named_and_written_as_percentages(simulate):
    named, bare = (simulate("--rates", rates, "--json") for rates in ("a=10%, b=50%", "0.1,0.5,"))
    assert list(named["policies"]["thompson"]["trials"]) == ["a", "b"]
    assert (
        named["policies"]["thompson"]["regret_mean"] == bare["policies"]["thompson"]["regret_mean"]
    )


def test_a_single_run_of_equal_arms_prints(simulate):
    assert "1 run of 400 steps" in simulate("--rates", "0,0", "--runs", "1")
    outcome = simulate("--rates", "1,1", "--runs", "1", "--json")["policies"]["thompson"]
    assert (outcome["regret_mean"], outcome["regret_se"]) == (0, None)


def test_writes_csv_and_a_plot_with_names_as_typed(simulate, tmp_path):
    table, figure = tmp_path / "out.csv", tmp_path / "out.svg"
    result = simulate("--rates", "$\\x$=0.1,_<b>=0.5", "--csv", table, "--plot", figure, "--json")
    last = list(csv.DictReader(table.read_text().splitlines()))[-1]
    assert (last["policy"], last["step"]) == ("uniform", "400")
    assert float(last["regret_mean"]) == result["policies"]["uniform"]["regret_mean"]
    assert {"$\\x$", "_<b>"} <= set(ElementTree.parse(figure).getroot().itertext())


@pytest.mark.filterwarnings("error")
def test_a_name_that_the_font_lacks_is_plotted_without_a_warning(simulate, tmp_path):
    simulate("--rates", "日本=0.1,b=0.5", "--plot", tmp_path / "out.svg")
    assert "日本" in (tmp_path / "out.svg").read_text()


def test_arms_file_gives_sets_and_leaves_out_broken_tests(simulate, tmp_path):
    path = tmp_path / "arms.csv"
    path.write_text(
        "test_id,arm,impressions,clicks,cache_fault\n"
        "007,x,100,10,0\n007,y,200,100,0\n8,x,10,1,0\n8,y,10,2,0\n8,z,10,3,0\n9,x,5,0,1\n9,y,5,5,1\n"
    )
    assert simulate("--arms-file", path, "--json")["arm_sets"] == 2
    one = simulate("--arms-file", path, "--test-id", "007", "--json")
    assert one == simulate("--rates", "x=0.1,y=0.5", "--json")


@pytest.mark.parametrize(
    "rows, cause",
    [
        ("a,10,1\nb,0,0", "row 3 has no impressions"),
        ("a,10,11\nb,5,0", "row 2 has more clicks"),
        ("a,10,1\na,5,0", "row 3 repeats an arm"),
        ("a,10,1", "row 2 is the only arm"),
    ],
)
def test_a_faulty_arms_file_names_the_row(simulate, tmp_path, rows, cause):
    path = tmp_path / "arms.csv"
    path.write_text(f"arm,impressions,clicks\n{rows}\n")
    assert cause in simulate("--arms-file", path, status=2)


@pytest.mark.parametrize(
    "arguments, cause",
    [
        ("--rates 0.1,1.5", "1.5"),
        ("--rates 0.1,-0.2", "-0.2"),
        ("--rates 0.1,nan", "'nan' is not a number"),
        ("--rates 0.1", "2 to 4,000 arms"),
        ("--rates ,", "2 to 4,000 arms"),
        ("--rates a=0.1,a=0.2", "twice"),
        ("--horizon 0", "horizon"),
        ("--runs 0", "runs"),
        ("--batch-size 0", "batch size"),
        ("--horizon 1000000000 --batch-size 1", "too large"),
        ("--delay -1", "delay"),
        ("--half-life nan", "half-life"),
        ("--uniform-share 2", "uniform share"),
        ("--swap-at 400", "swap"),
        ("--late 3=5", "'3'"),
        ("--late 1=5 --late 2=5", "from the start"),
        ("--late 2=50%", "whole number"),
        ("--policy ucb1 --half-life 50", "thompson alone"),
        ("--plot out.svg --csv out.svg", "same file"),
        ("--seed -1", "seed"),
        ("--values 30", "one number for each arm"),
        ("--values 30,-1", "values must be between 0"),
        ("--values a=30,b=1", "exactly the arms 1, 2"),
        ("--value-sigma 2", "needs --values"),
        ("--policy oracle", "oracle"),
        ("--plot out.gif", ".png, .svg or .pdf"),
        ("--csv no/such/folder.csv", "directory that exists"),
        ("--arms-file arms.csv", "either"),
    ],
)
def test_a_mistake_gets_one_line(simulate, arguments, cause):
    rates = [] if "--rates" in arguments else ["--rates", "0.1,0.2"]
    error = simulate(*rates, *arguments.split(), status=2)
    assert cause in error
    assert error.count("\n") == 1


def test_values_and_goal_set_the_best_arm(simulate):
    arguments = "--rates a=0.5,b=0.2 --values b=40,a=4 --policy uniform --policy thompson --json"
    for goal, best_arm in ("higher", "b"), ("lower", "a"):
        policies = simulate(*arguments.split(), "--goal", goal)["policies"]
        assert policies["uniform"]["regret_mean"] == pytest.approx(200 * 6, rel=0.1)
        assert policies["thompson"]["trials"][best_arm] > 280
    journeys = simulate("--confirm", "--rates", "0.5,0.2", "--values", "4,40", "--json")
    assert (journeys["mde"], journeys["approaches"]["explore-confirm"]["ships"]) == (0.2, 1)


def test_confirm_compares_whole_journeys(simulate):
    result = simulate("--confirm", "--rates", "0.2,0.6", "--design", "sequential", "--json")
    assert (result["mde"], result["design"]) == (0.02, "sequential")
    assert result["approaches"]["explore-confirm"]["ships"] == 1
    assert "Plain A/B/n test" in simulate("--confirm", "--rates", "0,0", "--mde", 0.1)


def test_confirm_takes_a_returning_population(simulate):
    arguments = "--confirm --returning --gain novelty --rates 0.2,0.6 --json"
    approaches = simulate(*arguments.split())["approaches"]
    assert (approaches["bandit"]["wrong_ships"], approaches["explore-confirm"]["ships"]) == (1, 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--mde 0.01", "--mde needs --confirm"),
        ("--confirm --gain sooner", "--gain needs --confirm and --returning"),
        ("--confirm --drift", "--drift does not go with --confirm"),
        ("--confirm --mde -1", "mde"),
        ("--confirm --mde 0.95", "no room"),
        ("--confirm --winner-share 90", "between 0 and 1"),
    ],
)
def test_confirm_names_a_mistake(simulate, arguments, message):
    assert message in simulate("--rates", "0.1,0.2", *arguments.split(), status=2)
