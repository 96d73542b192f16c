"""The server's policy and its baselines. Each serves a block of runs at once."""

import math
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from bandit.policy import StackedCohorts, compute_p_best, fit_comparable_counts, mix_uniform_share
from bandit.policy.arrays import Floats, Ints
from bandit.policy.beta_model import orient_to_goal
from bandit.policy.prior import fit_prior
from bandit.policy.values import fit_value_scale
from simulations.draws import draw_odds
from simulations.history import History
from simulations.world import require_range

# Both errors are far below the sampling noise of a batch.
_FIT_TOLERANCE = 0.03
_P_BEST_TOLERANCE = 1e-3
# Up to this many steps, drawing from the posteriors is cheaper than integrating them.
_MAX_DRAWN_STEPS = 4
_WEIGHT_RESOLUTION = 2**30


class Policy(Protocol):
    """Every block of runs gets its own copy of the policy, so it may keep state."""

    def serve(self, history: History, steps: int, rng: np.random.Generator) -> Floats:
        """Return how many of the next `steps` each arm gets, shaped like `history.trials`."""


def deal(weights: Floats, steps: int, rng: np.random.Generator) -> Floats:
    """Return the counts of `steps` independent draws from `weights`, shaped (arms, runs)."""
    if steps > 1:
        # Processors round differently, and numpy treats a probability just over a half differently
        # from a half. So arms that tie must tie exactly, for a seed to give one result everywhere.
        weights = np.rint(weights * (_WEIGHT_RESOLUTION / weights.sum(0)))
        return rng.multinomial(steps, (weights / weights.sum(0)).T).T.astype(np.float64, "C")
    bounds = weights.cumsum(0)
    arm = (bounds[:-1] <= rng.random(weights.shape[1]) * bounds[-1]).sum(0)
    return _encode_one_hot(arm, len(weights))


@dataclass
class Thompson:
    """The server's pooled model, with its fitted prior."""

    uniform_share: float = 0.01
    _rate: Floats = field(default_factory=lambda: np.zeros(0), init=False, repr=False)

    def __post_init__(self) -> None:
        require_range("the uniform share", self.uniform_share, 0, 1)

    def serve(self, history: History, steps: int, rng: np.random.Generator) -> Floats:
        return _sample_arms(*self.fit_posterior(history), self.uniform_share, steps, rng)

    def fit_posterior(self, history: History) -> tuple[Floats, Floats]:
        """Return the Beta parameters of the rate to maximise, given `history`."""
        trials, successes, *value_sums = history.get_cohort_statistics()
        if value_sums:
            totals, squares = value_sums
            scale = fit_value_scale(trials.sum(0), totals.sum(0), squares.sum(0))
            trials, successes = trials * scale.trial_weight, totals * scale.successes_per_value
        cohorts = StackedCohorts(trials, successes.sum(0), successes.sum(1))
        start = self._rate if self._rate.shape == history.trials.shape else None
        counts = fit_comparable_counts(cohorts, _FIT_TOLERANCE, start)
        self._rate = counts.rate
        alpha, beta = fit_prior(counts.successes, counts.failures)
        return orient_to_goal(alpha + counts.successes, beta + counts.failures, history.goal)


@dataclass(frozen=True)
class Textbook:
    """Thompson Sampling from Beta(1 + successes, 1 + failures), or for values from a normal."""

    uniform_share: float = 0.01

    def __post_init__(self) -> None:
        require_range("the uniform share", self.uniform_share, 0, 1)

    def serve(self, history: History, steps: int, rng: np.random.Generator) -> Floats:
        if history.is_valued:
            alpha, beta = _compute_normal_posterior(history)
        else:
            alpha, beta = 1 + history.successes, 1 + history.trials - history.successes
        alpha, beta = orient_to_goal(alpha, beta, history.goal)
        return _sample_arms(alpha, beta, self.uniform_share, steps, rng)


@dataclass(frozen=True)
class Uniform:
    """An even split."""

    def serve(self, history: History, steps: int, rng: np.random.Generator) -> Floats:
        return deal(np.ones_like(history.trials), steps, rng)


