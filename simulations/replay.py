"""What other policies would have earned on logged decisions, and whether the log can tell."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from bandit import limits
from bandit.errors import InvalidInput
from simulations.decisions import POSITION, Decisions, group_rows
from simulations.estimators import (
    Estimate,
    RewardKind,
    WeightedSample,
    classify_rewards,
    estimate_inverse_propensity,
    estimate_self_normalized,
    sample_by_rejection,
)
from simulations.fixed_policies import (
    Rule,
    apply_rules,
    build_slate_rules,
    build_split,
    iterate_samples,
)
from simulations.policies import Policy
from simulations.relearn import replay_learner

MIN_EFFECTIVE_DECISIONS = 100
MIN_EFFECTIVE_UNITS = 10
MIN_EFFECTIVE_REWARDS = 10
MAX_GROUPS = 1_000  # labels of an attribute to evaluate by
# Weights average 1 if the log covers the policy. A gap counts when it is both large and unlikely.
_WEIGHT_GAP = 0.02
_WEIGHT_GAP_Z = float(ndtri(1 - 1e-5))
_NO_MATCH = "no logged decision served an arm that this policy would serve"


@dataclass(frozen=True)
class Evaluation:
    """One policy's mean reward per decision. An estimate that cannot be made is None."""

    decisions: int  # those at which the policy had an arm to serve
    effective_sample_size: float
    mean_weight: float | None
    accepted: int  # by rejection replay
    ips: Estimate | None
    snips: Estimate | None
    rejection: Estimate | None
    supported: bool
    reason: str | None  # why the log cannot support an answer


@dataclass(frozen=True)
class Replay:
    decisions: int
    confidence: float
    policies: dict[str, Evaluation]
    notes: Sequence[str]
    # By attribute, label and policy. A policy that matches no decision of a group is omitted.
    by: dict[str, dict[str, dict[str, Evaluation]]]


def replay(
    log: Decisions,
    weights: Mapping[str, float] | None = None,
    *,
    mapping: Sequence[Rule] = (),
    slate: Sequence[str] = (),
    by: Iterable[str] = (),
    learners: Mapping[str, Policy] | None = None,
    confidence: float = 0.95,
    seed: int = 0,
) -> Replay:
    """Evaluate `logged`, `uniform`, each `always ARM` and any `target` on `log`.

    `weights` is a split, `mapping` a list of rules and `slate` an arm for each position; each adds
    a policy of that name. All of them are also evaluated within each label of the attributes `by`
    and of the position. `learners` start from nothing and go through the log in order. `seed`
    determines rejection replay, and intervals have the level `confidence`.
    """
    if not 0.5 <= confidence < 1:
        raise InvalidInput(f"the confidence must be at least 0.5 and under 1, not {confidence:g}")
    if seed < 0:
        raise InvalidInput(f"the seed must be at least 0, not {seed}")
    evaluator = _Evaluator(classify_rewards(log.reward), confidence, seed)
    splits = {"weights": build_split(log, weights)} if weights else {}
    splits["uniform"] = np.ones(len(log.arms))
    rules = {"mapping": mapping, "slate": build_slate_rules(log, slate) if slate else ()}
    mappings = {name: apply_rules(log, each) for name, each in rules.items() if each}
    policies = {
        name: evaluator.evaluate_sample(sample)
        for name, sample in iterate_samples(log, splits, mappings)
    }

    groups: dict[str, dict[str, dict[str, Evaluation]]] = {}
    for name in dict.fromkeys([*by, *log.attributes.keys() & {POSITION}]):
        attribute, groups[name] = log.get_attribute(name), {}
        if (label_count := len(attribute.labels)) > MAX_GROUPS:
            raise InvalidInput(
                f"{name!r} must have at most {MAX_GROUPS:,} values, not {label_count:,}"
            )
        for label, rows in zip(
            attribute.labels, group_rows(attribute.indices, label_count), strict=True
        ):
            if len(rows):
                group_mappings = {policy: arms[rows] for policy, arms in mappings.items()}
                samples = iterate_samples(log.select_rows(rows), splits, group_mappings)
                groups[name][label] = {
                    policy: evaluator.evaluate_sample(sample)
                    for policy, sample in samples
                    if len(sample.weights)
                }

    learned = {}
    for name, policy in (learners or {}).items():
        if name in policies:
            raise InvalidInput(f"the name {name!r} belongs to a fixed policy")
        learned[name] = evaluator.evaluate_learner(log, policy)
    notes = [
        f"{name} kept {each.accepted:,} decisions, so its value is that of a run of this length."
        for name, each in learned.items()
        if each.supported
    ]
    return Replay(len(log.arm), confidence, learned | policies, [*notes, *log.notes], groups)


