"""What explore has established about the arms: the leader, and whether to freeze it."""

from dataclasses import dataclass
from datetime import datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from bandit.engine.management.learned_policy import PolicyEvidence
from bandit.experiment import POLICY, AutoFreeze
from bandit.record import Round

LEADER_MIN_TRIALS = 10  # of the arm
LEADER_MIN_REWARDS = 10  # of all active arms together: with `goal: lower` the best may have none
LEADER_MIN_ODDS = 4  # its P(best) over the runner-up's
LEADER_MIN_P_BEATS_CONTROL = 0.95  # of a policy
AUTO_FREEZE_MIN_REWARDS = 30


@dataclass(frozen=True)
class ExploreEvidence:
    """Arrays indexed by arm. A retired arm's `p_best` is 0."""

    p_best: NDArray[np.float64]
    trials: NDArray[np.int64]
    successes: NDArray[np.int64]
    policy: PolicyEvidence | None = None  # with `personalize_by` or a slate


def find_leader(round_: Round, evidence: ExploreEvidence) -> str | None:
    """Return the active arm of `round_` that `evidence` clearly favours, or None.

    An arm with few trials is left out, because its P(best) reflects only its prior.
    Unless one arm wins in every cell, only `POLICY` can lead, by probably beating control.
    """
    arms, retired = round_.experiment.arms, set(round_.retired)
    is_active = np.array([arm.name not in retired for arm in arms])
    is_tried = is_active & (evidence.trials >= LEADER_MIN_TRIALS)
    if not is_tried.any() or evidence.successes[is_active].sum() < LEADER_MIN_REWARDS:
        return None
    if (policy := evidence.policy) and not _has_one_winner(policy):
        return POLICY if policy.estimate.p_beats_control >= LEADER_MIN_P_BEATS_CONTROL else None
    index = int(np.where(is_tried, evidence.p_best, -1).argmax())
    is_rival = (is_tried if is_tried.sum() > 1 else is_active) & (np.arange(len(arms)) != index)
    runner_up = evidence.p_best[is_rival].max(initial=0)
    return arms[index].name if evidence.p_best[index] > LEADER_MIN_ODDS * runner_up else None


def find_auto_freeze_blocker(
    round_: Round, rule: AutoFreeze, evidence: ExploreEvidence, now: datetime
) -> str | None:
    """Return why `rule` does not fire for `round_` on `evidence` at `now`, or None if it does."""
    experiment, delay = round_.experiment, timedelta(seconds=rule.after_seconds)
    if round_.paused_at:
        return "The experiment is paused."
    if now < (due := round_.started_at + delay):
        return f"It cannot fire before {due:%Y-%m-%d %H:%M:%S} UTC."
    if evidence.policy and rule.plan.winner in (None, POLICY):
        return _find_policy_blocker(rule, evidence.policy, int(evidence.successes.sum()))
    control, p_best = experiment.arm_index[experiment.control], evidence.p_best.copy()
    p_best[control] = 0
    index = int(p_best.argmax())
    name = experiment.arms[index].name
    if p_best[index] < rule.p_best:
        code = " (control_leads)" if evidence.p_best[control] >= p_best[index] else ""
        return f"The best challenger's p_best is {p_best[index]:.3f}, below {rule.p_best}{code}."
    if now < (due := round_.arm_added_at.get(name, round_.started_at) + delay):
        return f"{name!r} is new: it cannot fire before {due:%Y-%m-%d %H:%M:%S} UTC."
    if (reward_count := evidence.successes[index]) < AUTO_FREEZE_MIN_REWARDS:
        return f"{name!r} has {reward_count} rewards, below {AUTO_FREEZE_MIN_REWARDS}."
    return None


def _has_one_winner(policy: PolicyEvidence) -> bool:
    if policy.position_bias or not policy.personalization:
        return False
    min_p_best = LEADER_MIN_ODDS / (LEADER_MIN_ODDS + 1)
    is_certain = all(winner.p_best > min_p_best for winner in policy.personalization.winners)
    return is_certain and len(policy.variant.description.arm_shares) == 1


def _find_policy_blocker(rule: AutoFreeze, policy: PolicyEvidence, reward_count: int) -> str | None:
    if (probability := policy.estimate.p_beats_control) < rule.p_best:
        code = " (control_leads)" if policy.is_control else ""
        return f"The policy's p_beats_control is {probability:.3f}, below {rule.p_best}{code}."
    if reward_count < AUTO_FREEZE_MIN_REWARDS:
        return f"The policy has {reward_count} rewards, below {AUTO_FREEZE_MIN_REWARDS}."
    return None
