"""The part of an experiment's definition that the models read."""

import math
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bandit.experiment import Experiment
from bandit.metric import Goal
from bandit.policy.arrays import Bools, Floats
from bandit.segment import FIRST_LABEL_INDEX


@dataclass(frozen=True)
class ModelSettings:
    """Arrays are indexed by arm, and include retired arms."""

    prior_alpha: Floats  # NaN where the prior is fitted
    prior_beta: Floats
    active: Bools
    control: int = 0
    uniform_share: float = 0.01
    half_life_seconds: float | None = None
    goal: Goal = "higher"
    is_valued: bool = False  # whether the optimised metric is a sum
    segment_sizes: tuple[int, ...] = ()  # the number of indices of each personalised segment
    slate_size: int = 1
    warm_start: Floats | None = None  # trials and successes, shaped (arms, 2)

    @classmethod
    def from_arm_count(cls, arm_count: int, **overrides: Any) -> Self:
        """Build settings for `arm_count` active arms with fitted priors, then apply `overrides`."""
        fitted = np.full(arm_count, math.nan)
        return replace(cls(fitted, fitted, np.ones(arm_count, bool)), **overrides)

    @classmethod
    def from_experiment(cls, experiment: Experiment, active: Bools) -> Self:
        """Build the settings of `experiment`, where the mask `active` excludes retired arms."""
        arms, metric = experiment.arms, experiment.optimized_metric
        labels, warm_start = experiment.segment_labels, None
        if experiment.warm_start:
            warm_start = np.zeros((len(arms), 2))
            for name, counts in experiment.warm_start.items():
                warm_start[experiment.arm_index[name]] = counts.trials, counts.successes
        return cls(
            prior_alpha=np.array([arm.prior.alpha if arm.prior else math.nan for arm in arms]),
            prior_beta=np.array([arm.prior.beta if arm.prior else math.nan for arm in arms]),
            active=active,
            control=experiment.arm_index[experiment.control],
            uniform_share=experiment.uniform_share,
            half_life_seconds=experiment.half_life_seconds,
            goal=metric.goal if metric else "higher",
            is_valued=metric is not None and metric.kind == "sum",
            segment_sizes=tuple(
                FIRST_LABEL_INDEX + len(labels[name]) for name in experiment.personalize_by
            ),
            slate_size=experiment.slate_size,
            warm_start=warm_start,
        )