@dataclass(frozen=True)
class UCB1:
    """A whole batch goes to the arm with the highest mean + sqrt(2 log(step) / trials).

    With values, the bonus is in units of the root mean square of a success's value.
    """

    def serve(self, history: History, steps: int, rng: np.random.Generator) -> Floats:
        bonus = np.sqrt(2 * math.log(max(history.step, 1)) / np.maximum(history.trials, 1))
        if history.is_valued:
            bonus *= np.sqrt(_estimate_value_square(history))
        return deal(_select_highest(_compute_scores(history) + bonus), steps, rng)


@dataclass(frozen=True)
class EpsilonGreedy:
    """The arm with the best mean, except for a share `epsilon` that is spread evenly."""

    epsilon: float = 0.1

    def __post_init__(self) -> None:
        require_range("epsilon", self.epsilon, 0, 1)

    def serve(self, history: History, steps: int, rng: np.random.Generator) -> Floats:
        greedy = _select_highest(_compute_scores(history))
        return deal(mix_uniform_share(greedy, self.epsilon), steps, rng)


def _sample_arms(
    alpha: Floats, beta: Floats, uniform_share: float, steps: int, rng: np.random.Generator
) -> Floats:
    if steps > _MAX_DRAWN_STEPS:
        p_best = compute_p_best(alpha, beta, _P_BEST_TOLERANCE).p_best
        return deal(mix_uniform_share(p_best, uniform_share), steps, rng)
    served = _sample_step(alpha, beta, uniform_share, rng)
    for _ in range(steps - 1):
        served += _sample_step(alpha, beta, uniform_share, rng)
    return served


def _sample_step(
    alpha: Floats, beta: Floats, uniform_share: float, rng: np.random.Generator
) -> Floats:
    arm_count, run_count = alpha.shape
    arm = draw_odds(alpha, beta, rng).argmax(0)
    if uniform_share:
        uniform = rng.random((run_count,)) / uniform_share
        is_uniform = (uniform < 1).nonzero()
        arm[is_uniform] = uniform[is_uniform] * arm_count
    return _encode_one_hot(arm, arm_count)


def _compute_normal_posterior(history: History) -> tuple[Floats, Floats]:
    """Return Betas that rank the arms as Normal(sample mean, sample variance / trials) does.

    The means are mapped linearly to near 1/2, where a narrow Beta is normal. An arm's sum of
    squares includes one typical value, so that its variance is positive before any success.
    """
    trials = np.maximum(history.trials, 1)
    means = history.totals / trials
    scatter = history.squares - history.totals * means + _estimate_value_square(history)
    deviations, errors = means - means.mean(0), np.sqrt(scatter) / trials
    span = 20 * (np.abs(deviations) + errors).max(0)
    centers = 0.5 + deviations / span
    sizes = centers * (1 - centers) * (span / errors) ** 2 - 1
    return centers * sizes, (1 - centers) * sizes


def _estimate_value_square(history: History) -> Floats:
    """Return each run's mean squared value of a success, or 1 before the first positive one."""
    squares = history.squares.sum(0)
    mean_square = squares / np.maximum(history.successes.sum(0), 1)
    return np.asarray(np.where(squares > 0, mean_square, 1.0))


def _encode_one_hot(arm: Ints, arm_count: int) -> Floats:
    counts = np.zeros((arm_count, len(arm)))
    counts[arm, np.arange(len(arm))] = 1
    return counts


def _compute_scores(history: History) -> Floats:
    """Return the observed means, negated if the goal is lower. Untried arms score highest."""
    totals = history.totals if history.goal == "higher" else -history.totals
    untried = np.full_like(history.trials, np.inf)
    return np.asarray(np.divide(totals, history.trials, out=untried, where=history.trials > 0))


def _select_highest(scores: Floats) -> Floats:
    """Return weights that are shared evenly among each run's highest `scores`."""
    is_highest = scores == scores.max(0)
    return np.asarray(is_highest / is_highest.sum(0))
