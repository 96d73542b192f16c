"""Bulk arm changes, notes, pauses, and the archive of rounds and steps."""

import pytest

from bandit import limits
from bandit.errors import Conflict, InvalidInput, NotFound
from bandit.experiment import Plan
from bandit.store import keys
from tests.support.journey import PLAN, build_requests, build_rewards, create_experiment

pytestmark = pytest.mark.anyio


async def test_many_arms_change_in_one_idempotent_step(engine):
    await create_experiment(engine, arms="abcd")
    await engine.set_active("shop", "d", False)
    changes = {"add": ["e", {"name": "f", "payload": 1}], "retire": ["b", "c"], "restore": ["d"]}
    state = await engine.change_arms("shop", changes)
    assert [arm.name for arm in state.arms if arm.active] == ["a", "d", "e", "f"]
    assert state.history[-1].detail == changes | {"add": ["e", "f"]}
    assert (await engine.change_arms("shop", changes)).etag == state.etag


@pytest.mark.parametrize(
    ("retire", "error", "text"),
    [
        (["b"], Conflict, "control_slate"),
        (["a", "b", "c", "d"], InvalidInput, "slate_size"),
        (["typo"], NotFound, "typo"),
        (["new"], InvalidInput, "also in add"),
    ],
)
async def test_a_rejected_arm_change_applies_nothing(engine, retire, error, text):
    before = await create_experiment(engine, arms="abcd", slate_size=2)
    with pytest.raises(error, match=text):
        await engine.change_arms("shop", {"add": ["new"], "retire": retire})
    assert (await engine.show("shop")).etag == before.etag


async def test_a_note_with_an_unchanged_arm_is_kept_once(engine):
    await create_experiment(engine)
    for note in ("First", "First", None, "Second", "Second"):
        state = await engine.conclude("shop", "b", note)
    steps = [(step.step, step.detail["note"]) for step in state.history[1:]]
    assert steps == [("conclude", "First"), ("note", "Second")]


async def test_a_previewed_plan_is_frozen_as_shown_after_the_leader_changes(engine):
    await create_experiment(engine, arms="abc", uniform_share=1)
    decisions = await engine.choose_batch("shop", build_requests(150))
    await engine.reward_batch("shop", build_rewards([d for d in decisions if d["arm"] == "b"][::2]))
    preview = (await engine.freeze("shop", {"mde": 0.1, "baseline": 0.2}, dry_run=True)).plan
    await engine.reward_batch("shop", build_rewards(d for d in decisions if d["arm"] == "c"))

    pinned = preview.model_dump(include=set(Plan.model_fields))
    state = await engine.freeze("shop", pinned)

    assert (preview.winner, state.leader) == ("b", "c")
    assert state.plan == preview.model_copy(update={"frozen_at": state.plan.frozen_at})


async def test_the_record_does_not_grow_with_rounds_or_history(
    open_engine, empty_redis, monkeypatch
):
    monkeypatch.setattr(limits, "ARM_STEPS_RETAINED", 4)
    sizes = []
    async with open_engine() as engine:
        await create_experiment(engine)
        for number in range(6):
            await engine.conclude("shop", "a", "n" * 5_000)
            arms = [{"name": f"{number}-{n}", "payload": "p" * 2_000} for n in range(10)]
            await engine.next_round("shop", arms)
            for is_active in (False, True):
                state = await engine.set_active("shop", arms[0]["name"], is_active)
            sizes.append(empty_redis.client.hstrlen(keys.get_state_key("shop"), "record"))
    assert max(sizes) < sizes[0] + 200

    async with open_engine() as engine:
        assert (await engine.show("shop")).history == state.history
        assert [past.arms[1] for past in state.past_rounds] == ["b", *(f"{n}-0" for n in range(5))]
        cycle = ["conclude", "next_round", "retire_arm", "restore_arm"]
        assert [step.step for step in state.history] == ["create", *cycle[:2] * 4, *cycle * 2]
        with pytest.raises(Conflict, match="another payload"):
            await engine.add_arm("shop", {"name": "0-3", "payload": "other"})
        assert (await engine.add_arm("shop", "0-3")).arms[-1].payload == "p" * 2_000


async def test_only_pauses_since_the_freeze_are_listed(engine):
    await create_experiment(engine)
    for step in (engine.pause, engine.resume, engine.pause):
        await step("shop")
    frozen = await engine.freeze("shop", PLAN)
    resumed = await engine.resume("shop")
    round_ = (await engine._cache("shop").get_current_snapshot()).round
    assert round_.pauses == [(frozen.plan.frozen_at, resumed.history[-1].at)]
