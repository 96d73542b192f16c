import pytest

from bandit.engine import Engine
from tests.support.redis_server import RedisServer


@pytest.fixture(scope="session")
def _shared_redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("redis")) as running:
        yield running


@pytest.fixture
def empty_redis(_shared_redis):
    _shared_redis.client.flushall()
    return _shared_redis


@pytest.fixture
def open_engine(empty_redis):
    """Opens any number of engines on one empty Redis."""
    return lambda **options: Engine.open(empty_redis.url, **{"deadline_seconds": 20} | options)


@pytest.fixture
async def engine(open_engine):
    async with open_engine(seed=0) as opened:
        yield opened
