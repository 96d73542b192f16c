"""Resolves the plan that an operator requests into the one that is frozen."""

from dataclasses import dataclass
from datetime import datetime
from hashlib import sha256

import numpy as np

from bandit import limits
from bandit.analysis import compute_required_units
from bandit.engine.management.evidence import ExploreEvidence
from bandit.engine.reporting.explore_metrics import ExploreMetrics
from bandit.errors import Conflict, InvalidInput
from bandit.experiment import POLICY, Plan
from bandit.record import FrozenPlan, Record, Round


@dataclass(frozen=True)
class ExploreResult:
    """What explore contributes to a plan. None of it enters the test."""

    evidence: ExploreEvidence
    metrics: ExploreMetrics


def freeze_plan(
    record: Record, requested: Plan, now: datetime, explored: ExploreResult | None
) -> FrozenPlan:
    """Fill in the defaults of `requested` for `record` at `now`. A plain test has no `explored`."""
    round_ = record.round
    primary = round_.experiment.primary
    winner, weights = _resolve_tested_arms(round_, requested, explored)
    policy = explored.evidence.policy if explored and POLICY in weights else None
    baseline, variance = requested.baseline, requested.variance
    if explored and baseline is None and primary.kind == "binary":
        baseline = _estimate_baseline(round_, explored)
    if explored and variance is None and primary.kind == "sum":
        shown = {*weights, *round_.control_arms}
        shown.update(policy.variant.description.arm_shares if policy else ())
        tested = [index for arm, index in round_.experiment.arm_index.items() if arm in shown]
        variance = explored.metrics.estimate_variance(primary, tested)
    try:
        required_units = compute_required_units(
            kind=primary.kind,
            ratio=round_.is_ratio(primary),
            baseline=baseline,
            variance=variance,
            mde=requested.mde,
            goal=primary.goal,
            significance=requested.significance,
            power=requested.power,
            weights=weights,
            control=round_.control,
        )
    except InvalidInput as error:
        missing = (
            error.field in ("baseline", "variance") and getattr(requested, error.field) is None
        )
        suffix = (
            ", since control's closed windows in explore cannot estimate it"
            if missing and explored
            else ""
        )
        field = error.field if error.field in Plan.model_fields else "mde"
        raise InvalidInput(f"{field}: {error}{suffix}", field=field) from None
    return FrozenPlan(
        **requested.model_dump(
            exclude={"winner", "weights", "baseline", "variance", "practical_effect"}
        ),
        winner=winner,
        weights=weights,
        baseline=baseline,
        variance=variance,
        practical_effect=requested.mde
        if requested.practical_effect is None
        else requested.practical_effect,
        required_units=required_units,
        salt=sha256(f"{record.secret}/{round_.number}".encode()).hexdigest()[:16],
        frozen_at=now,
        policy=policy.variant.description if policy else None,
    )


def _estimate_baseline(round_: Round, explored: ExploreResult) -> float | None:
    """Return control's rate of the binary primary metric, per item of a slate."""
    experiment, policy = round_.experiment, explored.evidence.policy
    primary = experiment.primary
    if policy is None or primary.name != experiment.optimize:
        return explored.metrics.estimate_rate(primary, experiment.arm_index[experiment.control])
    # Control's own trials come from the cells and positions where it wins, so the model gives it.
    return explored.metrics.scale_to_closed_windows(
        primary, policy.estimate.control_mean / experiment.slate_size
    )


