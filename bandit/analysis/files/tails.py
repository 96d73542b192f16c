"""What moments do not show of a metric: its largest units, and its histogram."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace

import numpy as np

from bandit import limits
from bandit.analysis.aggregates import Outlier
from bandit.analysis.files.groups import Codes
from bandit.stats.quantiles import Histogram
from bandit.stats.summary import Floats

_ARM_CODE_COUNT = limits.SEGMENT_VALUES + 2  # above any code of a `LabelEncoder`


class OutlierTracker:
    """Keeps one metric's unit with the largest absolute total, for each arm and period."""

    def __init__(self) -> None:
        self._magnitudes = np.zeros(_ARM_CODE_COUNT)
        self._outliers: dict[int, Outlier] = {}

    def add_units(
        self,
        vector: Mapping[str, Floats],
        origin: float,
        arm: Codes,
        period: Codes | None,
        get_label: Callable[[int], str],
    ) -> None:
        """Add the units of `vector`, whose events are measured from `origin`.

        `get_label` names the unit at an index. Without `period`, all are in period 0.
        """
        events = vector.get("events")
        totals = vector["value"] if events is None else vector["value"] + origin * events
        if not len(totals):
            return
        group = arm
        if period is not None:
            periods, group = np.asarray(period, np.int64), arm.astype(np.int64)
            group += periods * _ARM_CODE_COUNT
            shortfall = int(group.max()) + 1 - len(self._magnitudes)
            self._magnitudes = np.pad(self._magnitudes, (0, max(shortfall, 0)))
        magnitudes = np.abs(totals)
        # One bound for the whole batch excludes nearly every row, without a lookup for each.
        bounds = self._magnitudes[group.min() : int(group.max()) + 1]
        larger = np.flatnonzero(magnitudes > bounds.min())
        larger = larger[magnitudes[larger] > self._magnitudes[group[larger]]]
        np.maximum.at(self._magnitudes, group[larger], magnitudes[larger])
        largest = larger[magnitudes[larger] == self._magnitudes[group[larger]]]
        for index in largest[np.unique(group[largest], return_index=True)[1]].tolist():
            key = int(group[index])
            self._outliers[key] = Outlier(
                arm=key % _ARM_CODE_COUNT,
                period=key // _ARM_CODE_COUNT,
                label=get_label(index),
                total=float(totals[index]),
                events=1.0 if events is None else float(events[index]),
            )

    def get_outliers(self, arm_indices: Codes) -> list[Outlier]:
        """Return the units, with each arm's code replaced by its entry in `arm_indices`."""
        return [replace(each, arm=int(arm_indices[each.arm])) for each in self._outliers.values()]


def concatenate_histograms(
    histograms: Sequence[Histogram], arm_indices: Codes, first_period: int = 0
) -> Histogram:
    """Join `histograms`, map their arms through `arm_indices` and count from `first_period`."""
    joined = Histogram(
        *(
            np.concatenate([getattr(h, field.name) for h in histograms])
            for field in fields(Histogram)
        )
    )
    arm = np.asarray(arm_indices[joined.arm], np.int64)
    return replace(joined, arm=arm, period=joined.period - first_period)
