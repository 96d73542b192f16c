import pytest

COMMAND = ["simulate", "--rates=old=10%,new=20%", "--horizon=4000", "--batch-size=500"]
COMMAND += ["--runs=1", "--workers=1"]
DEVICES = "--segment=device:mobile=3,desktop=1"


def test_flags_and_a_file_describe_the_same_world(pullarm, tmp_path):
    (path := tmp_path / "segments.yaml").write_text(
        "segments: {device: {mobile: 3, desktop: 1}}\n"
        "effects: [{where: {device: desktop}, factors: {old: 4}}]\n"
    )
    result = pullarm.run_json(*COMMAND, DEVICES, "--effect=device=desktop:old=4")
    assert result == pullarm.run_json(*COMMAND, "--segments-file", path)
    regrets = {name: each["regret_mean"] for name, each in result["policies"].items()}
    assert list(regrets) == ["thompson", "pooled", "textbook", "uniform"]
    assert regrets["thompson"] < regrets["pooled"] / 2


def test_a_slate_earns_at_each_position(pullarm):
    result = pullarm.run_json(*COMMAND, "--position-bias=1,0.5", "--policy=thompson")
    outcome = result["policies"]["thompson"]
    assert outcome["successes_mean"] + outcome["regret_mean"] == pytest.approx(4000 * 0.25)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--segment=device", "NAME:VALUE=SHARE"),
        (f"{DEVICES} {DEVICES}", "appears twice"),
        ("--segment=device:mobile=0", "a share of 'device'"),
        (f"{DEVICES} --effect=device=tv:old=2", "'tv'"),
        (f"{DEVICES} --effect=device=mobile:older=2", "'older'"),
        (f"{DEVICES} --effect=device=mobile:new=6", "not 1.2"),
        (f"{DEVICES} --policy=ucb1", "--policy ucb1"),
        (f"{DEVICES} --confirm", "--segment does not go with --confirm"),
        ("--position-bias=1,1,1", "the slate size"),
        ("--position-bias=0.5,1", "must not rise"),
    ],
)
def test_invalid_input_names_its_cause(pullarm, options, cause):
    assert cause in pullarm.expect_error(*COMMAND, *options.split())
