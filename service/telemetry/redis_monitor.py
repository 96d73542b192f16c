"""Logs each outage of Redis and its end once, however many workers and requests it affects."""

import asyncio
import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

from bandit.errors import Unavailable
from bandit.store.redis.connection import Connection

logger = logging.getLogger(__name__)

_POLL_INTERVAL_SECONDS = 0.5  # between pings
_REPLY_TIMEOUT_SECONDS = 2.0  # after which Redis counts as unavailable


@contextmanager
def monitor_redis(url: str) -> Iterator[None]:
    """Poll the Redis at `url` during the block, in a thread: there may be no event loop."""
    stop = threading.Event()
    threading.Thread(target=lambda: asyncio.run(_poll_redis(url, stop)), daemon=True).start()
    try:
        yield
    finally:
        stop.set()


async def _poll_redis(url: str, stop: threading.Event) -> None:
    connection, down_since = Connection.from_url(url), None
    while not stop.is_set():
        sent_at = time.monotonic()
        try:
            await asyncio.wait_for(connection.read_time(), _REPLY_TIMEOUT_SECONDS)
        except (Unavailable, TimeoutError) as error:
            if down_since is None and not stop.is_set():
                down_since = sent_at
                logger.error("Redis is away", extra={"cause": str(error) or "it does not answer"})
        else:
            if down_since is not None:
                seconds, down_since = round(time.monotonic() - down_since, 1), None
                logger.info("Redis is back", extra={"away_seconds": seconds})
        await asyncio.sleep(_POLL_INTERVAL_SECONDS)
    await connection.close()
