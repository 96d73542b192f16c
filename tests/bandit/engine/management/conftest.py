import pytest

from bandit.engine import Engine


@pytest.fixture
async def replicas(redis_server):
    """Two engines on one Redis."""
    async with (
        Engine.open(redis_server.url, deadline_seconds=30, seed=1) as one,
        Engine.open(redis_server.url, deadline_seconds=30, seed=2) as two,
    ):
        yield one, two
