import asyncio
from contextlib import suppress

import pytest

from bandit.errors import Unavailable
from bandit.store.redis import multiplexer
from bandit.store.redis.connection import Connection

pytestmark = pytest.mark.anyio


@pytest.fixture
async def connection(redis_server):
    opened = Connection.from_url(redis_server.url)
    await opened.read_time()
    yield opened
    await opened.close()


async def test_concurrent_calls_share_one_socket_and_one_read(redis_server, connection):
    before = redis_server.client.info("stats")
    replies = await asyncio.gather(*(connection.command("INCRBY", n, n) for n in range(200)))
    after = redis_server.client.info("stats")

    assert replies == list(range(200))
    assert after["total_connections_received"] == before["total_connections_received"]
    assert after["total_reads_processed"] - before["total_reads_processed"] == 2  # one is INFO


async def test_cancelled_and_failed_calls_do_not_shift_replies(redis_server, connection):
    redis_server.client.client_pause(20_000, all=False)
    calls = [
        asyncio.create_task(connection.command("INCRBY", n, "text" if n % 3 == 1 else n))
        for n in range(30)
    ]
    await asyncio.sleep(0)
    for call in calls[::3]:
        call.cancel()
    redis_server.client.client_unpause()
    results = await asyncio.gather(*calls, return_exceptions=True)

    assert results[2::3] == list(range(2, 30, 3))
    assert {type(result) for result in results[1::3]} == {Unavailable}
    assert redis_server.client.get(27) == b"27"


async def test_a_stalled_socket_is_replaced_and_closed(monkeypatch):
    monkeypatch.setattr(multiplexer, "STALL_CHECK_SECONDS", 0.02)
    stalled_socket_closed, writers = asyncio.Event(), []

    async def stall_first_socket(reader, writer):
        writers.append(writer)
        while await reader.read(65_536):
            if writer is not writers[0]:
                writer.write(b"$5\r\nvalue\r\n")
        writer.close()
        stalled_socket_closed.set()

    async with await asyncio.start_server(stall_first_socket, "127.0.0.1", 0) as mock:
        connection = Connection.from_url(f"redis://127.0.0.1:{mock.sockets[0].getsockname()[1]}")
        reply = None
        async with asyncio.timeout(20):
            while reply is None:
                with suppress(TimeoutError):
                    reply = await asyncio.wait_for(connection.command("GET", "key"), 0.05)
            await stalled_socket_closed.wait()
        await connection.close()
    assert reply == b"value"


async def test_a_server_of_another_protocol_is_reported():
    async def send_http_response(reader, writer):
        await reader.read(100)
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        writer.close()

    async with await asyncio.start_server(send_http_response, "127.0.0.1", 0) as mock:
        connection = Connection.from_url(f"redis://127.0.0.1:{mock.sockets[0].getsockname()[1]}")
        with pytest.raises(Unavailable, match="Protocol error"):
            await connection.command("GET", "key")
        await connection.close()
