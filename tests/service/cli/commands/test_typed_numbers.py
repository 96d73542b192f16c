from importlib.metadata import version

import pytest


@pytest.mark.parametrize(
    ("typed", "plain"),
    [
        (
            "simulate --rates 10% --rates 20% --horizon 2e3 --runs 1e1 --batch-size 0.1k "
            "--delay 1,000 --late 2=1k --uniform-share 5% --policy Thompson",
            "simulate --rates 0.1,0.2 --horizon 2000 --runs 10 --batch-size 100 "
            "--delay 1000 --late 2=1000 --uniform-share 0.05 --policy thompson",
        ),
        (
            "simulate --confirm --rates 20%,60% --horizon 1,000 --runs 5 --mde 10pp --power 90% "
            "--significance 1% --winner-share 30%",
            "simulate --confirm --rates 0.2,0.6 --horizon 1000 --runs 5 --mde 0.1 --power 0.9 "
            "--significance 0.01 --winner-share 0.3",
        ),
        (
            "power --baseline 5% --mde 0.5pp --days 2w --units-per-day 5,000 --weights 90:10",
            "power --baseline 0.05 --mde 0.005 --days 14 --units-per-day 5000 --weights 90,10",
        ),
        ("power --sd 2 --n 20k", "power --sd 2 --n 20000"),
    ],
)
def test_a_number_as_typed_gives_the_plain_ones_result(pullarm, typed, plain):
    assert pullarm.run_json(*typed.split()) == pullarm.run_json(*plain.split())


def test_a_plan_takes_percentages_and_times(pullarm, server, name):
    server.create(name)
    flags = "--winner b --baseline 10% --mde 2pp --power 90% --min-duration-seconds 2w"
    plan = pullarm.run_json("freeze", name, *flags.split())["plan"]
    fields = ("baseline", "mde", "power", "min_duration_seconds")
    assert [plan[field] for field in fields] == [0.1, 0.02, 0.9, 14 * 86_400]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("simulate --rates 0.1,0.2 --horizon 10.000", "'--horizon': '10.000' is ambiguous"),
        ("simulate --confirm --rates 0.1,0.2 --mde 2%", "'--mde': 2% could be absolute or"),
        ("power --baseline 5% --mde 0.01 --n 1k --significance 95%", "95% confidence is 0.05"),
        ("power --baseline 5 --mde 1", "--baseline 5 is not a rate"),
    ],
)
def test_a_doubtful_number_is_refused_with_its_flag(pullarm, arguments, cause):
    assert cause in pullarm.expect_error(*arguments.split())


def test_the_version_is_printed(pullarm):
    assert pullarm("--version") == f"pullarm {version('pullarm')}\n"
