"""Ways to reach a decision, each run over a block of runs. Arm 0 is control."""

from dataclasses import dataclass
from functools import cache, partial
from typing import Literal, NamedTuple

import numpy as np

from bandit.analysis import Report, estimate_baseline
from bandit.experiment import Plan
from bandit.policy import compute_p_best
from bandit.policy.arrays import Floats, Ints
from bandit.stats.differences import estimate_difference
from bandit.stats.summary import Summaries, ignore_float_errors
from simulations.fixed_split import build_rules, run_test
from simulations.history import History
from simulations.policies import Thompson
from simulations.returning import Population
from simulations.true_arms import TrueArms

Approach = Literal["explore-confirm", "abn", "bandit", "bandit-tested", "bandit-peeked"]


@dataclass(frozen=True)
class JourneyConfig:
    """What every run of a simulation follows."""

    plan: Plan
    horizon: int  # steps of explore
    batch_size: int
    uniform_share: float
    winner_share: float  # of confirm traffic
    peek: bool  # whether the report is read after every period
    population: Population | None  # of the tests; None if each unit is seen once


class Decisions(NamedTuple):
    """One entry for each run. A run that reports no effect has arm 0 and NaN."""

    arm: Ints  # the challenger whose effect is reported
    ships: Floats  # 1 if that arm ships
    effect: Floats
    low: Floats
    high: Floats
    trials: Floats  # (arms, runs), until the decision

    @classmethod
    def create_empty(cls, trials: Floats) -> Decisions:
        runs = trials.shape[1]
        effect, low, high = np.full((3, runs), np.nan)
        return cls(np.zeros(runs, np.int64), np.zeros(runs), effect, low, high, trials.copy())

    def record_report(self, run: int, report: Report, sign: int) -> None:
        """Record the challenger that `report` ships, or else the best in direction `sign`."""
        comparison = max(
            report.comparisons, key=lambda c: (c.arm == report.winner, sign * (c.effect or 0.0))
        )
        self.arm[run], self.ships[run] = int(comparison.arm), report.verdict == "ship"
        figures = np.array([comparison.effect, *(comparison.ci or (None, None))], float)
        self.effect[run], self.low[run], self.high[run] = figures
        self.trials[list(map(int, report.units)), run] += list(report.units.values())


class ExploreResult(NamedTuple):
    history: History
    leader: Ints  # the arm with the highest P(best)
    peeked: Decisions  # had its own data been tested after every batch, until a win


def run_explore(config: JourneyConfig, arms: TrueArms, rng: np.random.Generator) -> ExploreResult:
    """Run the server's policy on `arms` for `config.horizon` steps."""
    arm_count, run_count = arms.rates.shape
    policy = Thompson(config.uniform_share)
    history = History(run_count, goal=arms.goal, is_valued=arms.is_valued)
    history.add_arms(arm_count)
    peeked = Decisions.create_empty(history.trials)
    while steps := min(config.batch_size, config.horizon - history.step):
        served = policy.serve(history, steps, rng)
        successes = rng.binomial(served.astype(np.int64), arms.rates).astype(np.float64)
        history.record(steps, served, successes, rng, partial(arms.draw_values, rng=rng))
        leader = (arms.sign * history.totals / np.maximum(history.trials, 1)).argmax(0)
        is_open = peeked.ships == 0
        latest = analyze_bandit_data(config, history, leader, arms.sign)
        for column, latest_column in zip(peeked, latest, strict=True):
            np.copyto(column, latest_column, where=is_open)
    p_best = compute_p_best(*policy.fit_posterior(history)).p_best
    return ExploreResult(history, p_best.argmax(0), peeked)


@ignore_float_errors
def analyze_bandit_data(
    config: JourneyConfig, history: History, leader: Ints, sign: int
) -> Decisions:
    """Test `leader` on `history` as if it were a fixed split. A gain in direction `sign` ships."""
    arms = _summarize_history(history)
    estimate = estimate_difference(
        arms[0], arms[leader, np.arange(len(leader))], binary=not history.is_valued, test="z"
    )
    significance = config.plan.significance
    effect, low, high = np.where(
        leader > 0, [estimate.effect, *estimate.compute_interval(significance)], np.nan
    )
    ships = (estimate.compute_directional_p(sign) < significance).astype(np.float64)
    return Decisions(leader, ships, effect, low, high, history.trials)


def run_confirm(
    config: JourneyConfig, explored: ExploreResult, arms: TrueArms, rng: np.random.Generator
) -> Decisions:
    """Freeze the leader of `explored` and test it afresh. Where control leads there is no test."""
    history, share = explored.history, config.winner_share
    decisions = Decisions.create_empty(history.trials)
    counts = np.stack([history.trials.T, history.successes.T], axis=-1).astype(np.int64)
    observed = _summarize_history(history)[0]
    for run in np.flatnonzero(explored.leader).tolist():
        winner = explored.leader[run]
        # Where control has too few outcomes in explore, the operator gives the true values.
        baseline, variance = arms.means[0, run], arms.variances[0, run]
        if estimate_baseline(counts[run, :1], 0):
            baseline, variance = observed.mean[run], observed.variance[run]
        weights = {"0": 1 - share, str(winner): share}
        rules = build_rules(config.plan, weights, arms, baseline, variance)
        tested = arms.select_arms(np.array([0, winner]), slice(run, run + 1))
        report = run_test(rules, tested, rng, peek=config.peek, population=config.population)
        decisions.record_report(run, report, arms.sign)
    return decisions


def run_abn_test(config: JourneyConfig, arms: TrueArms, rng: np.random.Generator) -> Decisions:
    """Test all of `arms` at once on an even split, sized from control's true distribution."""
    decisions = Decisions.create_empty(np.zeros(arms.rates.shape))
    weights = {str(arm): 1 / len(arms.rates) for arm in range(len(arms.rates))}
    get_rules = cache(partial(build_rules, config.plan, weights, arms))
    for run, moments in enumerate(zip(arms.means[0], arms.variances[0], strict=True)):
        tested = arms.select_arms(runs=slice(run, run + 1))
        report = run_test(
            get_rules(*moments), tested, rng, peek=config.peek, population=config.population
        )
        decisions.record_report(run, report, arms.sign)
    return decisions


def run_approaches(
    config: JourneyConfig, approaches: tuple[Approach, ...], arms: TrueArms, seed: list[int]
) -> dict[Approach, Decisions]:
    """Run each of `approaches` on its own stream of `seed`, so that none affects another."""
    explore_rng, confirm_rng, abn_rng = np.random.default_rng(seed).spawn(3)
    results: dict[Approach, Decisions] = {}
    if "abn" in approaches:
        results["abn"] = run_abn_test(config, arms, abn_rng)
    if set(approaches) != {"abn"}:
        explored = run_explore(config, arms, explore_rng)
        bandit_decisions = analyze_bandit_data(config, explored.history, explored.leader, arms.sign)
        results["bandit"] = bandit_decisions._replace(
            ships=(explored.leader > 0).astype(np.float64)
        )
        results["bandit-tested"], results["bandit-peeked"] = bandit_decisions, explored.peeked
        if "explore-confirm" in approaches:
            results["explore-confirm"] = run_confirm(config, explored, arms, confirm_rng)
    return {approach: results[approach] for approach in approaches}


@ignore_float_errors
def _summarize_history(history: History) -> Summaries:
    means = history.totals / history.trials
    variances = np.maximum(history.squares / history.trials - means**2, 0)
    return Summaries(history.trials, means, variances)
