"""The policies that `--policy` can name."""

from collections.abc import Iterable
from enum import StrEnum
from typing import TYPE_CHECKING, Any

import typer

if TYPE_CHECKING:
    from simulations import Policy

UNIFORM_SHARE = 0.01
EPSILON = 0.1


class PolicyName(StrEnum):
    THOMPSON = "thompson"
    TEXTBOOK = "textbook"
    UNIFORM = "uniform"
    UCB1 = "ucb1"
    EPSILON_GREEDY = "epsilon-greedy"


def build_policy_option(purpose: str, default: str | bool = False) -> Any:
    text = f"{purpose} Repeat it for several of {', '.join(PolicyName)}."
    return typer.Option(metavar="NAME", case_sensitive=False, help=text, show_default=default)


def build_policies(
    names: Iterable[PolicyName], uniform_share: float = UNIFORM_SHARE, epsilon: float = EPSILON
) -> dict[str, Policy]:
    import simulations

    known: dict[PolicyName, Policy] = {
        PolicyName.THOMPSON: simulations.Thompson(uniform_share),
        PolicyName.TEXTBOOK: simulations.Textbook(uniform_share),
        PolicyName.UNIFORM: simulations.Uniform(),
        PolicyName.UCB1: simulations.UCB1(),
        PolicyName.EPSILON_GREEDY: simulations.EpsilonGreedy(epsilon),
    }
    return {name.value: known[name] for name in names}