class _Evaluator:
    def __init__(self, kind: RewardKind, confidence: float, seed: int) -> None:
        self._kind, self._confidence, self._seed = kind, confidence, seed
        self._rng = np.random.default_rng(seed)

    def evaluate_sample(self, sample: WeightedSample) -> Evaluation:
        if not len(sample.weights):
            return _build_unsupported(sample.decision_count, _NO_MATCH)
        accepted = sample_by_rejection(sample, self._rng)
        reason = _check_support(sample)
        return Evaluation(
            decisions=sample.decision_count,
            effective_sample_size=sample.effective_count,
            mean_weight=float(sample.weights.sum()) / sample.decision_count,
            accepted=accepted.decision_count,
            ips=estimate_inverse_propensity(sample, self._kind, self._confidence),
            snips=estimate_self_normalized(sample, self._kind, self._confidence),
            rejection=estimate_self_normalized(accepted, self._kind, self._confidence),
            supported=reason is None,
            reason=reason,
        )

    def evaluate_learner(self, log: Decisions, policy: Policy) -> Evaluation:
        if reason := _check_learnable(log):
            return _build_unsupported(0, reason)
        is_valued = self._kind is not RewardKind.BINARY
        rows = replay_learner(policy, log, is_valued, np.random.default_rng(self._seed))
        if not len(rows):
            return _build_unsupported(0, _NO_MATCH)
        units = None if log.unit is None else log.unit[rows]
        sample = WeightedSample(np.ones(len(rows)), log.reward[rows], len(rows), units)
        reason = _check_support(sample)
        return Evaluation(
            decisions=len(rows),
            effective_sample_size=float(len(rows)),
            mean_weight=None,
            accepted=len(rows),
            ips=None,
            snips=None,
            rejection=estimate_self_normalized(sample, self._kind, self._confidence),
            supported=reason is None,
            reason=reason,
        )


def _build_unsupported(decision_count: int, reason: str) -> Evaluation:
    return Evaluation(decision_count, 0.0, None, 0, None, None, None, False, reason)


def _check_learnable(log: Decisions) -> str | None:
    """Return why a policy cannot learn from `log`, or None if it can."""
    arm_count = len(log.arms)
    if arm_count > limits.ARMS:
        return f"a policy that learns takes at most {limits.ARMS:,} arms"
    if (log.sum_eligible_weights(np.ones(arm_count)) < arm_count).any():
        return "a policy that learns needs every arm eligible at every decision"
    return _check_coverage(
        WeightedSample(1 / (arm_count * log.propensity), log.reward, len(log.arm))
    )


def _check_coverage(sample: WeightedSample) -> str | None:
    """Return a reason if the weights of `sample` clearly do not average 1."""
    weights, count = sample.weights, sample.decision_count
    mean = float(weights.sum()) / count
    error = math.sqrt(max(float(weights @ weights) / count - mean**2, 0) / count)
    if abs(mean - 1) <= max(_WEIGHT_GAP, _WEIGHT_GAP_Z * error):
        return None
    return (
        f"the weights average {mean:.2f} and not 1: the propensities are wrong, or an arm "
        "of this policy was not on offer throughout the log"
    )


def _check_support(sample: WeightedSample) -> str | None:
    """Return why `sample` cannot support an estimate, or None if it can."""
    count = sample.effective_count
    if count < MIN_EFFECTIVE_DECISIONS:
        return f"the effective sample size is {int(count)}, under {MIN_EFFECTIVE_DECISIONS}"
    if (unit_count := sample.effective_unit_count) < MIN_EFFECTIVE_UNITS:
        return f"it rests on {unit_count:.1f} effective units, under {MIN_EFFECTIVE_UNITS}"
    if reason := _check_coverage(sample):
        return reason
    # This is how many rewards such a sample should hold. Counting by the weights that the rewards
    # happened to have would pass only the estimates that missed every heavy weight.
    reward_count = count * float(sample.weights @ (sample.rewards != 0) / sample.weights.sum())
    if reward_count < MIN_EFFECTIVE_REWARDS:
        return f"it rests on {reward_count:.1f} effective rewards, under {MIN_EFFECTIVE_REWARDS}"
    return None
