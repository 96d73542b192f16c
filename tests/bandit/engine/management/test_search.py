"""Many experiments, arms or metrics give the same results, in calls of bounded number and size."""

import pytest

from bandit.engine.management import search as search_module
from tests.support.journey import PLAN, build_requests, create_experiment

pytestmark = pytest.mark.anyio


async def search_names(engine, *query):
    return [state.name async for state in engine.search(*query)]


async def test_peek_and_search_follow_another_engine_across_chunks(open_engine, monkeypatch):
    monkeypatch.setattr(search_module, "_AT_ONCE", 2)
    async with open_engine() as engine, open_engine() as other:
        for name in "abcde":
            await create_experiment(other, name, **{"plan": PLAN} if name == "b" else {})
        stored = {
            name: await other.choose(name, unit_id=7) | {"reason": "sticky"} for name in "abe"
        }
        assert await engine.peek(7) == stored

        await other.pause("d")
        await other.change("c", {"hypothesis": "Größer"})
        await other.conclude("e", (await other.show("e")).control)
        await other.delete("e")
        reasons = {name: each["reason"] for name, each in (await engine.peek(7)).items()}
        assert reasons == {"a": "sticky", "b": "sticky", "d": "paused"}
        assert await search_names(engine, "GRÖSSER") == ["c"]
        assert await search_names(engine, "", "explore", "a") == ["c", "d"]


async def test_a_reused_name_does_not_inherit_an_equal_looking_payload(open_engine):
    async with open_engine() as engine, open_engine() as other:
        for payload in (1, True):
            await other.create({"name": "shop", "arms": [{"name": "a", "payload": payload}, "b"]})
            assert (await engine.show("shop")).arms[0].payload is payload
            await other.conclude("shop", "a")
            await other.delete("shop")


@pytest.mark.parametrize(("metrics", "is_split"), [(1, False), (50, True)])
async def test_wide_cells_go_to_redis_in_smaller_calls(open_engine, metrics, is_split):
    batch_sizes = []
    async with open_engine(
        on_decisions=lambda _, choices: batch_sizes.append(len(choices))
    ) as engine:
        declared = [{"name": f"m{n}", "covariate": "past"} for n in range(metrics)]
        segments = {f"s{n}": ["x"] for n in range(10)}
        await create_experiment(engine, metrics=declared, segments=segments, plan=PLAN)
        decisions = await engine.choose_batch("shop", build_requests(250))
    assert [each["reason"] for each in decisions] == ["split"] * 250
    assert sum(batch_sizes) == 250
    assert (len(batch_sizes) > 1) == is_split
