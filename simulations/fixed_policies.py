"""The policies that replay evaluates without learning, as importance-weighted samples of a log."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bandit.errors import InvalidInput
from bandit.policy.arrays import Bools, Floats, Ints
from bandit.validation import format_choices
from simulations.decisions import POSITION, Decisions, group_rows
from simulations.estimators import WeightedSample

_NO_ARM = -1


@dataclass(frozen=True)
class Rule:
    """Serves `arm` where every attribute named in `where` has that label."""

    where: Mapping[str, str]
    arm: str


def apply_rules(log: Decisions, rules: Sequence[Rule]) -> Ints:
    """Return the arm of the first of `rules` that matches each decision of `log`, or -1."""
    arms = np.full(len(log.arm), _NO_ARM)
    for rule in reversed(rules):
        matches = np.ones(len(arms), bool)
        for name, label in rule.where.items():
            attribute = log.get_attribute(name)
            if label not in attribute.labels:
                choices = format_choices(attribute.labels)
                raise InvalidInput(f"the log has no {name} {label!r} ({choices})")
            matches &= attribute.indices == attribute.labels.index(label)
        arms[matches] = log.get_arm_index(rule.arm)
    return arms


def build_slate_rules(log: Decisions, slate: Sequence[str]) -> list[Rule]:
    """Return rules that serve the arms of `slate` at the positions of `log`, in order."""
    positions = log.get_attribute(POSITION).labels
    if not len(set(slate)) == len(slate) == len(positions):
        raise InvalidInput(
            f"the slate must have {len(positions)} distinct arms, one for each position of the "
            f"log, not {list(slate)}"
        )
    return [Rule({POSITION: position}, arm) for position, arm in zip(positions, slate, strict=True)]


def build_split(log: Decisions, weights: Mapping[str, float]) -> Floats:
    """Return `weights` as an array over the arms of `log`, scaled to a maximum of 1."""
    split = np.zeros(len(log.arms))
    split[[log.get_arm_index(arm) for arm in weights]] = [*weights.values()]
    if not ((split >= 0).all() and 0 < split.max() < math.inf):
        raise InvalidInput(
            f"weights must not be negative, and one must be above 0, not {dict(weights)!r:.200}"
        )
    return np.asarray(split / split.max())


def iterate_samples(
    log: Decisions, splits: Mapping[str, Floats], mappings: Mapping[str, Ints]
) -> Iterator[tuple[str, WeightedSample]]:
    """Yield the name and the sample of each fixed policy on `log`.

    `splits` have a weight for each arm. `mappings` have an arm, or -1, for each decision.
    """
    every_decision = np.ones(len(log.arm), bool)
    yield "logged", _build_sample(log, log.propensity, every_decision)
    if log.target is not None:
        yield "target", _build_sample(log, log.target, every_decision)
    for name, arms in mappings.items():
        is_covered = (arms != _NO_ARM) & log.check_eligible(arms)
        yield name, _build_sample(log, (arms == log.arm).astype(np.float64), is_covered)
    for name, split in splits.items():
        totals = log.sum_eligible_weights(split)
        yield name, _build_sample(log, split[log.arm] / np.where(totals > 0, totals, 1), totals > 0)
    yield from _iterate_single_arms(log)


def _build_sample(log: Decisions, probabilities: Floats, is_covered: Bools) -> WeightedSample:
    """`probabilities` are the policy's, of the logged arm, where it `is_covered`."""
    rows = np.flatnonzero(probabilities)
    return WeightedSample(
        weights=probabilities[rows] / log.propensity[rows],
        rewards=log.reward[rows],
        decision_count=int(is_covered.sum()),
        units=None if log.unit is None else log.unit[rows],
        unit_sizes=None if log.unit is None else np.bincount(log.unit, is_covered),
    )


def _iterate_single_arms(log: Decisions) -> Iterator[tuple[str, WeightedSample]]:
    """Yield `always ARM` for each arm. Without eligible sets the work is linear in the log."""
    no_pairs = np.zeros(0, np.int64)
    decision, eligible_arm = log.eligible or (no_pairs, no_pairs)
    is_unrestricted = np.bincount(decision, minlength=len(log.arm)) == 0
    unrestricted_count = int(is_unrestricted.sum())
    base_sizes = None if log.unit is None else np.bincount(log.unit, is_unrestricted)
    served, allowed = (group_rows(arms, len(log.arms)) for arms in (log.arm, eligible_arm))
    for name, rows, pairs in zip(log.arms, served, allowed, strict=True):
        units, sizes = None if log.unit is None else log.unit[rows], base_sizes
        if log.unit is not None and sizes is not None and len(pairs):
            sizes = sizes + np.bincount(log.unit[decision[pairs]], minlength=len(sizes))
        decision_count = unrestricted_count + len(pairs)
        weights = 1 / log.propensity[rows]
        yield (
            f"always {name}",
            WeightedSample(weights, log.reward[rows], decision_count, units, sizes),
        )
