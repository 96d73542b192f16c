"""Experiments that share a surface, and ramping one up."""

import asyncio
from contextlib import suppress

import pytest
from scipy.stats import chi2_contingency

from bandit.errors import Conflict, InvalidInput

pytestmark = pytest.mark.anyio

PLAN = {"mde": 0.01, "baseline": 0.1}


def build_definition(name, traffic, **fields):
    return {"name": name, "arms": ["a", "b"], "surface": "home", "traffic": traffic, **fields}


async def list_enrolled_units(engine, name):
    """Return the decision of each unit, of 1,000, that the experiment `name` enrols."""
    decisions = await engine.choose_batch(name, [{"unit_id": unit} for unit in range(1000)])
    outside = {(each["arm"], each["reason"]) for each in decisions if not each["recorded"]}
    assert outside <= {("a", "excluded")}
    return {unit: each["decision_id"] for unit, each in enumerate(decisions) if each["recorded"]}


async def list_successful_attempts(attempts):
    results = await asyncio.gather(*attempts, return_exceptions=True)
    raised = [each for each in results if isinstance(each, Exception)]
    assert {each.code for each in raised} <= {"traffic_overlap"}
    return len(results) - len(raised)


async def test_two_experiments_on_a_surface_share_no_unit(replicas):
    await replicas[0].create(build_definition("left", [0, 0.3]))
    await replicas[1].create(build_definition("right", [0.3, 1], plan=PLAN))
    left, right = (
        await list_enrolled_units(replicas[1], "left"),
        await list_enrolled_units(replicas[0], "right"),
    )
    assert sorted([*left, *right]) == list(range(1000))
    assert 250 < len(left) < 350


async def test_surfaces_are_independent_of_each_other(replicas):
    for name in ("home", "cart"):
        await replicas[0].create(build_definition(name, [0, 0.5], surface=name))
    home, cart = (
        await list_enrolled_units(replicas[0], "home"),
        await list_enrolled_units(replicas[0], "cart"),
    )
    both = len(home.keys() & cart.keys())
    table = [[both, len(home) - both], [len(cart) - both, 1000 - len(home | cart)]]
    assert chi2_contingency(table).pvalue > 0.001


@pytest.mark.parametrize("plan", [None, PLAN], ids=["explore", "confirm"])
async def test_widening_traffic_moves_nobody(replicas, plan):
    await replicas[0].create(build_definition("ramp", [0.4, 0.5], plan=plan))
    before = await list_enrolled_units(replicas[1], "ramp")
    for low, high in ([0.4, 0.7], [0.1, 0.7], [0, 1]):
        await replicas[0].change("ramp", {"traffic": [low, high]})
        after = await list_enrolled_units(replicas[1], "ramp")
        assert before.items() < after.items()
        assert len(after) == pytest.approx(1000 * (high - low), abs=50)
        before = after


async def test_traffic_neither_narrows_nor_moves_nor_widens_unasked(replicas):
    await replicas[0].create(build_definition("ramp", [0.2, 0.5]))
    for traffic in ([0.2, 0.4], [0.3, 0.9]):
        with pytest.raises(InvalidInput, match="only widen"):
            await replicas[0].change("ramp", {"traffic": traffic})
    with suppress(InvalidInput):
        await replicas[0].change("ramp", {"traffic": None})
    assert (await replicas[1].show("ramp")).traffic == (0.2, 0.5)


async def test_of_racing_creations_one_wins_the_range(replicas):
    concurrent_calls = (
        replicas[n % 2].create(build_definition(f"racer-{n}", [n / 100, 0.5])) for n in range(20)
    )
    assert await list_successful_attempts(concurrent_calls) == 1
    assert len(await replicas[0].names()) == 1


async def test_of_racing_claims_of_every_kind_one_wins_the_range(replicas):
    one, two = replicas
    for attempt in range(6):
        surface = f"lap-{attempt}"
        for name, traffic in (("low", [0, 0.4]), ("high", [0.6, 1]), ("old", [0.4, 0.6])):
            await one.create(build_definition(f"{name}-{attempt}", traffic, surface=surface))
        await one.conclude(f"old-{attempt}", "b")
        claims = [
            one.change(f"low-{attempt}", {"traffic": [0, 0.6]}),
            two.change(f"high-{attempt}", {"traffic": [0.4, 1]}),
            one.next_round(f"old-{attempt}", ["c"]),
            two.create(build_definition(f"new-{attempt}", [0.45, 0.55], surface=surface)),
        ]
        assert await list_successful_attempts(claims[attempt % 4 :] + claims[: attempt % 4]) == 1


async def test_a_conclusion_frees_the_range_and_the_next_round_may_take_another(replicas):
    one, two = replicas
    await one.create(build_definition("first", [0, 1]))
    await one.pause("first")
    with pytest.raises(Conflict, match="'first' holds"):
        await two.create(build_definition("second", [0.5, 1]))
    await one.conclude("first", "b")
    await two.create(build_definition("second", [0.5, 1]))
    with pytest.raises(Conflict, match="'second' holds"):
        await one.next_round("first", ["c"])
    await one.change("first", {"traffic": [0, 0.5]})
    assert (await one.next_round("first", ["c"])).round == 2
