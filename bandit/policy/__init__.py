"""From additive statistics to the share of traffic that each arm gets.

The server and the simulator call the same functions. Those that both use take arrays shaped
(arms, runs); the server has one run.
"""

from bandit.features import ANY_SEGMENT_INDEX, Cell
from bandit.frozen_policy import FrozenPolicy
from bandit.policy.allocation_table import AllocationTable, SegmentTable, build_allocation_table
from bandit.policy.cohorts import StackedCohorts
from bandit.policy.counts import NO_RIVAL, CohortCounts
from bandit.policy.decay import HALF_LIVES_KEPT, compute_decay_weights
from bandit.policy.folding import FOLDED_ROW_LIMIT, fold_cohorts
from bandit.policy.levels import fit_comparable_counts
from bandit.policy.model import Draw, DrawRequest, mix_uniform_share
from bandit.policy.p_best import compute_p_best
from bandit.policy.segment_summary import SegmentSummary
from bandit.policy.settings import ModelSettings

__all__ = [
    "ANY_SEGMENT_INDEX",
    "FOLDED_ROW_LIMIT",
    "HALF_LIVES_KEPT",
    "NO_RIVAL",
    "AllocationTable",
    "Cell",
    "CohortCounts",
    "Draw",
    "DrawRequest",
    "FrozenPolicy",
    "ModelSettings",
    "SegmentSummary",
    "SegmentTable",
    "StackedCohorts",
    "build_allocation_table",
    "compute_decay_weights",
    "compute_p_best",
    "fit_comparable_counts",
    "fold_cohorts",
    "mix_uniform_share",
]
