"""The two interfaces that a model implements: a posterior, and a sampler that serves from it."""

from collections.abc import Callable, Sequence
from typing import Protocol

from bandit.features import Cell
from bandit.policy.arrays import Bools, Floats

JOINT_DRAW_COUNT = 256

type DrawRequest = tuple[Cell, list[int] | None]  # a cell, and the eligible active arms if limited
type Draw = tuple[int, int, float, int]  # arm, rival or NO_RIVAL, propensity, eligible set id or 0
type RandomFloat = Callable[[], float]  # uniform on [0, 1)


class Posterior(Protocol):
    """A summary of each arm over all traffic. Arrays include the retired arms."""

    @property
    def alpha(self) -> Floats: ...

    @property
    def beta(self) -> Floats: ...

    @property
    def mean(self) -> Floats:
        """The expected reward per trial, in the metric's units."""

    @property
    def p_best(self) -> Floats:
        """The probability of being the best active arm."""

    def compute_regret(self, active: Bools) -> Floats:
        """Return each arm's expected loss per trial against the best arm in the mask `active`."""


class Sampler(Protocol):
    """Draws arms on the event loop, so any costly work is done when it is built."""

    def draw_arms(self, requests: list[DrawRequest], random: RandomFloat) -> list[Sequence[Draw]]:
        """Return a draw per position for each of `requests`; none if no arm is eligible."""


def mix_uniform_share(p_best: Floats, uniform_share: float) -> Floats:
    """Return `p_best` with `uniform_share` of the traffic spread evenly over its first axis."""
    return (1 - uniform_share) * p_best + uniform_share / len(p_best)
