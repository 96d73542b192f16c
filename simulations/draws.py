"""Draws from many Beta posteriors at once, faster than numpy draws them one by one.

The odds of a Beta(a, b) rate are Gamma(a) / Gamma(b). Both gammas come from the rejection method of
Marsaglia and Tsang (2000), as numpy's do, but over whole arrays and in single precision.
"""

import numpy as np
from numpy.typing import NDArray

from bandit.policy.arrays import Floats

Float32s = NDArray[np.float32]

# With fewer posteriors than this, the cost of each numpy call outweighs the gain.
_MIN_VECTORIZED_CELLS = 800


def draw_odds(alpha: Floats, beta: Floats, rng: np.random.Generator) -> Float32s:
    """Return the odds of one draw from each Beta(`alpha`, `beta`). Both must be at least 1."""
    shapes = np.array([alpha, beta], np.float32).reshape(2, -1)
    if alpha.size < _MIN_VECTORIZED_CELLS:
        return _draw_with_numpy(shapes, rng).reshape(alpha.shape)

    uniforms = _draw_uniforms(3 * alpha.size, rng).reshape(3, -1)
    exponential = -np.log(uniforms[2])
    # Each gamma's proposal is centre * (1 + shift)^3, and is kept with probability exp(-hazard).
    centre = shapes - 1 / 3
    shift = _transform_to_normals(uniforms[:2])
    shift /= np.sqrt(centre)
    with np.errstate(all="ignore"):  # a shift of -1 or less has no finite hazard, and is rejected
        hazard = centre * (shift * (3 + shift * (shift - 1.5)) - 3 * np.log1p(shift))
        shift += 1
        root = shift[0] / shift[1]
        odds: Float32s = centre[0] / centre[1] * root * root * root
    rejected = (~(hazard[0] + hazard[1] < exponential)).nonzero()[0]
    if len(rejected):
        odds[rejected] = _draw_with_numpy(shapes.take(rejected, 1), rng)
    return odds.reshape(alpha.shape)


def _draw_with_numpy(shapes: Float32s, rng: np.random.Generator) -> Float32s:
    gammas = rng.standard_gamma(shapes.astype(np.float64))
    return np.asarray(gammas[0] / gammas[1], np.float32)


def _draw_uniforms(count: int, rng: np.random.Generator) -> Float32s:
    """Return `count` uniforms in (0, 1], two from each 64 bits of `rng`."""
    random_bits = rng.integers(2**64, size=-(-count // 2), dtype=np.uint64)
    uniforms: Float32s = random_bits.view(np.uint32)[:count].astype(np.float32)
    uniforms += 0.5
    uniforms *= 2.0**-32
    return uniforms


def _transform_to_normals(uniforms: Float32s) -> Float32s:
    """Convert two rows of `uniforms` in place to normals with sd 1/3 (Box and Muller)."""
    radius, angle = np.sqrt(-2 / 9 * np.log(uniforms[0])), 2 * np.pi * uniforms[1]
    np.cos(angle, out=uniforms[0])
    np.sin(angle, out=uniforms[1])
    uniforms *= radius
    return uniforms
