"""The probability that each arm is best, by quadrature.

P(k is best) is the integral of f[k] times the product of the other arms' F. It is taken over the
log-odds, where every Beta density is smooth and log-concave, on Gauss-Legendre panels that are
narrow only where some arm's density is. Each F comes from integrating f on the same nodes, which
is many times cheaper than the incomplete beta function.
"""

import math
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.polynomial import legendre
from scipy.special import betaln

from bandit.policy.arrays import Floats

# However flat a density is, it bends within a few units of log-odds of its mode.
_MAX_CURVATURE_SCALE = 4.0


@dataclass(frozen=True)
class PBest:
    """`p_best` shaped (arms, runs), and each run's expected highest rate."""

    p_best: Floats
    best_rate: Floats


def compute_p_best(alpha: Floats, beta: Floats, tolerance: float = 1e-7) -> PBest:
    """Compare independent Beta(alpha, beta) rates, shaped (arms, runs).

    `tolerance` is the mass left out of each tail. The nodes grow denser as it shrinks.
    """
    depth = -math.log(tolerance)
    mode = np.log(alpha / beta)
    below, above = _compute_tail_width(alpha, beta, depth), _compute_tail_width(beta, alpha, depth)
    lower_bound = mode - below
    curvature_scale = np.minimum(np.minimum(below, above), _MAX_CURVATURE_SCALE)
    edges = _compute_panel_edges(
        lower_bound.max(0), mode, mode + above, curvature_scale, panels_per_scale=max(depth / 5, 1)
    )

    # From here on, arrays are shaped (panels, nodes, arms, runs), or broadcast to that.
    nodes, weights, to_panel_end = _build_quadrature_rule(math.ceil(0.75 * depth))
    widths = np.diff(edges, axis=0)[:, None, None]
    log_odds = edges[:-1, None, None] + widths * nodes[:, None, None]
    log_rate = np.minimum(log_odds, 0) - np.log1p(np.exp(-np.abs(log_odds)))
    log_complement = log_rate - log_odds

    density = alpha * log_rate
    density += beta * log_complement
    density -= betaln(alpha, beta)
    # Far smaller values would only be slow: they underflow.
    np.exp(np.maximum(density, -100, out=density), out=density)
    density *= widths

    # Integrate down from the top, where every F is 1.
    panel_count = len(widths)
    flat = density.reshape(panel_count, len(nodes), -1)
    panel_mass = weights @ flat
    cdf = (1 + panel_mass - np.cumsum(panel_mass[::-1], 0)[::-1])[:, None] - to_panel_end @ flat
    cdf = np.clip(cdf, 1e-12, 1, out=cdf).reshape(density.shape)
    all_below = cdf.prod(2, keepdims=True)

    density /= cdf
    wins = np.einsum("pnkr,pnr->kr", density, all_below[:, :, 0] * weights[:, None])

    # E[max] is measured from the one arm that lies wholly within the panels, so that a clear
    # leader's regret is exactly 0 and not the difference of two roundings.
    reference_arm, runs = lower_bound.argmax(0), np.arange(alpha.shape[1])
    p_exceeded = cdf[:, :, reference_arm, runs] - all_below[:, :, 0]
    slope = (np.exp(log_rate + log_complement) * widths)[:, :, 0]
    gain = np.einsum("pnr,pnr,n->r", p_exceeded, slope, weights)
    return PBest(wins / wins.sum(0), (alpha / (alpha + beta))[reference_arm, runs] + gain)


def _compute_tail_width(alpha: Floats, beta: Floats, depth: float) -> Floats:
    """Return the distance below its mode past which the log-odds has exp(-depth) of its mass.

    The log-odds is log Gamma(alpha) - log Gamma(beta); these are Chernoff bounds on the two.
    """
    down = np.sqrt(2 * depth / alpha) + depth / alpha
    up = np.log1p(np.sqrt(2 * depth / beta) + depth / beta)
    return np.asarray(np.sqrt(down**2 + up**2))


def _compute_panel_edges(
    start: Floats,
    mode: Floats,
    upper_bound: Floats,
    curvature_scale: Floats,
    panels_per_scale: float,
) -> Floats:
    """Return edges shaped (panels + 1, runs), each panel as wide as its narrowest arm allows."""
    end = upper_bound.max(0)
    edges = [start]
    while ((edge := edges[-1]) < end).any():
        scale = np.where(
            upper_bound > edge, np.maximum(curvature_scale, np.abs(edge - mode)), np.inf
        )
        edges.append(np.minimum(edge + scale.min(0) / panels_per_scale, end))
    return np.array(edges)


@cache
def _build_quadrature_rule(order: int) -> tuple[Floats, Floats, Floats]:
    """Return nodes and weights on [0, 1], and the matrix that integrates from each node to 1."""
    nodes, weights = legendre.leggauss(order)
    interpolants = np.linalg.inv(legendre.legvander(nodes, order - 1))
    from_end = legendre.legval(nodes, legendre.legint(interpolants, lbnd=1)).T
    return (nodes + 1) / 2, weights / 2, np.ascontiguousarray(-from_end / 2)
