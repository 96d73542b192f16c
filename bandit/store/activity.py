"""Detects which of many experiments have changed, in a few round trips."""

from collections.abc import Mapping
from typing import NamedTuple

from bandit.store.keys import Keys
from bandit.store.outbox import read_outbox_counts
from bandit.store.records import Records
from bandit.store.redis.connection import Connection


class Activity(NamedTuple):
    version: bytes | None  # of the record; None once it is deleted
    logged: int  # events, if a log is kept; grows with each recorded decision or reward
    backlog: int  # events
    last_reward_seconds: float | None  # Unix time


async def read_activity(
    connection: Connection, incarnations: Mapping[str, str]
) -> dict[str, Activity]:
    """Return the activity of each name in `incarnations`. A past incarnation has no events."""
    names = list(incarnations)
    keys = [Keys(name, incarnations[name], 0) for name in names]
    versions = await Records(connection).read_versions(names)
    outboxes = await read_outbox_counts(connection, keys)
    return {
        name: Activity(
            version, counts.logged_events, counts.waiting_events, counts.last_reward_seconds
        )
        for name, version, counts in zip(names, versions, outboxes, strict=True)
    }
