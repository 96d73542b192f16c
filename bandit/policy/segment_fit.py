"""Fits the log-linear model of personalised experiments and slates.

    successes ~ Poisson(trials * level[group] * rate[cell, position, arm])
    log rate = log base_rate + offset[cell] + offset[position]
               + sum over the cell's features f of (shared[f] + effect[arm, f])

Group levels have a closed form and are profiled out. The rest takes Newton steps, each solved by
conjugate gradients. The effects' prior variances are learned by MacKay's evidence updates.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array

from bandit.features import FeatureLayout
from bandit.policy.arrays import Floats, Ints, sum_by_index
from bandit.policy.segment_counts import SegmentCounts
from bandit.policy.segment_prior import EffectPrior
from bandit.policy.settings import ModelSettings

_SHARED_PRECISION = 1.0
_POSITION_PRECISION = 0.25
_CELL_PRECISION = 25.0  # of what the shared coefficients leave unexplained in a cell
_MIN_CREDIT = 0.01
_MAX_LOG_STEP = 1.0  # a Newton step of this size always increases a Poisson likelihood
_MAX_NEWTON_STEPS = 30
_MAX_SOLVER_STEPS = 30
_SOLVER_TOLERANCE = 0.1
_LOG_STEP_TOLERANCE = 0.25
_LOG_VARIANCE_TOLERANCE = 0.2


@dataclass(frozen=True)
class Coefficients:
    """The parameters from which a later fit can start."""

    layout: FeatureLayout
    shared: Floats  # by feature
    effects: Floats  # shaped (arms, features)
    position_offsets: Floats
    variances: Floats  # of the effects' prior, by feature


class Curvature:
    """The Gaussian approximation over shared coefficients and effects, given levels and offsets.

    `hessians` is each arm's data precision, shaped (arms, features, features). `precisions` is the
    effects' prior precision, shaped (arms, features). Arms are independent given the shared part.
    """

    def __init__(self, hessians: Floats, precisions: Floats) -> None:
        identity = np.eye(precisions.shape[1])
        self._precisions = precisions
        self._arm_precisions = hessians + precisions[:, :, None] * identity
        self._covariances = np.linalg.inv(self._arm_precisions)
        # How far each arm's coefficients follow the shared ones.
        self._pooling = self._covariances * precisions[:, None, :]
        schur = np.diag(_SHARED_PRECISION + precisions.sum(0))
        schur -= np.einsum("kf,kfg->fg", precisions, self._pooling)
        self._shared_covariance = np.linalg.inv(schur)

    def solve_system(self, shared: Floats, effects: Floats) -> tuple[Floats, Floats]:
        """Multiply the gradient (`shared`, `effects`) by the joint covariance."""
        unpooled = np.matvec(self._covariances, effects)
        step = self._shared_covariance @ (shared - (effects - self._precisions * unpooled).sum(0))
        return step, unpooled + self._pooling @ step - step

    def compute_effect_variances(self) -> Floats:
        """Return the marginal variance of each effect, shaped (arms, features)."""
        coupling = self._pooling - np.eye(self._pooling.shape[1])
        shared_part = np.vecdot(coupling @ self._shared_covariance, coupling)
        return np.asarray(self._covariances.diagonal(0, 1, 2) + shared_part)

    def sample_errors(self, draw_count: int, rng: np.random.Generator) -> Floats:
        """Return zero-mean draws of `shared + effects`, shaped (arms, features, `draw_count`)."""
        normals = rng.standard_normal((len(self._pooling) + 1, self._pooling.shape[1], draw_count))
        shared = np.linalg.cholesky(self._shared_covariance) @ normals[0]
        # Rounding can leave an inverse indefinite, so the precision is factorised instead.
        arm_errors = np.linalg.solve(
            np.linalg.cholesky(self._arm_precisions, upper=True), normals[1:]
        )
        return np.asarray(arm_errors + self._pooling @ shared)


@dataclass(frozen=True)
class SegmentFit:
    """The posterior mode and the curvature there."""

    coefficients: Coefficients
    curvature: Curvature
    cell_rates: Floats  # multiplies exp(shared + effects): at position 0 and the average level
    base_rate: float  # the same for a cell without counts
    group_levels: Floats  # relative to the average level
    expected_successes: Floats  # by entry


def fit_coefficients(
    counts: SegmentCounts, settings: ModelSettings, start: Coefficients
) -> SegmentFit:
    """Fit the model to `counts` from `start`, which has the layout and the arms of `settings`."""
    problem = _Problem(counts, settings, start)
    variances = start.variances
    for _ in range(_MAX_NEWTON_STEPS):
        precisions = problem.prior.compute_precisions(variances)
        curvature = Curvature(problem.compute_hessians(), precisions)
        step_size = problem.take_newton_step(curvature, precisions)
        previous_variances = variances
        variances = problem.prior.update_variances(
            problem.effects, 1 - precisions * curvature.compute_effect_variances()
        )
        variance_change = np.abs(np.log(variances / previous_variances)).max()
        if step_size < _LOG_STEP_TOLERANCE and variance_change < _LOG_VARIANCE_TOLERANCE:
            break
    return problem.build_fit(curvature, variances)


class _Problem:
    """The log posterior at a point, which moves with each Newton step."""

    def __init__(self, counts: SegmentCounts, settings: ModelSettings, start: Coefficients) -> None:
        self._counts, self._layout = counts, start.layout
        self._arm_count, feature_count = start.effects.shape
        self.prior = EffectPrior(counts, settings, start.layout)
        position_count, cell_count = len(start.position_offsets), len(counts.cells)
        # The point is the concatenation of shared, effects, position offsets and cell offsets.
        self._point = np.r_[
            start.shared, start.effects.ravel(), start.position_offsets, np.zeros(cell_count)
        ]
        self._effect_span = slice(feature_count, feature_count + start.effects.size)
        self._offset_precisions = np.repeat(
            [_POSITION_PRECISION, _CELL_PRECISION], [position_count, cell_count]
        )
        features = start.layout.encode_cells(counts.cells)[counts.cell]
        is_active = features < feature_count
        features *= is_active
        self._features = _build_indicators(features, is_active, feature_count)
        self._arm_features = _build_indicators(
            features + feature_count * counts.arm[:, None], is_active, start.effects.size
        )
        offsets = np.stack([counts.position, position_count + counts.cell], axis=1)
        # Position 0 is the reference, and has no offset.
        self._offsets = _build_indicators(offsets, offsets > 0, position_count + cell_count)
        # Transposing a sparse matrix costs as much as multiplying a small one.
        self._arm_features_transposed = self._arm_features.T
        self._offsets_transposed = self._offsets.T
        self._trials_transposed = counts.trials.T
        self._update_rates()

    @property
    def effects(self) -> Floats:
        return self._split_vector(self._point)[1]

    def compute_hessians(self) -> Floats:
        """Return each arm's data precision, shaped (arms, features, features)."""
        weighted = self._features.copy()
        weights = self._expected * self._compute_credits()[self._counts.arm]
        weighted.data *= weights.repeat(len(self._layout.terms))
        hessians = (self._arm_features_transposed @ weighted).toarray("C")
        return np.asarray(hessians.reshape(self._arm_count, -1, self._layout.feature_count))

    def take_newton_step(self, curvature: Curvature, precisions: Floats) -> float:
        """Move towards the mode, and return the full step's largest change in a log rate."""
        shared_precisions = np.full(self._layout.feature_count, _SHARED_PRECISION)
        prior_precisions = np.r_[shared_precisions, precisions.ravel(), self._offset_precisions]
        deviation = self._point.copy()
        deviation[self._effect_span] -= self.prior.means.ravel()
        gradient = self._sum_by_parameter(self._counts.successes - self._expected)
        gradient -= prior_precisions * deviation
        offset_diagonal = self._offsets_transposed @ self._expected + self._offset_precisions
        group_weights = self._levels / self._group_exposure

        def multiply_hessian(vector: Floats) -> Floats:
            change = self._compute_log_rates(vector)
            by_group = group_weights * (self._counts.trials @ (self._rates * change))
            absorbed = self._rates * (self._trials_transposed @ by_group)
            data_part = self._sum_by_parameter(self._expected * change - absorbed)
            return np.asarray(data_part + prior_precisions * vector)

        def apply_preconditioner(vector: Floats) -> Floats:
            shared, effects, offsets = self._split_vector(vector)
            shared, effects = curvature.solve_system(shared, effects)
            return np.concatenate([shared, effects.ravel(), offsets / offset_diagonal])

        step = _solve_conjugate_gradients(multiply_hessian, apply_preconditioner, gradient)
        step_size = float(np.abs(self._compute_log_rates(step)).max(initial=0))
        self._point += step / max(step_size / _MAX_LOG_STEP, 1)
        self._update_rates()
        return step_size

    def build_fit(self, curvature: Curvature, variances: Floats) -> SegmentFit:
        """Return the fit at the current point, with `curvature` and the prior `variances`."""
        shared, effects, offsets = self._split_vector(self._point)
        position_offsets, cell_offsets = np.split(offsets, [len(offsets) - len(self._counts.cells)])
        unlevelled = (self._group_exposure - self._counts.group_prior).sum()
        mean_level = (self._expected.sum() + 1) / (unlevelled + 1)
        base_rate = self.prior.base_rate * mean_level
        return SegmentFit(
            coefficients=Coefficients(self._layout, shared, effects, position_offsets, variances),
            curvature=curvature,
            cell_rates=base_rate * np.exp(cell_offsets),
            base_rate=base_rate,
            group_levels=self._levels / mean_level,
            expected_successes=self._expected,
        )

    def _update_rates(self) -> None:
        counts = self._counts
        self._rates = self.prior.base_rate * np.exp(self._compute_log_rates(self._point))
        self._group_exposure = counts.trials @ self._rates + counts.group_prior
        self._levels = (counts.group_successes + counts.group_prior) / self._group_exposure
        self._expected = self._rates * (self._trials_transposed @ self._levels)

    def _compute_credits(self) -> Floats:
        """Return the share of each arm's information that the group levels do not absorb."""
        counts = self._counts
        by_arm = _build_indicators(counts.arm[:, None], self._rates[:, None], self._arm_count)
        table = (counts.trials @ by_arm).tocoo()
        squares = table.data**2 * (self._levels / self._group_exposure)[table.row]
        expected = sum_by_index(counts.arm, self._expected, self._arm_count)
        compared = expected - sum_by_index(table.col, squares, self._arm_count)
        attainable = expected * (1 - expected / (expected.sum() + 1))
        return np.asarray(np.clip((compared + 1e-9) / (attainable + 1e-9), _MIN_CREDIT, 1))

    def _split_vector(self, vector: Floats) -> tuple[Floats, Floats, Floats]:
        span = self._effect_span
        return vector[: span.start], vector[span].reshape(self._arm_count, -1), vector[span.stop :]

    def _compute_log_rates(self, vector: Floats) -> Floats:
        shared, effects, offsets = self._split_vector(vector)
        return np.asarray(self._arm_features @ (shared + effects).ravel() + self._offsets @ offsets)

    def _sum_by_parameter(self, by_entry: Floats) -> Floats:
        effects = self._arm_features_transposed @ by_entry
        shared = effects.reshape(self._arm_count, -1).sum(0)
        return np.concatenate([shared, effects, self._offsets_transposed @ by_entry])


def _build_indicators(columns: Ints, values: ArrayLike, column_count: int) -> csr_array:
    """Return a sparse matrix whose row i has `values[i]` in the columns `columns[i]`."""
    starts = np.arange(len(columns) + 1) * columns.shape[1]
    data = np.asarray(values, np.float64).ravel()
    return csr_array((data, columns.ravel(), starts), (len(columns), column_count))


def _solve_conjugate_gradients(
    multiply: Callable[[Floats], Floats], precondition: Callable[[Floats], Floats], target: Floats
) -> Floats:
    """Solve `multiply(x) = target`.

    Unlike scipy's solver, it measures the residual in the preconditioner's norm, whose unit is
    a standard error.
    """
    solution, residual = np.zeros(len(target)), target
    direction = precondition(residual)
    norm = residual @ direction
    for _ in range(_MAX_SOLVER_STEPS):
        if norm < _SOLVER_TOLERANCE**2:
            break
        product = multiply(direction)
        step_length = norm / (direction @ product)
        solution += step_length * direction
        residual = residual - step_length * product
        preconditioned = precondition(residual)
        previous_norm, norm = norm, residual @ preconditioned
        direction = preconditioned + norm / previous_norm * direction
    return solution
