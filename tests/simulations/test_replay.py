from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from simulations import UCB1, Textbook, Thompson, World, simulate
from simulations.decisions import Attribute, Decisions
from simulations.fixed_policies import Rule
from simulations.replay import replay

RATES = np.array([0.05, 0.10, 0.20])


def build_log(rng, count=20_000, split=(0.7, 0.2, 0.1), **fields):
    arm = rng.choice(3, count, p=split)
    fields = {
        "propensity": np.array(split)[arm],
        "reward": (rng.random(count) < RATES[arm]) * 1.0,
    } | fields
    return Decisions(["a", "b", "c"], arm, **fields)


def test_estimates_match_a_worked_example():
    log = Decisions(
        ["a", "b"],
        arm=np.array([0, 0, 1, 0]),
        propensity=np.array([0.5, 0.25, 0.5, 0.5]),
        reward=np.array([1.0, 0, 1, 0]),
    )
    result = replay(log).policies["always a"]
    assert (result.ips.value, result.snips.value) == (2 / 4, 2 / 8)
    assert result.effective_sample_size == pytest.approx(64 / 24)
    assert not result.supported


def test_the_logged_policy_gets_the_classic_intervals():
    rng = np.random.default_rng(0)
    log = build_log(rng, 500)
    exact = stats.binomtest(int(log.reward.sum()), 500).proportion_ci()
    assert replay(log).policies["logged"].snips.ci == pytest.approx(exact)
    log = build_log(rng, 500, reward=rng.normal(3, 2, 500))
    result = replay(log).policies["logged"]
    for estimate in result.ips, result.snips, result.rejection:
        assert estimate.ci == pytest.approx(stats.ttest_1samp(log.reward, 0).confidence_interval())


def test_intervals_cover_the_true_value():
    expected_values = {"uniform": RATES.mean(), "weights": 0.175, "always c": 0.2}
    rng, covered = np.random.default_rng(1), []
    for seed in range(300):
        policies = replay(build_log(rng, 3000), {"b": 1, "c": 3}, seed=seed).policies
        covered.append(
            [
                estimate.ci[0] <= truth <= estimate.ci[1]
                for name, truth in expected_values.items()
                for estimate in (policies[name].ips, policies[name].snips, policies[name].rejection)
            ]
        )
    coverage = np.mean(covered, axis=0)
    assert coverage.min() > 0.92
    assert coverage.mean() < 0.98


