"""The hash that splits units between variants, and between the experiments on a surface.

It is public and will not change, so that any language can reproduce an assignment.
"""

from bisect import bisect_right
from collections.abc import Mapping
from hashlib import sha256
from itertools import accumulate


def hash_key(salt: str, key: str) -> float:
    """Return a point in [0, 1): the first 48 bits of the SHA-256 of `salt:key` in UTF-8."""
    return int.from_bytes(sha256(f"{salt}:{key}".encode()).digest()[:6]) / 2**48


def hash_surface_key(surface: str, key: str) -> float:
    """Return the point of `key`, a unit or cluster id, among the `traffic` ranges of `surface`."""
    return hash_key(f"surface/{surface}", key)


class Split[Variant]:
    """Consecutive intervals of [0, 1) in the order of `weights`, which sum to 1."""

    def __init__(self, salt: str, weights: Mapping[Variant, float]) -> None:
        self._salt = salt
        self._variants = list(weights)
        self._boundaries = list(accumulate(weights.values()))[:-1]

    def assign_key(self, key: str) -> Variant:
        """Return the variant of `key`, a unit or cluster id."""
        return self._variants[bisect_right(self._boundaries, hash_key(self._salt, key))]
