"""The additive statistics that every model is fitted to."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike

from bandit.policy.arrays import Bools, Floats, Ints

NO_RIVAL = -1
# A warm start's rows have this cohort and eligible set, so that they get a level of their own.
WARM_START_ID = -1
SUM_FIELDS = ("trials", "successes", "totals", "squares")  # the additive fields of `CohortCounts`


@dataclass(frozen=True)
class CohortCounts:
    """Parallel arrays with a row for each non-empty (cohort, stratum, rival, arm), in any order.

    Each trial is in exactly one row. Rows with equal keys are summed. A refund of a folded trial
    has negative `totals` and `squares`, in a row of cohort 0.
    """

    cohort: Ints  # non-negative ids; ignored in a row that has a rival
    arm: Ints
    rival: Ints  # NO_RIVAL, or the second arm drawn from the request's eligible set
    position: Ints  # 0 without a slate
    eligible_set: Ints  # 0, or the id of a frequent eligible set
    segments: Ints  # shaped (rows, personalised segments)
    trials: Floats
    successes: Floats  # trials with a reward
    totals: Floats  # sum of the trials' values, each clamped to [0, cap]
    squares: Floats  # sum of the squares of those values
    ages: Floats  # seconds since the cohort's last trial; read only with a half-life

    @classmethod
    def from_columns(
        cls, arm: ArrayLike, trials: ArrayLike, successes: ArrayLike, **columns: ArrayLike
    ) -> Self:
        """Build counts from `arm`, `trials`, `successes` and any other fields in `columns`.

        A scalar applies to every row. The defaults are one cohort and a binary metric.
        """
        row_count = np.size(arm)
        segments = np.asarray(columns.pop("segments", np.zeros((row_count, 0))), np.int64)
        keys = {"cohort": 0, "arm": arm, "rival": NO_RIVAL, "position": 0, "eligible_set": 0}
        sums = {"trials": trials, "successes": successes, "totals": successes}
        sums |= {"squares": successes, "ages": 0}
        arrays: dict[str, Any] = {
            name: np.full(row_count, values, np.int64 if name in keys else np.float64)
            for name, values in (keys | sums | columns).items()
        }
        return cls(segments=segments, **arrays)

    def select_rows(self, rows: Bools | Ints) -> Self:
        """Return the counts in `rows`, which is a mask or an array of indices."""
        return type(self)(*(getattr(self, field.name)[rows] for field in fields(self)))

    def concatenate_rows(self, other: Self) -> Self:
        """Return these rows followed by those of `other`."""
        names = [field.name for field in fields(self)]
        return type(self)(*(np.concatenate([getattr(self, n), getattr(other, n)]) for n in names))
