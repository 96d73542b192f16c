"""The array types of the policy, and their grouped sum."""

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ints = NDArray[np.int64]
Bools = NDArray[np.bool_]


def sum_by_index(indices: Ints, values: Floats, size: int) -> Floats:
    """Return the sum of `values` at each of `indices`, with at least `size` entries."""
    return np.bincount(indices, values, size).astype(np.float64, copy=False)
