"""Distinguishes an experiment that Redis has lost from one that was deleted.

Redis holds a random store id, which disappears with the data. A record that is missing while the
id is still the one under which it was read has been deleted.
"""

import logging
import secrets
from collections.abc import Collection
from contextlib import suppress

from bandit.errors import Unavailable
from bandit.store import keys
from bandit.store.redis.connection import Connection

logger = logging.getLogger(__name__)

_ACKNOWLEDGEMENT_SECONDS = 3_600  # every worker polls for it far more often


class LossDetector:
    """Tracks the experiments that this process has read."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._store_ids: dict[str, bytes] = {}
        self.lost_names: set[str] = set()

    async def track_experiment(self, name: str) -> None:
        """Remember the store in which the experiment `name` was just found."""
        self.lost_names.discard(name)
        command = self._connection.command
        with suppress(Unavailable):  # at maxmemory Redis refuses the write, but still serves reads
            while not (store_id := await command("GET", keys.STORE_ID)):
                await command("SET", keys.STORE_ID, secrets.token_hex(8), "NX")
            self._store_ids[name] = store_id

    async def detect_losses(self, names: Collection[str]) -> None:
        """Update `lost_names` for those of `names` that are tracked, and log each new loss."""
        tracked = {name: self._store_ids[name] for name in names if name in self._store_ids}
        if not tracked:
            return
        commands = [
            ("EXISTS", key(n)) for n in tracked for key in (keys.get_state_key, keys.get_loss_key)
        ]
        *flags, store_id = await self._connection.read_many([*commands, ("GET", keys.STORE_ID)])
        for name, exists, is_acknowledged in zip(tracked, flags[::2], flags[1::2], strict=True):
            if exists:
                await self.track_experiment(name)
            elif is_acknowledged or tracked[name] == store_id:
                self._untrack_experiment(name)
            elif name not in self.lost_names:
                self.lost_names.add(name)
                logger.error(describe_loss(name), extra={"experiment": name})

    async def check_index(self, indexed_names: Collection[str]) -> None:
        """Check the lost experiments, and the tracked ones that `indexed_names` lacks."""
        await self.detect_losses((self._store_ids.keys() - indexed_names) | self.lost_names)

    async def acknowledge_loss(self, name: str) -> None:
        """Make every worker treat the lost experiment `name` as deleted."""
        key = keys.get_loss_key(name)
        await self._connection.command("SET", key, 1, "EX", _ACKNOWLEDGEMENT_SECONDS)
        self._untrack_experiment(name)

    def _untrack_experiment(self, name: str) -> None:
        self._store_ids.pop(name, None)
        self.lost_names.discard(name)


def describe_loss(name: str) -> str:
    """Return the error message for the lost experiment `name`."""
    return (
        f"Redis has lost its data, including the experiment {name!r}, which was never deleted. "
        "Choices are degraded and rewards are refused until you restore a backup, create the "
        "experiment again or delete it"
    )
