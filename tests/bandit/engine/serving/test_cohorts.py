"""The policy compares arms within cohorts. This checks that the store keeps them apart."""

import pytest

from tests.support.journey import build_requests, build_rewards, create_experiment

pytestmark = pytest.mark.anyio


async def test_a_seasonal_dip_does_not_crown_a_starved_arm(engine):
    await create_experiment(engine, sticky=False)
    remainders = {"a": 0.0, "b": 0.0}

    async def serve_requests(requests, rates):
        """Serve `requests`, and reward each arm at exactly its entry of `rates`."""
        clicked = []
        for decision in await engine.choose_batch("shop", requests):
            arm = decision["arm"]
            reward_count, remainders[arm] = divmod(remainders[arm] + rates[arm], 1)
            clicked += [decision] * int(reward_count)
        await engine.reward_batch("shop", build_rewards(clicked))
        return (await engine.show("shop")).arms

    await serve_requests(build_requests(1000), {"a": 0.4, "b": 0.6})
    for _ in range(10):
        trailing_arm, leader = await serve_requests(build_requests(1000), {"a": 0.1, "b": 0.15})
        assert leader.p_best > 0.95
    assert trailing_arm.successes / trailing_arm.trials > 1.5 * leader.successes / leader.trials
