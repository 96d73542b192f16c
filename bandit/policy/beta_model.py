"""The pooled model: one Beta posterior for each arm, whoever the user is."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bandit.policy.arrays import Bools, Floats, Ints
from bandit.policy.cohorts import SparseCohorts
from bandit.policy.effective_counts import EffectiveCounts
from bandit.policy.levels import ComparableCounts, fit_comparable_counts
from bandit.policy.model import JOINT_DRAW_COUNT, Posterior
from bandit.policy.p_best import compute_p_best
from bandit.policy.prior import compute_prior_parameters, fit_prior, fit_shapes
from bandit.policy.settings import ModelSettings

# The regret estimate averages over these prior shapes. Unlike serving's, they allow equal arms.
_REGRET_SHAPES = 2.0 ** np.arange(-1, 15)
_MIN_SHAPE_WEIGHT = 1e-3
_REGRET_TOLERANCE = 1e-5  # of the quadrature; the relative error is about 0.0002 at 2,000 arms
_MAX_INTEGRATED_DENSITIES = 2_000  # at once: all shapes in one call take the most panels of any
_MIN_GAMMA_DRAW = 1e-300
_REFIT_TOLERANCE = 0.01  # standard errors; successive refits keep converging


@dataclass(frozen=True)
class BetaPosterior:
    """Beta(alpha, beta) is an arm's effective success rate."""

    alpha: Floats
    beta: Floats
    counts: ComparableCounts
    settings: ModelSettings
    value_per_rate: float

    @property
    def mean(self) -> Floats:
        return self.value_per_rate * self.alpha / (self.alpha + self.beta)

    @cached_property
    def p_best(self) -> Floats:
        p_best = np.zeros(len(self.alpha))
        p_best[self.settings.active] = self.compute_p_best(self.settings.active)
        return p_best

    def compute_p_best(self, arms: Bools | Ints) -> Floats:
        """Return the probability that each of `arms` is the best of them."""
        alpha, beta = orient_to_goal(self.alpha[arms], self.beta[arms], self.settings.goal)
        return compute_p_best(alpha[:, None], beta[:, None]).p_best[:, 0]

    def compute_regret(self, active: Bools) -> Floats:
        """Return each arm's expected loss per trial against the best arm in the mask `active`."""
        fit = fit_shapes(self.counts.successes, self.counts.failures, _REGRET_SHAPES)
        weights = fit.weights[:, 0]
        likely = weights > _MIN_SHAPE_WEIGHT
        fitted = compute_prior_parameters(_REGRET_SHAPES[likely], fit.rates[likely, 0])
        is_given = ~np.isnan(self.settings.prior_alpha)[:, None]
        alpha, beta = orient_to_goal(
            np.where(is_given, self.alpha[:, None], fitted[0] + self.counts.successes),
            np.where(is_given, self.beta[:, None], fitted[1] + self.counts.failures),
            self.settings.goal,
        )
        best_rate = _compute_best_rates(alpha[active], beta[active])
        regret = np.maximum(best_rate - alpha / (alpha + beta), 0)
        return np.asarray(self.value_per_rate * np.average(regret, 1, weights[likely]))

    def sample_scores(self, rng: np.random.Generator) -> Floats:
        """Return joint draws from `rng`, shaped (draws, arms). The highest score is the best."""
        # Log-odds keep apart the rates that would round to exactly 0 or 1.
        numerator, denominator = (
            np.log(rng.standard_gamma(shape, (JOINT_DRAW_COUNT, len(shape))) + _MIN_GAMMA_DRAW)
            for shape in orient_to_goal(self.alpha, self.beta, self.settings.goal)
        )
        return np.asarray(numerator - denominator)


def _compute_best_rates(alpha: Floats, beta: Floats) -> Floats:
    """Return the expected highest rate of each column of `alpha` and `beta`, as (arms, shapes)."""
    step = max(_MAX_INTEGRATED_DENSITIES // len(alpha), 1)
    chunks = (slice(start, start + step) for start in range(0, alpha.shape[1], step))
    return np.concatenate(
        [compute_p_best(alpha[:, c], beta[:, c], _REGRET_TOLERANCE).best_rate for c in chunks]
    )


def orient_to_goal(alpha: Floats, beta: Floats, goal: str) -> tuple[Floats, Floats]:
    """Return `alpha` and `beta` of the rate to maximise: the failure rate if `goal` is lower."""
    return (alpha, beta) if goal == "higher" else (beta, alpha)


def fit_beta_posterior(
    effective: EffectiveCounts, settings: ModelSettings, previous: Posterior | None = None
) -> BetaPosterior:
    """Fit the model to `effective`, starting from the rates of `previous` if it has the same arms.

    An arm that `settings` retires still informs the levels.
    """
    arm_count = len(settings.active)
    cohorts = SparseCohorts(effective.rows, arm_count)
    if isinstance(previous, BetaPosterior) and len(previous.alpha) == arm_count:
        counts = fit_comparable_counts(cohorts, _REFIT_TOLERANCE, previous.counts.rate)
    else:
        counts = fit_comparable_counts(cohorts)
    fitted_alpha, fitted_beta = fit_prior(counts.successes, counts.failures)
    is_fitted = np.isnan(settings.prior_alpha)
    given_beta = settings.prior_beta
    if settings.is_valued:  # the effective rate is so low that beta is the number of trials
        given_beta = (settings.prior_alpha + given_beta) * effective.prior_trial_weight
    return BetaPosterior(
        alpha=np.where(is_fitted, fitted_alpha, settings.prior_alpha) + counts.successes[:, 0],
        beta=np.where(is_fitted, fitted_beta, given_beta) + counts.failures[:, 0],
        counts=counts,
        settings=settings,
        value_per_rate=effective.value_per_rate,
    )
