"""The name of every key. An experiment's keys share one hash tag, and so one Cluster shard."""

from collections.abc import Iterator
from typing import NamedTuple, Self
from zlib import crc32

from bandit.record import Record
from bandit.store.schema import RoundKeys

INDEX = "pullarm:experiments"
STORE_ID = "pullarm:store-id"  # random; it differs after Redis has lost its data
LOG_MARKER = "pullarm:log-marker"
TRIM_PAUSE = "pullarm:trim-pause"

BUCKET_COUNT = 2**17
_HEX = [b"%02x" % number for number in range(512)]


def _get_prefix(name: str) -> str:
    # A short tag rather than the name, because each of a million units pays for part of a key.
    return f"pullarm:{{{crc32(name.encode()) & 0xFFFF:04x}}}"


def get_state_key(name: str) -> str:
    """A hash: `version`, `record`, and `report:N` for each finished round."""
    return f"{_get_prefix(name)}:state:{name}"


def get_trash_key(name: str) -> str:
    """A hash of deleted records by incarnation, each kept until its data has been swept."""
    return f"{_get_prefix(name)}:trash:{name}"


def get_loss_key(name: str) -> str:
    """Return the expiring key which says that the lost experiment `name` has been deleted."""
    return f"{_get_prefix(name)}:loss:{name}"


class ArchiveKeys(NamedTuple):
    rounds: str  # hash: each finished round by number, without payloads
    arms: str  # hash: each arm of a finished round by name
    steps: str  # list: [sequence number, step]
    trimmed_steps: str  # the same, for the kinds of step of which only the latest are retained


def get_archive_keys(name: str, incarnation: str) -> ArchiveKeys:
    """Return the keys of the finished rounds and the history of one `incarnation` of `name`."""
    return ArchiveKeys(*(f"{_get_prefix(name)}:{incarnation}:{key}" for key in ArchiveKeys._fields))


def get_surface_key(name: str) -> str:
    """The set of experiments that have claimed a range on this surface."""
    return f"pullarm:surface:{name}"


def get_surface_lock_key(name: str) -> str:
    return f"pullarm:surface-lock:{name}"


def iter_bucket_keys(prefix: bytes) -> Iterator[bytes]:
    """Yield all `BUCKET_COUNT` keys that a bucket under `prefix` can have."""
    return (prefix + first + second for first in _HEX[:256] for second in _HEX)


class Keys:
    """The keys of one round of one incarnation."""

    def __init__(self, name: str, incarnation: str, round_number: int) -> None:
        self.incarnation_prefix = f"{_get_prefix(name)}:{incarnation}:".encode()
        self.outbox = self.incarnation_prefix + b"outbox"  # hash: logged, drained, last_reward
        self.log = self.incarnation_prefix + b"log"  # stream: one entry for each script call

        prefix = self.incarnation_prefix + b"%d:" % round_number
        self.counters = prefix + b"tally"  # hash: explore, cohort:N, confirm, period:N, counters
        self.counts = prefix + b"counts"  # hash: explore trials and successes by cell
        self.changed = prefix + b"changed"  # sorted set: the latest cells of counts to change
        self.cells = prefix + b"cells"  # hash: running sums of the confirm phase
        self.details = self.cells + b":details"  # hash: sums by cluster, and what was counted once

        # Prefixes. Many small hashes cost far less memory than one large one, or a key each.
        self.explore_units = prefix + b"e"
        self.confirm_units = prefix + b"u"
        self.events = prefix + b"v"
        self.bucket_prefixes = (self.explore_units, self.confirm_units, self.events)
        self._blocks = prefix + b"b"
        self._requests = prefix + b"r"

        self.fixed = RoundKeys(
            get_state_key(name).encode(),
            self.outbox,
            self.log,
            self.counters,
            self.counts,
            self.changed,
            self.cells,
            self.details,
        )

    @classmethod
    def from_record(cls, record: Record, round_number: int = 0) -> Self:
        """Return the keys of `record`. Round 0 holds the holdout, and every round has the log's."""
        return cls(record.name, record.incarnation, round_number)

    def get_block_key(self, slot: bytes) -> bytes:
        """Return the expiring hash for the decision at `slot`, whose last byte is its field."""
        return self._blocks + slot[:-1].hex().encode()

    def get_request_keys(self, digest: bytes) -> tuple[bytes, bytes]:
        """Return the current and the previous of the 2^10 pairs of hashes for a request."""
        key = self._requests + _HEX[digest[0]] + _HEX[digest[1] & 3]
        return key, key + b"p"

    def get_format_1_request_key(self, digest: bytes) -> bytes:
        return self._requests + digest.hex().encode()


def get_bucket_key(prefix: bytes, digest: bytes) -> bytes:
    """Return which of 2^17 hashes under `prefix` holds `digest`. Its field is `digest[2:]`."""
    return prefix + _HEX[digest[0]] + _HEX[digest[1] + (digest[2] & 1) * 256]
