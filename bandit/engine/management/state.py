"""An experiment as operators see it: its definition and what has happened since."""

from datetime import datetime
from typing import Any, override

import numpy as np
from pydantic import Field

from bandit.analysis import Progress
from bandit.analysis.figures import PercentText
from bandit.analysis.report import Alarm
from bandit.engine.management.apply import Change
from bandit.engine.management.evidence import ExploreEvidence, find_leader
from bandit.engine.management.forecast import Forecast
from bandit.engine.management.learned_policy import (
    Personalization,
    PolicyEstimate,
    get_policy_evidence,
)
from bandit.engine.management.transitions import format_etag
from bandit.engine.reporting.explore_metrics import ExploreMetrics, MetricSummary
from bandit.engine.reporting.regret import compute_row_regret
from bandit.engine.serving.model import ExploreModel
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.experiment import Arm, Experiment
from bandit.frozen_policy import PolicyDescription
from bandit.messages import Phase
from bandit.record import FrozenPlan, Round, Step
from bandit.validation import Model


class ArmState(Arm):
    """Counts and posteriors are the explore phase's. `weight` is the present share of traffic."""

    active: bool
    suspended: bool = Field(description="Retired for harm. Only an explicit restore undoes it.")
    trials: int
    successes: int
    alpha: float
    beta: float
    posterior_mean: float = Field(
        description="The optimized metric per trial so far, had this arm seen the average traffic."
    )
    p_best: float
    weight: float
    metrics: dict[str, MetricSummary] = Field(description="Not adjusted for time or audience.")


class PastRound(Model):
    round: int
    arms: list[str]
    control: str
    hypothesis: str | None
    decision: str | None
    plan: FrozenPlan | None
    verdict: str | None
    concluded_arm: str | None


class State(Experiment):
    arms: list[ArmState]  # type: ignore[assignment]
    plan: FrozenPlan | None
    incarnation: str = Field(description="Names this experiment's directory in the event log.")
    etag: str = Field(description="The ETag header, for If-Match. Every step changes it.")
    round: int
    phase: Phase
    leader: str | None = Field(description="Of explore. Null until the evidence supports one.")
    learned_policy: PolicyEstimate | None = Field(None, description="Of personalize_by or a slate.")
    personalization: Personalization | None = None
    position_bias: list[float] | None = Field(None, description="Relative to position 0.")
    policies: dict[str, PolicyDescription] = Field(description="The frozen ones, by variant name.")
    paused: bool
    progress: Progress | None
    verdict: str | None
    concluded_arm: str | None
    regret: float = Field(description="Explore's expected loss, in the optimised metric's units.")
    regret_per_trial: float = Field(description="The same for one trial at the present weights.")
    auto_freeze_reason: str | None = Field(description="Why auto_freeze has not fired.")
    alarms: list[Alarm] = Field(description="The guardrails that arms have breached in explore.")
    percent_text: dict[str, str] = Field({}, exclude=True)  # of `alarms`, for the dashboard
    history: list[Step]
    past_rounds: list[PastRound]
    dry_run: Forecast | None = None
    expected_end: datetime | None = Field(None, description="Given by a dry run.")

    @override
    def require_arm(self, name: str, field: str) -> None:
        """Also accept a `name` in `policies`, which `control` may be."""
        if name not in self.policies:
            super().require_arm(name, field)


class ApplyResult(Model):
    """The outcome of applying a definition. A dry run gives the state as it still is."""

    changes: list[Change] = Field(description="Empty if the experiment already matched.")
    state: State | None = Field(description="Null for a dry run of a creation.")


def get_explore_evidence(snapshot: ExperimentSnapshot, model: ExploreModel) -> ExploreEvidence:
    """Return the evidence in `model` for each arm of `snapshot`. Call it in a thread."""
    totals = model.counts.sum_by_arm(len(snapshot.variants.arms))
    policy = get_policy_evidence(snapshot.round, model.allocation)
    return ExploreEvidence(model.allocation.p_best, totals[:, 0], totals[:, 1], policy)


