"""The prior on the arms' effects, whose variances are learned from the data.

Each term has a variance, so a segment that does not matter is shrunk away. Each feature's variance
may depart from its term's, so one value can have a large effect where the others have none.
"""

import numpy as np

from bandit.features import FeatureLayout
from bandit.policy.arrays import Floats
from bandit.policy.segment_counts import SegmentCounts
from bandit.policy.settings import ModelSettings

# Hyperpriors: a standard deviation of log rates, and its weight in effective parameters.
_ARM_SD, _ARM_WEIGHT = 0.4, 2.0
_TERM_SD, _TERM_WEIGHT = 0.07, 1.0
_FEATURE_WEIGHT = 4.0  # of the term's variance in each of its features' variances
_MIN_GIVEN_VARIANCE = 1e-6  # keeps the covariances well conditioned


def build_initial_variances(layout: FeatureLayout) -> Floats:
    """Return the prior variance of each feature of `layout` before any data."""
    return np.r_[_ARM_SD**2, np.full(layout.feature_count - 1, _TERM_SD**2)]


class EffectPrior:
    """Normal priors on effects, shaped (arms, features), relative to `base_rate`.

    An arm's given Beta prior becomes a prior on its intercept with the same mean and variance.
    """

    def __init__(
        self, counts: SegmentCounts, settings: ModelSettings, layout: FeatureLayout
    ) -> None:
        self._layout = layout
        # At high rates a given change in the odds is a smaller change in the log rate.
        self._variance_scale = counts.dispersion**2
        self._is_given = ~np.isnan(settings.prior_alpha)
        alpha, beta = settings.prior_alpha[self._is_given], settings.prior_beta[self._is_given]
        given_rates = alpha / (alpha + beta)
        initial_rate = given_rates.mean() if len(alpha) else 0.5
        trial_count = counts.trials.data.sum() + 1 / initial_rate
        self.base_rate = float((counts.successes.sum() + 1) / trial_count)
        self.means = np.zeros((len(self._is_given), layout.feature_count))
        self.means[self._is_given, 0] = np.log(given_rates / self.base_rate)
        variances = np.log1p(beta / (alpha * (alpha + beta + 1)))
        self._given_precisions = 1 / np.maximum(variances, _MIN_GIVEN_VARIANCE)

    def compute_precisions(self, variances: Floats) -> Floats:
        """Return the precision of each effect, given the features' `variances`."""
        precisions = np.tile(1 / variances, (len(self._is_given), 1))
        precisions[self._is_given, 0] = self._given_precisions
        return precisions

    def update_variances(self, effects: Floats, determined: Floats) -> Floats:
        """Return the features' variances, given the fitted `effects`.

        `determined` is the share of each effect's prior variance that the data has removed.
        """
        squares, parameters = (effects**2).sum(0), np.maximum(determined, 0).sum(0)
        starts = [span.start for span in self._layout.term_slices]
        term_variances = (
            np.add.reduceat(squares, starts) + _TERM_WEIGHT * _TERM_SD**2 * self._variance_scale
        ) / (np.add.reduceat(parameters, starts) + _TERM_WEIGHT)
        pooled = _FEATURE_WEIGHT * term_variances.repeat(self._layout.term_sizes)
        variances = (squares + pooled) / (parameters + _FEATURE_WEIGHT)
        is_fitted = ~self._is_given
        variances[0] = (
            (effects[is_fitted, 0] ** 2).sum() + _ARM_WEIGHT * _ARM_SD**2 * self._variance_scale
        ) / (np.maximum(determined[is_fitted, 0], 0).sum() + _ARM_WEIGHT)
        return np.asarray(variances)
