"""The vector that a unit adds to a metric's moments."""

import numpy as np
import polars as pl

from bandit.stats.summary import Floats


class Origins(dict[str, float]):
    """The first value seen of each column. Measured from it, large values keep their variance."""

    def subtract_origin(self, key: str, values: pl.Series) -> pl.Series:
        """Return `values` minus the origin of `key`, which their first value sets if it is new."""
        if key not in self and values.null_count() < values.len():
            self[key] = values.drop_nulls()[0]
        return values - self.get(key, 0.0)

    def encode_covariate(self, metric_name: str, values: pl.Series) -> dict[str, Floats]:
        """Return the two vector entries for the covariate `values` of `metric_name`."""
        centered = self.subtract_origin(f"covariate of {metric_name}", values)
        if values.has_nulls():
            return to_arrays(
                {"covariate": centered.fill_null(0), "has_covariate": values.is_not_null()}
            )
        return {"covariate": centered.to_numpy(), "has_covariate": np.ones(len(values), bool)}


def apply_cap(totals: pl.Series, cap: float | None) -> pl.Series:
    """Return `totals` with none above `cap`, if there is one."""
    return totals if cap is None else totals.clip(upper_bound=cap)


def to_arrays(vector: dict[str, pl.Series]) -> dict[str, Floats]:
    """Return the entries of `vector` as floats. Booleans stay, in an eighth of the memory."""
    return {
        column: (values if values.dtype == pl.Boolean else values.cast(pl.Float64)).to_numpy()
        for column, values in vector.items()
    }