def _resolve_tested_arms(
    round_: Round, requested: Plan, explored: ExploreResult | None
) -> tuple[str | None, dict[str, float]]:
    """The winner, and the shares of the tested variants in the order of their indices."""
    experiment, winner = round_.experiment, requested.winner
    control, index = round_.control, experiment.arm_index
    policies = [control] if round_.control_policy else []
    if experiment.has_policy and explored:
        policies.append(POLICY)
    elif experiment.slate_size > 1:
        message = "winner: a slate tests the list that it learned, so create it without a plan"
        raise InvalidInput(message, field="winner")
    for field, arms in (
        ("winner", [winner] if winner else []),
        ("weights", requested.weights or ()),
    ):
        for arm in arms:
            if arm not in (control, *policies):
                _require_testable_arm(round_, arm, field)
    if winner == control:
        raise InvalidInput("winner: name a challenger to test against control", field="winner")

    if requested.weights:
        weights = requested.weights
        for arm in filter(None, (control, winner)):
            if arm not in weights:
                raise InvalidInput(f"weights: give {arm!r} a share", field="weights")
        if POLICY in policies and POLICY in weights:
            winner = winner or POLICY
        elif explored and not winner:
            challengers = (arm for arm in weights if arm != control)
            winner = max(challengers, key=lambda arm: explored.evidence.p_best[index[arm]])
    elif explored or winner:
        winner = winner or _select_winner(round_, explored)
        weights = {control: 1, winner: 1}
    elif len(index) > limits.TESTED_ARMS:
        message = f"weights: name at most {limits.TESTED_ARMS} arms to test"
        raise InvalidInput(message, field="weights")
    else:
        weights = dict.fromkeys(index, 1)
    total = sum(weights.values())
    if min(weights.values()) < limits.MIN_WEIGHT * total:
        message = f"weights: each arm needs at least {limits.MIN_WEIGHT:.2%} of the traffic"
        raise InvalidInput(message, field="weights")
    return winner, {arm: weights[arm] / total for arm in (*index, *policies) if arm in weights}


def _require_testable_arm(round_: Round, arm: str, field: str) -> None:
    round_.experiment.require_arm(arm, field)
    if arm in round_.retired:
        raise InvalidInput(f"{field}: {arm!r} is retired", field=field)
    if round_.experiment.slate_size > 1:
        message = f"{field}: a slate tests {POLICY!r} against {round_.control!r}, got {arm!r}"
        raise InvalidInput(message, field=field)


def _select_winner(round_: Round, explored: ExploreResult | None) -> str:
    assert explored  # noqa: S101
    experiment, evidence = round_.experiment, explored.evidence
    if policy := evidence.policy:
        if policy.is_control or not evidence.successes.any():
            raise Conflict(
                f"the policy has found nothing better than control: conclude with "
                f"{round_.control!r}, or name a winner to test anyway",
                code="control_leads",
            )
        return _require_consistent_winner(round_, explored, POLICY)
    control_p = evidence.p_best[experiment.arm_index[experiment.control]]
    p_best = np.where(evidence.trials > 0, evidence.p_best, 0)  # never an untried arm
    if control_p >= p_best.max() - 1e-9:  # with no evidence either way, control leads
        _require_consistent_winner(round_, explored, experiment.control)
        raise Conflict(
            f"control leads with P(best) {control_p:.2f}: conclude with {experiment.control!r}, "
            "or name a winner to test anyway",
            code="control_leads",
        )
    return _require_consistent_winner(round_, explored, experiment.arms[int(p_best.argmax())].name)


def _require_consistent_winner(round_: Round, explored: ExploreResult, winner: str) -> str:
    """Return `winner`, which the bandit chose, unless the primary metric contradicts it."""
    experiment, primary = round_.experiment, round_.experiment.primary
    learned_from = experiment.optimize
    if primary.name == learned_from:
        if primary.kind != "sum" or not explored.metrics.has_negative_totals(primary):
            return winner
        learned_from = f"{learned_from} with negative totals counted as 0"
    policy = explored.evidence.policy
    reference = policy.variant.frozen if policy else experiment.arm_index[winner]
    better = explored.metrics.find_better_arm(primary, reference)
    if better is not None:
        raise Conflict(
            f"{winner!r} leads on {learned_from}, but is significantly worse than "
            f"{experiment.arms[better].name!r} on the primary metric {primary.name}: "
            "name the winner",
            code="leader_worse_on_primary",
            field="winner",
        )
    return winner
