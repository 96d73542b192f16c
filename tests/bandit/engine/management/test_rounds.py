import pytest
from scipy.stats import chi2_contingency
from scipy.stats.contingency import crosstab

from bandit.errors import Conflict
from bandit.store.records import Records
from tests.support.journey import PLAN, build_requests, create_experiment

pytestmark = pytest.mark.anyio


async def test_each_rounds_test_splits_the_units_afresh(replicas):
    engine, arms = replicas[0], []
    await create_experiment(engine)
    for _ in range(2):
        await engine.freeze("shop", PLAN)
        arms.append(
            [each["arm"] for each in await engine.choose_batch("shop", build_requests(1000))]
        )
        await engine.conclude("shop", "a")
        await engine.next_round("shop", ["b"])
    assert chi2_contingency(crosstab(*arms).count).pvalue > 1e-6


async def test_a_delete_that_loses_a_race_leaves_the_new_round(replicas, monkeypatch):
    one, two = replicas
    await create_experiment(one)
    await one.conclude("shop", "a")
    delete = Records.delete

    async def delete_after_next_round(records, current):
        await two.next_round("shop", ["c"])
        return await delete(records, current)

    monkeypatch.setattr(Records, "delete", delete_after_next_round)
    with pytest.raises(Conflict):
        await one.delete("shop")
    assert (await two.show("shop")).phase == "explore"
