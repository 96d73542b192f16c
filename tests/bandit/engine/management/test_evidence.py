from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import numpy as np
import pytest

from bandit.analysis import estimate_baseline
from bandit.engine.management.evidence import (
    ExploreEvidence,
    find_auto_freeze_blocker,
    find_leader,
)
from bandit.engine.management.lifecycle import create_record
from bandit.engine.management.planning import ExploreResult, freeze_plan
from bandit.errors import InvalidInput
from bandit.experiment import AutoFreeze, Experiment, Plan
from tests.support.journey import build_requests, build_rewards, create_experiment, make_leader

START = datetime(2027, 1, 1, tzinfo=UTC)
RECORD = create_record(Experiment(name="shop", arms=["a", "b", "c"]), START)


def build_evidence(p_best, trials=(500, 500, 500), successes=(40, 40, 40)):
    return ExploreEvidence(*map(np.array, (p_best, trials, successes)))


@pytest.mark.parametrize(
    ("evidence", "leader"),
    [
        (build_evidence([0.1, 0.85, 0.05]), "b"),
        (build_evidence([0.9, 0.05, 0.05]), "a"),
        (build_evidence([0.3, 0.6, 0.1]), None),
        (build_evidence([0.05, 0.9, 0.05], successes=(0, 3, 0)), None),
        (build_evidence([0.02, 0.02, 0.96], trials=(500, 500, 0)), None),
        (build_evidence([0.0, 0.04, 0.96], trials=(500, 500, 0)), "b"),
        (build_evidence([0.3, 0.4, 0.3], trials=(0, 500, 0)), None),
    ],
)
def test_the_leader_is_a_tried_arm_that_is_clearly_ahead(evidence, leader):
    assert find_leader(RECORD.round, evidence) == leader


@pytest.mark.parametrize(
    ("added_day", "day", "reward_count", "blocker"),
    [
        (0, 13.9, 30, "before 2027-01-15"),
        (0, 14, 30, None),
        (0, 14, 29, "29 rewards"),
        (20, 33.9, 30, "before 2027-02-04"),
        (20, 34, 30, None),
    ],
)
def test_auto_freeze_waits_for_the_challengers_age_and_rewards(
    added_day, day, reward_count, blocker
):
    added_at = {"c": START + timedelta(days=added_day)}
    round_ = RECORD.round.model_copy(update={"arm_added_at": added_at})
    evidence = build_evidence([0, 0.01, 0.99], successes=(99, 99, reward_count))
    rule, now = AutoFreeze(plan=Plan(mde=0.01)), START + timedelta(days=day)
    reason = find_auto_freeze_blocker(round_, rule, evidence, now)
    assert reason is None if blocker is None else blocker in reason


def test_a_freeze_plans_on_controls_own_rate_and_a_tried_winner():
    def freeze_with_control(trials, successes):
        closed = np.array([[trials, successes], [5_000, 1_000], [0, 0]])
        metrics = SimpleNamespace(estimate_rate=lambda _metric, arm: estimate_baseline(closed, arm))
        explored = ExploreResult(build_evidence([0, 0.3, 0.7], *closed.T), metrics)
        return freeze_plan(RECORD, Plan(mde=0.01), START, explored)

    plan = freeze_with_control(500, 10)
    assert (plan.baseline, plan.winner) == (0.02, "b")
    with pytest.raises(InvalidInput, match="control") as raised:
        freeze_with_control(450, 9)
    assert raised.value.field == "baseline"


@pytest.mark.anyio
async def test_a_new_arm_neither_leads_nor_is_frozen(engine):
    assert (await create_experiment(engine)).leader is None
    await make_leader(engine, "b")
    await engine.add_arm("shop", {"name": "new", "prior": {"alpha": 1e6, "beta": 1}})
    rule = {"after_seconds": 0, "plan": {"mde": 0.1, "baseline": 0.2}}
    state = await engine.change("shop", {"auto_freeze": rule})
    assert (state.leader, state.arms[2].p_best > 0.95) == ("b", True)
    assert "'new' has 0 rewards" in state.auto_freeze_reason


@pytest.mark.anyio
async def test_the_leader_and_the_winner_follow_a_lower_goal(engine):
    await create_experiment(
        engine, arms="abc", metrics=[{"name": "churn", "goal": "lower"}], uniform_share=1
    )
    decisions = await engine.choose_batch("shop", build_requests(1000))
    for arm, period in (("a", 7), ("b", 20), ("c", 5)):
        await engine.reward_batch(
            "shop", build_rewards([d for d in decisions if d["arm"] == arm][::period])
        )
    state = await engine.freeze("shop", {"mde": 0.02, "baseline": 0.1})
    assert (state.leader, state.plan.winner) == ("b", "b")