def test_policies_keep_to_the_eligible_arms():
    rng, count = np.random.default_rng(2), 40_000
    restricted = np.arange(count // 2)  # these allow only a and b
    arm = np.r_[rng.choice(2, count // 2, p=[0.8, 0.2]), rng.integers(3, size=count // 2)]
    log = Decisions(
        ["a", "b", "c"],
        arm,
        np.r_[np.array([0.8, 0.2])[arm[restricted]], np.full(count // 2, 1 / 3)],
        (rng.random(count) < RATES[arm]) * 1.0,
        eligible=(restricted.repeat(2), np.tile([0, 1], count // 2)),
    )
    policies = replay(log).policies
    assert policies["always c"].decisions == count // 2
    for name, truth in (
        ("always c", 0.2),
        ("always b", 0.1),
        ("uniform", (0.075 + RATES.mean()) / 2),
    ):
        assert policies[name].supported
        assert policies[name].ips.value == pytest.approx(truth, rel=0.07)


def test_an_arm_that_was_not_always_on_offer_gets_no_answer():
    rng = np.random.default_rng(3)
    early, late = build_log(rng, split=(0.5, 0.5, 0)), build_log(rng)
    columns = (
        np.r_[getattr(early, key), getattr(late, key)] for key in ("arm", "propensity", "reward")
    )
    policies = replay(Decisions(early.arms, *columns)).policies
    assert "not on offer" in policies["always c"].reason
    assert "not on offer" in policies["uniform"].reason
    assert policies["always a"].supported


def test_small_logs_get_no_answer():
    rng = np.random.default_rng(4)
    never = replay(build_log(rng, split=(0.5, 0.5, 0))).policies["always c"]
    assert (never.ips, never.supported) == (None, False)
    assert "effective sample size" in replay(build_log(rng, 500)).policies["always c"].reason
    unrewarded = replay(build_log(rng, reward=np.zeros(20_000))).policies["uniform"]
    assert "effective rewards" in unrewarded.reason
    assert unrewarded.ips.ci[0] == 0 < unrewarded.ips.ci[1]


@pytest.mark.parametrize(
    "policy, split, accepted_count",
    [
        (Thompson(), (1 / 3,) * 3, 1000),
        (UCB1(), (1 / 3,) * 3, 1000),
        (Textbook(), (0.6, 0.2, 0.2), 600),
    ],
)
def test_a_learning_policy_earns_what_it_would_in_a_run_as_long(policy, split, accepted_count):
    rng = np.random.default_rng(5)
    results = [
        replay(build_log(rng, 3000, split), learners={"it": policy}, seed=seed).policies["it"]
        for seed in range(12)
    ]
    assert np.mean([each.accepted for each in results]) == pytest.approx(accepted_count, rel=0.04)
    run = simulate(
        World(RATES), {"it": policy}, horizon=accepted_count, runs=100, workers=1
    ).policies["it"]
    earned = np.mean([each.rejection.value for each in results])
    assert earned == pytest.approx(run.successes_mean / accepted_count, abs=0.015)


@pytest.mark.parametrize(
    "fields, cause",
    [
        ({"eligible": (np.array([0]), np.array([0]))}, "every arm eligible"),
        ({"split": (0.5, 0.5, 0)}, "not on offer"),
        ({"split": (0.986, 0.007, 0.007)}, "effective sample size"),
    ],
)
def test_a_learning_policy_gets_no_answer_from_a_log_that_cannot_give_one(fields, cause):
    log = build_log(np.random.default_rng(6), 5000, **fields)
    result = replay(log, learners={"it": Textbook()}).policies["it"]
    assert not result.supported
    assert cause in result.reason


def measure_coverage(logs, expected_values):
    """Return, for each policy and estimator, the share of `logs` whose interval holds the value."""
    covered = []
    for log in logs:
        policies = replay(log).policies
        covered.append(
            [
                estimate.ci[0] <= value <= estimate.ci[1]
                for name, value in expected_values.items()
                for estimate in (policies[name].ips, policies[name].snips)
            ]
        )
    return np.mean(covered, axis=0)


def test_intervals_cover_the_true_value_when_units_return():
    rng, logs = np.random.default_rng(7), []
    for _ in range(250):
        unit = np.arange(300).repeat(np.ceil(rng.lognormal(1.5, 1, 300)).astype(int))
        log = build_log(rng, len(unit), unit=unit)
        rates = RATES[log.arm] * 4 * rng.beta(0.5, 1.5, 300)[unit]
        logs.append(replace(log, reward=(rng.random(len(unit)) < rates) * 1.0))
    expected_values = {"logged": 0.075, "uniform": RATES.mean(), "always c": 0.2}
    coverage = measure_coverage(logs, expected_values)
    assert 0.925 < coverage.min() <= coverage.mean() < 0.985
    independent = (replace(log, unit=None) for log in logs)
    assert measure_coverage(independent, {"logged": 0.075}).max() < 0.85


def test_intervals_cover_the_true_value_of_skewed_amounts():
    rng = np.random.default_rng(8)
    logs = (build_log(rng, 3000) for _ in range(250))
    valued = (replace(log, reward=log.reward * rng.lognormal(0, 1.2, 3000)) for log in logs)
    mean_order = np.exp(1.2**2 / 2)
    expected_values = {"uniform": RATES.mean() * mean_order, "always c": 0.2 * mean_order}
    assert measure_coverage(valued, expected_values).min() > 0.925


def test_one_unit_gives_no_interval():
    log = build_log(np.random.default_rng(9), 2000, unit=np.zeros(2000, int))
    result = replay(log).policies["logged"]
    assert (result.ips.ci, result.snips.ci, result.rejection.ci) == (None, None, None)
    assert "effective units" in result.reason


def test_a_mapping_is_evaluated_overall_and_by_segment():
    rng = np.random.default_rng(10)
    log, device = build_log(rng, 60_000), rng.integers(2, size=60_000)
    rates = RATES[np.where(device == 0, log.arm, 2 - log.arm)]
    attributes = {"device": Attribute(["mobile", "desktop"], device)}
    log = replace(log, reward=(rng.random(60_000) < rates) * 1.0, attributes=attributes)
    result = replay(log, mapping=[Rule({"device": "mobile"}, "c"), Rule({}, "a")], by=["device"])
    assert result.policies["mapping"].snips.value == pytest.approx(0.2, rel=0.05)
    desktop = result.by["device"]["desktop"]
    assert desktop["mapping"].snips == desktop["always a"].snips
    assert desktop["always c"].snips.value == pytest.approx(0.05, rel=0.2)
    partial = replay(log, mapping=[Rule({"device": "desktop"}, "a")]).policies["mapping"]
    assert partial.decisions == device.sum()


@pytest.mark.parametrize(("goal", "expected"), [("higher", 1.5), ("lower", 0.2)])
def test_a_learning_policy_optimises_amounts(goal, expected):
    log = build_log(np.random.default_rng(11), 60_000, (1 / 3,) * 3, goal=goal)
    log = replace(log, reward=log.reward * np.array([30, 8, 1])[log.arm])
    result = replay(log, learners={"it": Thompson()}).policies["it"]
    assert result.rejection.value == pytest.approx(expected, abs=0.15)
