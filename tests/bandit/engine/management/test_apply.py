"""Applying definitions, by example and as a state machine under traffic."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack
from datetime import UTC, datetime

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from bandit.engine.management.arms import suspend_arm
from bandit.errors import Conflict, NotFound
from bandit.experiment import Experiment
from bandit.validation import parse
from tests.support.journey import PLAN, build_requests

SHOP = {"name": "shop", "arms": ["a", "b", "c"], "segments": {"country": ["DE", "US"]}}
CAROUSEL = {"name": "shop", "arms": [*"abcd"], "slate_size": 2, "control_slate": ["a", "b"]}


def summarize_changes(result):
    return [(change.field, change.action, change.old, change.new) for change in result.changes]


@pytest.mark.anyio
async def test_a_dry_run_lists_the_changes_that_apply_then_makes(engine):
    assert (await engine.apply(SHOP, dry_run=True)).state is None
    with pytest.raises(NotFound):
        await engine.show("shop")
    before = (await engine.apply(SHOP)).state
    desired = SHOP | {
        "arms": ["a", "c", "d"],
        "segments": {"country": ["DE", "FR", "US"]},
        "overrides": {"qa": "d"},
    }

    preview = await engine.apply(desired, dry_run=True)
    result = await engine.apply(desired, if_match=preview.state.etag)

    assert preview.state == before
    assert summarize_changes(preview) == summarize_changes(result)
    assert summarize_changes(result) == [
        ("segments.country", "add", None, "FR"),
        ("overrides", "set", {}, {"qa": "d"}),
        ("arms", "add", None, "d"),
        ("arms", "retire", "b", None),
    ]
    assert result.state.segments == {"country": ["DE", "US", "FR"]}


@pytest.mark.anyio
@pytest.mark.parametrize(
    ("is_frozen", "change", "field", "remedy"),
    [
        (False, {"sticky": False}, "sticky", "new experiment"),
        (
            False,
            {"metrics": [{"name": "click"}]},
            "metrics",
            r"from \['conversion'\] to \['click'\]",
        ),
        (
            False,
            {"metrics": [{"name": "conversion", "window_seconds": 50}]},
            "metrics",
            r"change conversion.window_seconds from None to 50.0, because",
        ),
        (False, {"segments": {"country": ["DE"]}}, "segments.country", "new experiment"),
        (False, {"segments": {}}, "segments.country", "new experiment"),
        (False, {"arms": ["b", "c"]}, "control", "next-round"),
        (False, {"arms": ["a", {"name": "b", "payload": 1}]}, "arms", "new name"),
        (False, {"traffic": [0, 0.5]}, "traffic", "after conclude"),
        (False, {"plan": PLAN}, "plan", "freeze"),
        (True, {"arms": ["a", "b", "c", "d"]}, "arms", "conclude and next-round"),
        (True, {"arms": ["a", "c"]}, "arms", "conclude and next-round"),
        (True, {"lateness_seconds": 0}, "lateness_seconds", "conclude and next-round"),
        (True, {"segments": {"country": ["DE", "US", "FR"]}}, "segments.country", "next-round"),
    ],
)
async def test_a_conflict_names_the_field_and_applies_nothing(
    engine, is_frozen, change, field, remedy
):
    await engine.apply(SHOP)
    if is_frozen:
        await engine.freeze("shop", PLAN)
    before = await engine.show("shop")
    with pytest.raises(Conflict, match=remedy) as raised:
        await engine.apply(SHOP | {"hypothesis": "Allowed"} | change)
    assert raised.value.field == field
    assert (await engine.show("shop")).etag == before.etag


@pytest.mark.anyio
async def test_a_conflict_states_each_reason_once(engine):
    await engine.apply(SHOP)
    with pytest.raises(Conflict) as raised:
        await engine.apply(SHOP | {"arms": ["b", "c"]})
    assert str(raised.value).count("is the control of round 1") == 1


@pytest.mark.anyio
@pytest.mark.parametrize("round_number", [1, 2])
async def test_the_first_arm_of_a_control_slate_can_be_replaced_and_retired(engine, round_number):
    await engine.apply(CAROUSEL)
    if round_number == 2:
        await engine.conclude("shop", "a")
        await engine.next_round("shop", ["c", "d"])
    await engine.choose("shop", unit_id="u1")
    desired = CAROUSEL | {"arms": ["b", "c", "d", "e"], "control_slate": ["e", "b"]}

    result = await engine.apply(desired)

    assert summarize_changes(result) == [
        ("control_slate", "set", ["a", "b"], ["e", "b"]),
        ("arms", "add", None, "e"),
        ("arms", "retire", "a", None),
    ]
    assert (await engine.apply(desired)).changes == []
    await engine.pause("shop")
    slate = (await engine.choose("shop", unit_id="u1"))["slate"]
    assert [item["arm"] for item in slate] == ["e", "b"]
    await engine.resume("shop")
    frozen = await engine.freeze("shop", PLAN | {"winner": "policy"})
    assert (frozen.control, list(frozen.plan.weights)) == ("e", ["e", "policy"])
    with pytest.raises(Conflict, match="in the confirm phase") as raised:
        await engine.apply(desired | {"control_slate": ["c", "b"]})
    assert raised.value.field == "control_slate"


@pytest.mark.anyio
async def test_a_holdout_keeps_a_control_slate_that_was_replaced(engine):
    definition = CAROUSEL | {"holdout_share": 0.5}
    await engine.apply(definition)
    await engine.apply(definition | {"arms": ["b", "c", "d"], "control_slate": ["c", "b"]})
    for decision in await engine.choose_batch("shop", build_requests(50)):
        arms = [item["arm"] for item in decision["slate"]]
        assert arms == ["a", "b"] if decision["reason"] == "holdout" else "a" not in arms


@pytest.mark.anyio
async def test_a_control_slate_cannot_gain_a_suspended_arm(engine):
    await engine.apply(CAROUSEL)
    operations = engine._build_operations("shop")
    await operations.apply_step(lambda record, now: suspend_arm(record, "c", "latency", now))
    with pytest.raises(Conflict, match="'c' is suspended"):
        await engine.apply(CAROUSEL | {"control_slate": ["a", "c"]})


@pytest.mark.anyio
async def test_a_dry_run_reports_overlapping_traffic(engine):
    await engine.apply(SHOP | {"traffic": [0, 0.5]})
    other = {"name": "other", "arms": ["a", "b"], "surface": "shop"}
    with pytest.raises(Conflict, match="holds"):
        await engine.apply(other, dry_run=True)
    await engine.apply(other | {"traffic": [0.5, 1]})
    with pytest.raises(Conflict, match="holds"):
        await engine.apply(other, dry_run=True)


@pytest.mark.anyio
async def test_apply_keeps_a_suspension_and_a_warm_start(engine):
    warm_start = {"a": {"trials": 9, "successes": 1}, "b": {"trials": 9, "successes": 2}}
    await engine.apply(SHOP | {"warm_start": warm_start})
    operations = engine._build_operations("shop")
    await operations.apply_step(lambda record, now: suspend_arm(record, "b", "latency", now))
    with pytest.raises(Conflict, match="control"):
        await operations.apply_step(lambda record, now: suspend_arm(record, "a", "latency", now))

    result = await engine.apply(SHOP)

    assert result.changes == []
    assert (result.state.arms[1].active, result.state.arms[1].suspended) == (False, True)
    restored = (await engine.set_active("shop", "b", True)).arms[1]
    assert (restored.active, restored.suspended) == (True, False)


@pytest.mark.anyio
async def test_a_longer_lateness_does_not_count_an_earlier_decision_twice(engine):
    definition = SHOP | {"sticky": False, "window_seconds": 1, "lateness_seconds": 0}

    async def make_reward():
        decision = await engine.choose("shop", unit_id="u")
        return {"decision_id": decision["decision_id"], "occurred_at": datetime.now(UTC)}

    await engine.apply(definition)
    earlier = await make_reward()
    await engine.reward("shop", **earlier)
    await engine.apply(definition | {"lateness_seconds": 3600})
    await asyncio.sleep(0.01)
    later = await make_reward()
    await asyncio.sleep(1.1)

    receipts = await engine.reward_batch("shop", [earlier, later])

    assert [receipt["status"] for receipt in receipts] == ["expired", "recorded"]


SCALAR_FIELDS = {
    "uniform_share": st.sampled_from([0, 0.2, 1]),
    "half_life_seconds": st.sampled_from([3600, 86_400]),
    "lateness_seconds": st.sampled_from([60, 10**6]),
    "hypothesis": st.sampled_from(["One", "Two"]),
}


class ApplyMachine(RuleBasedStateMachine):
    """One engine applies definitions while another serves. The model counts what was recorded."""

    def __init__(self, redis, open_engine):
        super().__init__()
        redis.client.flushall()
        self.runner, self.stack = asyncio.Runner(), AsyncExitStack()
        self.admin, self.server = (
            self.runner.run(self.stack.enter_async_context(open_engine(seed=n))) for n in (1, 2)
        )
        self.accepted, self.phase, self.control, self.unit_count = SHOP, "explore", "a", 0
        self.trials, self.successes = Counter(), Counter()
        self.runner.run(self.admin.apply(SHOP))

    def teardown(self):
        self.runner.run(self.stack.aclose())
        self.runner.close()

    def get_state(self):
        return self.runner.run(self.admin.show("shop"))

    async def send_traffic(self):
        for _ in range(4):
            self.unit_count += 1
            request = {"unit_id": self.unit_count, "segments": {"country": "DE"}}
            decision = await self.server.choose("shop", **request)
            if decision["phase"] == "explore":
                receipt = await self.server.reward("shop", decision_id=decision["decision_id"])
                self.trials[decision["arm"]] += decision["recorded"]
                self.successes[decision["arm"]] += receipt["status"] == "recorded"

    async def apply_under_traffic(self, definition):
        traffic = asyncio.create_task(self.send_traffic())
        try:
            return await self.admin.apply(definition)
        finally:
            await traffic

    @rule(
        challengers=st.lists(st.sampled_from("abcde"), min_size=2, unique=True),
        countries=st.lists(st.sampled_from(["FR", "JP"]), unique=True),
        scalars=st.fixed_dictionaries({}, optional=SCALAR_FIELDS),
        changed=st.sampled_from(["scalars", "arms", "arms", "everything"]),
        is_invalid=st.sampled_from([False] * 5 + [True]),
    )
    def apply_definition(self, challengers, countries, scalars, changed, is_invalid):
        definition = {field: self.accepted[field] for field in SHOP} | scalars
        if changed != "scalars":
            definition["arms"] = list(dict.fromkeys([self.control, *challengers]))
        if changed == "everything":
            definition["segments"] = {"country": [*countries, "US", "DE"]}
        if is_invalid:
            definition["anonymous"] = True
        old, new = (parse(Experiment, each) for each in (self.accepted, definition))
        old_values, new_values = (set(each.segments["country"]) for each in (old, new))
        needs_explore = (old.arm_index.keys(), old_values, old.lateness_seconds) != (
            new.arm_index.keys(),
            new_values,
            new.lateness_seconds,
        )
        if is_invalid or old_values - new_values or (needs_explore and self.phase != "explore"):
            etag = self.get_state().etag
            with pytest.raises(Conflict):
                self.runner.run(self.apply_under_traffic(definition))
            assert self.get_state().etag == etag
            return
        result = self.runner.run(self.apply_under_traffic(definition))
        self.accepted = definition
        repeated = self.runner.run(self.server.apply(definition))
        assert (repeated.changes, repeated.state.etag) == ([], result.state.etag)

    @precondition(lambda self: self.unit_count)
    @rule()
    def advance_phase(self):
        others = [arm for arm in self.accepted["arms"] if arm != self.control]
        if self.phase == "explore":
            self.phase, step = "confirm", self.admin.freeze("shop", PLAN | {"winner": others[0]})
        elif self.phase == "confirm":
            self.phase, step = "concluded", self.admin.conclude("shop", others[0])
        else:
            step = self.admin.next_round("shop", self.accepted["arms"])
            self.phase, self.control = "explore", others[0]
            self.trials, self.successes = Counter(), Counter()
        self.runner.run(step)

    @invariant()
    def assert_state_matches_model(self):
        state, expected = self.get_state(), parse(Experiment, self.accepted)
        assert (state.phase, state.control) == (self.phase, self.control)
        assert {arm.name for arm in state.arms if arm.active} == expected.arm_index.keys()
        assert state.segments["country"][:2] == ["DE", "US"]
        assert set(state.segments["country"]) == set(expected.segments["country"])
        for field in SCALAR_FIELDS:
            assert getattr(state, field) == getattr(expected, field)
        assert Counter({arm.name: arm.trials for arm in state.arms}) == self.trials
        assert Counter({arm.name: arm.successes for arm in state.arms}) == self.successes


def test_random_definitions_under_traffic_match_and_lose_no_evidence(empty_redis, open_engine):
    options = settings(
        max_examples=10, stateful_step_count=16, deadline=None, derandomize=True, database=None
    )
    run_state_machine_as_test(lambda: ApplyMachine(empty_redis, open_engine), settings=options)