def build_state(
    snapshot: ExperimentSnapshot,
    model: ExploreModel,
    past_rounds: list[Round],
    history: list[Step],
    now: datetime,
    **fields_read: Any,
) -> State:
    """Describe `snapshot`, its `model` and `past_rounds`. `fields_read` come from other reads."""
    experiment, round_, allocation = snapshot.experiment, snapshot.round, model.allocation
    evidence = get_explore_evidence(snapshot, model)
    weights = get_current_weights(snapshot, model)
    figures = {
        "trials": evidence.trials,
        "successes": evidence.successes,
        "alpha": allocation.alpha,
        "beta": allocation.beta,
        "posterior_mean": allocation.mean,
        "p_best": allocation.p_best,
        "weight": weights,
    }
    metrics, percent_text = ExploreMetrics(snapshot, model.counts, now), PercentText()
    rows = zip(*(column.tolist() for column in figures.values()), strict=True)
    arms = [
        ArmState.model_construct(
            **vars(arm),
            active=arm.name in snapshot.variants.active,
            suspended=arm.name in round_.suspended,
            metrics=summaries,
            **dict(zip(figures, row, strict=True)),
        )
        for arm, row, summaries in zip(experiment.arms, rows, metrics.describe_arms(), strict=True)
    ]
    past = [
        PastRound(
            round=each.number,
            arms=list(each.experiment.arm_index),
            control=each.control,
            hypothesis=each.experiment.hypothesis,
            decision=each.experiment.decision,
            plan=each.plan,
            verdict=each.verdict,
            concluded_arm=each.concluded_arm,
        )
        for each in past_rounds
    ]
    fields = {name: getattr(experiment, name) for name in Experiment.model_fields}
    fields |= {
        "arms": arms,
        "control": round_.control,
        "policies": {policy.name: policy.description for policy in round_.policies},
        "plan": round_.plan,
        "incarnation": snapshot.record.incarnation,
        "etag": format_etag(snapshot.record),
        "leader": find_leader(round_, evidence),
        "round": round_.number,
        "phase": round_.phase,
        "paused": round_.paused_at is not None,
        "verdict": round_.verdict,
        "concluded_arm": round_.concluded_arm,
        "regret": float(compute_row_regret(round_, history, model).sum()),
        "regret_per_trial": allocation.serving_regret
        if round_.phase == "explore" and not round_.paused_at
        else max(float(weights @ allocation.regret_per_trial), 0.0),
        "alarms": [
            alarm
            for alarm in ([] if round_.plan else metrics.find_breaches(percent_text))
            if round_.concluded_arm in (None, alarm.arm)
        ],
        "percent_text": percent_text,
        "history": history,
        "past_rounds": past,
    }
    if policy := evidence.policy:
        fields["learned_policy"] = policy.estimate
        fields["personalization"] = policy.personalization
        fields["position_bias"] = policy.position_bias
    return State.model_construct(**fields | fields_read)


def get_current_weights(snapshot: ExperimentSnapshot, model: ExploreModel) -> np.ndarray:
    """Return each arm's current share of position 0 under `snapshot` and `model`."""
    round_, variants = snapshot.round, snapshot.variants
    if round_.concluded_arm:
        variant_weights = {variants.indices[round_.concluded_arm]: 1.0}
    elif round_.paused_at or round_.stopped_at:
        variant_weights = {variants.control: 1.0}
    elif round_.plan:
        variant_weights = snapshot.tested
    else:
        return model.allocation.weights
    weights = np.zeros(len(snapshot.variants.arms))
    policies = {variants.indices[policy.name]: policy for policy in round_.policies}
    for variant, weight in variant_weights.items():
        if policy := policies.get(variant):
            for arm, share in policy.description.arm_shares.items():
                weights[variants.indices[arm]] += weight * share
        else:
            weights[variants.get_arms(variant, (), None)[0]] += weight
    return weights
