"""The inputs of a plan, measured on a file of past data."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from bandit.analysis.files.layout import Layout
from bandit.analysis.files.units import UnitReader
from bandit.errors import InvalidInput
from bandit.stats import Summary, cuped_saving
from bandit.tables import retry_without_rescan


@dataclass(frozen=True)
class PastData:
    unit_count: int
    baseline: float
    variance: float | None  # None for a rate
    variance_reduction: float


@retry_without_rescan
def measure_past(path: str | Path, layout: Layout) -> PastData:
    """Measure the first metric of `layout` on the units that `analyze` would read from `path`."""
    units, metric = pl.concat(UnitReader(path, layout)), layout.metrics[0]
    values = units["value 0"].to_numpy()
    summary = Summary.of(values)
    if not summary.variance:
        raise InvalidInput(f"every unit has the same {metric.name!r}, so its variance is unknown")
    if metric.covariate and not units["covariate 0"].count():
        raise InvalidInput(f"column {metric.covariate!r} has no values")
    return PastData(
        len(values),
        summary.mean,
        None if summary.binary else summary.variance,
        cuped_saving(values, units["covariate 0"].to_numpy()) if metric.covariate else 0.0,
    )
