"""What a simulation found."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from bandit.policy.arrays import Floats, Ints
from simulations.block import BlockResult

PERCENTILES = (5, 25, 50, 75, 95)


@dataclass(frozen=True)
class Outcome:
    """One policy's results. Regret sums the gaps between the best arm and the served arm."""

    regret_mean: float
    regret_se: float | None  # None for a single run
    regret_percentiles: dict[str, float]
    share_of_even_split: float | None  # of that split's expected regret; None if all arms are equal
    successes_mean: float  # the expected total value, in a valued world
    best_arm_share: float  # of runs whose most served arm in the last 5% of steps is a best one
    trials: dict[str, float]  # by arm, in the mean run
    regret_curve: dict[str, Floats]  # "mean", "se" and the percentiles, at each checkpoint
    traffic: dict[str, Floats]  # each arm's share of the steps since the checkpoint before


@dataclass(frozen=True)
class Simulation:
    horizon: int
    runs: int
    batch_size: int
    seed: int
    arm_sets: int  # with more than one, arms are named by their rank within the set
    is_valued: bool  # whether regret is in units of value
    lai_robbins: float | None
    steps: Ints  # the checkpoints
    policies: dict[str, Outcome]

    def iterate_rows(self) -> Iterator[dict[str, str | float]]:
        """Yield one flat row for each policy and checkpoint."""
        for name, outcome in self.policies.items():
            columns = {f"regret_{key}": curve for key, curve in outcome.regret_curve.items()}
            columns |= {f"traffic_{arm}": shares for arm, shares in outcome.traffic.items()}
            for index, step in enumerate(self.steps.tolist()):
                figures = {key: float(values[index]) for key, values in columns.items()}
                yield {"policy": name, "step": step, **figures}


def summarize_blocks(blocks: Sequence[BlockResult], arms: Sequence[str]) -> Outcome:
    """Combine one policy's `blocks`, whose arms have the names `arms`."""
    regret = np.concatenate([block.regret for block in blocks], axis=1)
    runs = regret.shape[1]
    percentiles = dict(
        zip(
            (f"p{rank}" for rank in PERCENTILES), np.percentile(regret, PERCENTILES, 1), strict=True
        )
    )
    curve = {"mean": regret.mean(1)}
    if runs > 1:
        curve["se"] = regret.std(1, ddof=1) / np.sqrt(runs)

    trials = np.zeros((len(arms), len(regret)))
    for block in blocks:
        trials[: block.trials.shape[1]] += block.trials.T / runs
    served = np.diff(trials, prepend=0)

    mean = float(curve["mean"][-1])
    even_regret = float(sum(block.even_regret.sum() for block in blocks)) / runs
    return Outcome(
        regret_mean=mean,
        regret_se=float(curve["se"][-1]) if runs > 1 else None,
        regret_percentiles={key: float(values[-1]) for key, values in percentiles.items()},
        share_of_even_split=mean / even_regret if even_regret else None,
        successes_mean=float(sum(block.reward.sum() for block in blocks)) / runs,
        best_arm_share=float(sum(block.ends_on_best.sum() for block in blocks)) / runs,
        trials=dict(zip(arms, trials[:, -1].tolist(), strict=True)),
        regret_curve=curve | {key: values.copy() for key, values in percentiles.items()},
        traffic=dict(zip(arms, served / served.sum(0), strict=True)),
    )
