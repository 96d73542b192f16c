import pytest

from bandit.errors import NotFound
from bandit.log import read_log
from tests.support.journey import (
    PLAN,
    build_rewards,
    create_experiment,
    get_explore_totals,
    send_reward,
)

pytestmark = pytest.mark.anyio
REQUEST = {"unit_id": "u", "request_id": "r"}
each_mode = pytest.mark.parametrize(
    ("definition", "request_"),
    [
        ({}, REQUEST),
        ({"sticky": False}, REQUEST),
        ({"anonymous": True}, {"request_id": "r"}),
        ({"slate_size": 2}, REQUEST),
    ],
)


async def retract_request(engine, request):
    (receipt,) = await engine.retract_batch("shop", [request])
    return receipt["status"]


@each_mode
async def test_a_retraction_removes_its_trial_once(open_engine, tmp_path, definition, request_):
    async with open_engine(log_dir=tmp_path) as engine:
        await create_experiment(engine, arms="abc", **definition)
        await engine.choose("shop", **request_)
        assert (await get_explore_totals(engine))[0] > 0
        statuses = [await retract_request(engine, request_) for _ in range(2)]
        assert statuses == ["retracted", "ignored"]
        assert await get_explore_totals(engine) == (0, 0)
    last = read_log(tmp_path).collect().row(-1, named=True)
    assert (last["event"], last["request_id"]) == ("retraction", "r")


@each_mode
async def test_a_request_that_arrives_after_its_retraction_is_not_recorded(
    engine, definition, request_
):
    await create_experiment(engine, arms="abc", **definition)
    assert await retract_request(engine, request_) == "ignored"
    decision = await engine.choose("shop", **request_)
    assert (decision["arm"], decision["recorded"]) == ("a", False)
    assert await get_explore_totals(engine) == (0, 0)


@each_mode
async def test_a_rewarded_decision_is_not_retracted(engine, definition, request_):
    await create_experiment(engine, arms="abc", **definition)
    decision = await engine.choose("shop", **request_)
    items = decision.get("slate", [decision])
    await engine.reward_batch("shop", build_rewards(items[-1:]))
    assert await retract_request(engine, request_) == "ignored"
    assert await get_explore_totals(engine) == (len(items), 1)


@pytest.mark.parametrize("definition", [{"sticky": False}, {"anonymous": True}, {"slate_size": 2}])
async def test_a_retracted_decision_takes_no_reward(engine, definition):
    await create_experiment(engine, arms="abc", **definition)
    unit = {} if "anonymous" in definition else {"unit_id": "u"}
    requests = [unit | {"request_id": f"r{number}"} for number in range(300)]
    decisions = await engine.choose_batch("shop", requests)
    receipts = await engine.retract_batch("shop", requests[1:] * 2)
    assert [each["status"] for each in receipts] == ["retracted"] * 299 + ["ignored"] * 299
    last_items = [decision.get("slate", [decision])[-1] for decision in decisions]
    receipts = await engine.reward_batch("shop", build_rewards(last_items))
    assert [each["status"] for each in receipts] == ["recorded"] + ["ignored"] * 299
    assert await get_explore_totals(engine) == (definition.get("slate_size", 1), 1)


async def test_a_retracted_unit_has_no_assignment(engine):
    await create_experiment(engine)
    await engine.choose("shop", **REQUEST)
    await retract_request(engine, REQUEST)
    with pytest.raises(NotFound):
        await engine.assignment("shop", "u")
    assert await send_reward(engine, unit_id="u") == "ignored"


async def test_a_trial_stands_once_another_request_has_shown_its_arm(engine):
    await create_experiment(engine)
    later = REQUEST | {"request_id": "later"}
    await engine.choose_batch("shop", [REQUEST, later])
    assert [await retract_request(engine, each) for each in (later, REQUEST)] == ["ignored"] * 2
    assert await get_explore_totals(engine) == (1, 0)


async def test_a_unit_of_the_test_stays_enrolled(engine):
    await create_experiment(engine, plan=PLAN)
    await engine.choose("shop", **REQUEST)
    await retract_request(engine, REQUEST)
    assert sum((await engine.report("shop")).units.values()) == 1
