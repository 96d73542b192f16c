import itertools
import os
import shutil
from unittest import mock

import pytest

from tests.support.redis_server import RedisServer
from tests.support.s3_server import BUCKET_URL, S3Server
from tests.support.server import Server

_numbers = itertools.count()


def pytest_addoption(parser):
    parser.addoption("--no-skips", action="store_true", help="fail a test that would be skipped")


def pytest_collection_modifyitems(items):
    """Run the library's files last. They are short, so parallel workers finish together."""
    items.sort(key=lambda item: item.nodeid.startswith("tests/bandit/"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.config.getoption("--no-skips"):
        report.outcome = "failed"
    return report


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A real server on its private Redis, shared by tests, each with its own experiment `name`."""
    flags = ("--deadline-ms", 20_000, "--log-flush-seconds", 0)  # a busy machine is not a fault
    with Server(tmp_path_factory.mktemp("server"), *flags) as running:
        yield running


@pytest.fixture
def name():
    return f"test-{next(_numbers)}"


@pytest.fixture
def redis_server(tmp_path):
    """A Redis for this test alone."""
    with RedisServer(tmp_path / "redis") as running:
        yield running


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not shutil.which("minio"):
        pytest.skip("minio is not installed")
    with S3Server(tmp_path_factory.mktemp("s3")) as running:
        yield running


@pytest.fixture
def s3_url(s3_server, name):
    """An empty prefix, which this process and its children reach on the loopback server."""
    with mock.patch.dict(os.environ, s3_server.build_client_environment(), clear=True):
        yield f"{BUCKET_URL}/{name}"
