import asyncio

import pytest

from bandit.errors import Conflict, NotFound, PullarmError
from tests.support.journey import (
    PLAN,
    build_requests,
    create_experiment,
    get_explore_totals,
    send_reward,
)

pytestmark = pytest.mark.anyio
SHOP = {"name": "shop", "arms": ["a", "b"]}


async def test_an_identical_repeat_changes_nothing_and_another_definition_conflicts(engine):
    assert (await engine.create(SHOP))[1]
    await engine.choose("shop", unit_id="u")
    await engine.freeze("shop", PLAN)
    spelled_out = SHOP | {"arms": [{"name": "a"}, "b"], "control": "a", "sticky": True}
    for same in (SHOP, spelled_out):
        state, created = await engine.create(same)
        assert (state.phase, created) == ("confirm", False)
    with pytest.raises(Conflict):
        await engine.create(SHOP | {"arms": ["b", "a"]})
    assert await get_explore_totals(engine) == (1, 0)


async def test_the_order_of_an_objects_keys_does_not_make_another_definition(engine):
    def build_definition(direction):
        payload = dict([("model", "tt"), ("depth", 3)][::direction])
        return SHOP | {"arms": ["a", {"name": "b", "payload": payload}]}

    await engine.create(build_definition(1))
    assert not (await engine.create(build_definition(-1)))[1]


async def test_conclude_gives_everyone_one_arm_and_can_roll_back(engine, open_engine):
    await create_experiment(engine, plan=PLAN)
    async with open_engine() as other:
        await other.choose_batch("shop", build_requests(20))
        for arm in ("b", "a"):
            state = await engine.conclude("shop", arm, f"going with {arm}")
            assert (state.phase, state.concluded_arm) == ("concluded", arm)
            assert state.history[-1].detail["note"] == f"going with {arm}"
            assert {
                (d["arm"], d["reason"], d["recorded"], d["decision_id"], d["propensity"])
                for d in await other.choose_batch("shop", build_requests(30))
            } == {(arm, "concluded", False, None, None)}


async def test_only_a_concluded_experiment_can_be_deleted(engine):
    await create_experiment(engine)
    with pytest.raises(Conflict):
        await engine.delete("shop")
    await engine.freeze("shop", PLAN)
    with pytest.raises(Conflict):
        await engine.delete("shop")
    await engine.conclude("shop", "a")
    await engine.delete("shop")
    for call in (engine.show, engine.delete, engine.report):
        with pytest.raises(NotFound):
            await call("shop")


async def test_a_reused_name_inherits_nothing_on_any_worker(engine, open_engine):
    await create_experiment(engine)
    async with open_engine() as other, open_engine() as third:
        old = await other.choose("shop", unit_id="u", request_id="r")
        await third.reward("shop", unit_id="u")
        salt = (await engine.freeze("shop", PLAN)).plan.salt
        await engine.conclude("shop", "a")
        await engine.delete("shop")
        with pytest.raises(NotFound):
            await third.choose("shop", unit_id="u")

        await create_experiment(engine, arms="xb")
        assert await send_reward(other, unit_id="u") == "ignored"
        new = await other.choose("shop", unit_id="u", request_id="r")
        assert new["arm"] in "xb"
        with pytest.raises(NotFound):
            await other.reward("shop", decision_id=old["decision_id"])
    assert await get_explore_totals(engine) == (1, 0)
    assert (await engine.freeze("shop", PLAN)).plan.salt != salt


async def test_of_racing_creations_and_freezes_one_wins(engine, open_engine):
    async with open_engine() as other:
        workers = list(enumerate((engine, other) * 3))
        created = await asyncio.gather(
            *(create_experiment(worker, hypothesis=str(n)) for n, worker in workers),
            return_exceptions=True,
        )
        frozen = await asyncio.gather(
            *(worker.freeze("shop", PLAN | {"mde": 0.1 + n / 100}) for n, worker in workers),
            return_exceptions=True,
        )
    (creator,) = (each for each in created if not isinstance(each, Conflict))
    (freezer,) = (each for each in frozen if not isinstance(each, Conflict))
    state = await engine.show("shop")
    assert (state.hypothesis, state.plan) == (creator.hypothesis, freezer.plan)
    assert [step.step for step in state.history] == ["create", "freeze"]


async def test_racing_create_delete_and_freeze_leave_one_valid_experiment(engine, open_engine):
    async def repeat_step(step):
        for _ in range(12):
            (result,) = await asyncio.gather(step(), return_exceptions=True)
            assert isinstance(result, PullarmError) or not isinstance(result, Exception), result

    async with open_engine() as other:
        await asyncio.gather(
            repeat_step(lambda: create_experiment(engine)),
            repeat_step(lambda: create_experiment(other, arms="abc")),
            repeat_step(lambda: engine.freeze("shop", PLAN)),
            repeat_step(lambda: other.conclude("shop", "a")),
            repeat_step(lambda: engine.delete("shop")),
            repeat_step(lambda: other.choose("shop", unit_id="u")),
        )
        await asyncio.gather(create_experiment(engine), return_exceptions=True)
        state = await other.show("shop")
    assert await engine.names() == ["shop"]
    assert [step.step for step in state.history] in (
        ["create"],
        ["create", "freeze"],
        ["create", "conclude"],
        ["create", "freeze", "verdict", "conclude"],
    )
    assert (await engine.choose("shop", unit_id="new"))["phase"] == state.phase
