"""Rejection replay of a policy that learns as it goes (Li, Chu, Langford and Wang, 2011)."""

import copy

import numpy as np

from bandit.policy.arrays import Ints, sum_by_index
from simulations.decisions import Decisions
from simulations.history import History
from simulations.policies import Policy

UPDATE_COUNT = 200


def replay_learner(
    policy: Policy, log: Decisions, is_valued: bool, rng: np.random.Generator
) -> Ints:
    """Return the rows of `log` that a copy of `policy` accepts, and learns from, in order.

    A decision is accepted with a probability in proportion to the policy's share for its arm over
    the propensity. The factor is constant, so that every part of the log counts alike. With
    `is_valued` the policy learns from amounts, and as in the server a negative one counts as 0.
    """
    policy, history = copy.deepcopy(policy), History(runs=1, goal=log.goal, is_valued=is_valued)
    history.add_arms(len(log.arms))
    thinning = log.propensity.min() / log.propensity
    accepted = []
    for rows in np.array_split(np.arange(len(log.arm)), min(UPDATE_COUNT, len(log.arm))):
        shares = policy.serve(history, len(rows), rng)[:, 0] / len(rows)
        rows = rows[rng.random(len(rows)) < shares[log.arm[rows]] * thinning[rows]]
        values = np.maximum(log.reward[rows], 0)
        columns = (np.ones(len(rows)), np.sign(values), values, values**2)
        sums = np.stack([sum_by_index(log.arm[rows], each, len(log.arms)) for each in columns])
        value_sums = sums[2:, None, :, None]  # of the one cohort that receives rewards
        history.record(len(rows), sums[0, :, None], sums[1, :, None], rng, lambda _: value_sums)  # noqa: B023
        accepted.append(rows)
    return np.concatenate(accepted)
