"""Every array and constant that crosses between Python and Lua, with the `*_schema.py` files.

A script writes `item[Reward.VALUE]` or `Status.RECORDED`, and `scripts.py` replaces each such name
with its index or value. A field named `..._key` is an index into KEYS, or False if there is no such
key. Times are milliseconds on Redis's clock.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from enum import IntEnum, StrEnum
from typing import Any, Literal, NamedTuple

from bandit.assignment import decision_id
from bandit.assignment.unit_mode import TrialKind, UnitMode
from bandit.cohort_rule import COHORT_RULE
from bandit.store import confirm_schema, holdout_schema

type KeyIndex = int | Literal[False]

PROPENSITY_SCALE = 10**9  # propensities are stored as integer multiples of its reciprocal
CELL_BASE = 4096  # a cell of explore's statistics is (cohort, rival, arm) in this base
NO_RIVAL = CELL_BASE - 1  # the model's -1, modulo CELL_BASE
ANY_RIVAL = CELL_BASE - 2  # counts each trial with a rival once more, for the totals
TRIAL_FORMAT = ">HHI4I6I4B"  # arm, rival, propensity, start, cohort, Outcome
REQUEST_TTL_MS = 600_000
MAX_CLOCK_SKEW_MS = 300_000  # between a caller and Redis
ENROLMENT_SKEW_MS = 5_000  # a reward by unit id counts from this long before the enrolment


class Result(StrEnum):
    """The result of a whole call. Unless it is `OK`, no item was processed."""

    OK = "ok"
    LATE = "late"
    STALE_RECORD = "stale_record"
    STALE_TABLE = "stale_table"
    STALE_COHORT = "stale_cohort"


class Status(StrEnum):
    """The result of one item."""

    SAMPLED = "sampled"
    SPLIT = "split"
    STICKY = "sticky"
    REPEAT = "repeat"  # sticky, and logged for its context
    REPLAYED = "replayed"
    CLOSED = "closed"
    INELIGIBLE = "ineligible"
    DEGRADED = "degraded"

    RECORDED = "recorded"
    COUNTED = "counted"  # by the holdout, after the round logged it
    DUPLICATE = "duplicate"
    EXPIRED = "expired"
    LATE = "late"  # within its window, but delivered after `lateness_seconds`
    IGNORED = "ignored"
    UNKNOWN = "unknown"
    FUTURE = "future"
    UNAVAILABLE = "unavailable"

    RETRACTED = "retracted"
    UNCHANGED = "unchanged"


# The statuses that are events in the log, and their `event` column.
LOGGED_EVENTS = {
    Status.SAMPLED: "decision",
    Status.SPLIT: "decision",
    Status.REPEAT: "repeat",
    Status.RECORDED: "reward",
    Status.EXPIRED: "rejected_reward",
    Status.LATE: "rejected_reward",
    Status.IGNORED: "rejected_reward",
    Status.RETRACTED: "retraction",
}


class Outcome(IntEnum):
    """What a trial has received of the optimised metric."""

    NONE = 0
    FAILURE = 1
    SUCCESS = 2
    RETRACTABLE = 4  # NONE, and only the request that started the trial has been answered
    RETRACTED = 8  # of a decision whose id carries its trial, and so outlives the retraction


class RoundKeys(NamedTuple):
    """The first KEYS of every script on a round's data. `keys.py` describes each."""

    state: bytes
    outbox: bytes
    log: bytes
    counters: bytes
    counts: bytes
    changed: bytes
    cells: bytes
    details: bytes


class TableLimits(NamedTuple):
    """The counts past which a worker's allocation table is out of date."""

    trial_count: int
    reward_count: int


class Call(NamedTuple):
    deadline_ms: int
    backlog_cap: int
    backlog_byte_cap: int
    item_values: Sequence[Any]  # the fields of each item in turn
    item_length: int
    table_limits: TableLimits | Literal[False] = False
    started_ms: int = 0  # the time and the cohort in the call's signed decision ids
    cohort: int = 0
    is_retry: bool = False  # after STALE_COHORT


class Reply(NamedTuple):
    """`statuses`, `codes` and `numbers` have an element for each item. Format 1 had no others."""

    now_ms: int
    statuses: list[str]
    codes: list[int]  # of a decision id; for an unrecorded decision, the variant to show
    numbers: list[int]  # a decision's scaled propensity, or a reward's delay
    result: str = Result.OK
    progress: Any = False
    replays: Any = False  # the stored entry of each repeated request


class ExploreProgress(NamedTuple):
    cohort: int
    trial_count: int
    reward_count: int


class RequestReference(NamedTuple):
    current_key: int
    previous_key: int
    format_1_key: KeyIndex
    field: bytes


class Replay(NamedTuple):
    status: str
    code: int
    propensity: int
    locator: Any


class ExploreChoice(NamedTuple):
    position: int
    request: RequestReference | Literal[False]
    locator: bytes  # what a replay needs to rebuild the decision id
    has_context: bool
    unit_key: KeyIndex
    unit_field: bytes
    arm: int
    rival: int
    propensity: int
    stratum: bytes


class ConfirmChoice(NamedTuple):
    position: int
    request: RequestReference | Literal[False]
    locator: bytes
    has_context: bool
    unit_key: int
    unit_field: bytes
    eligible: bytes | Literal[False]  # 1 or 0 for each arm
    is_comparable: bool  # whether every tested variant is eligible
    arms: Sequence[int] | Literal[False]  # by tested variant, if any is a slate or a policy
    # The rest is read only when the unit enrols.
    variant: int
    explore_key: KeyIndex
    parts: Sequence[int]
    covariates: Mapping[int, float]  # by metric number
    cluster_id: str
    unit_id: str


class Reward(NamedTuple):
    metric_number: int
    value: float
    occurred_ms: int | Literal[False]
    code: int | Literal[False]  # of the decision id, if the reward names one
    trial_kind: TrialKind  # where its trial is, unless the unit is found at `confirm_key`
    unit_field: bytes
    explore_key: KeyIndex
    confirm_key: KeyIndex
    block_key: KeyIndex
    block_field: bytes
    locator: bytes
    event_key: KeyIndex
    event_field: bytes
    has_event_id: bool


class Retraction(NamedTuple):
    request: RequestReference
    explore_key: int
    confirm_key: int
    unit_field: bytes
    block_keys: Sequence[int]  # of each position's slot; empty until a reply has named them


class ValueSums(NamedTuple):
    """Sums over trials of their value for the bandit."""

    total: float
    square_total: float


class MetricSums(NamedTuple):
    """Sums over trials of their event count and total of one metric."""

    events: Any
    total: Any
    square_events: Any
    square_total: Any
    product: Any
    exceeding: Any  # events beyond the metric's `limit`


class ExploreChanges(NamedTuple):
    now_ms: int
    version: bytes | Literal[False]  # of the record
    is_complete: bool  # False if too much has changed to be listed
    sequence: int
    fold_count: int
    total: int
    progress: list[int]  # an ExploreProgress
    last_trial_ms: int
    cohort_ends_ms: list[int]  # from the reader's open cohort on
    fields: list[bytes]
    values: list[bytes | Literal[False]]


class FieldMove(NamedTuple):
    source: bytes
    target: bytes | Literal[False]  # False drops the value
    is_count: bool


class Fold(NamedTuple):
    moves: Sequence[FieldMove]
    cohorts: Sequence[int]
    last_cohort: int  # this and earlier cohorts take no more writes
    summary: bytes | Literal[False] = False  # of those cohorts
    expected_summary_cohort: int = 0  # of the summary that this one replaces


class EntryHead(NamedTuple):
    """The first field of an entry in the event log's stream. Its Reply and rows follow."""

    round_number: int
    last_sequence: int
    logged_bytes: int | None = None  # absent in format 1


def to_milliseconds(timestamp: datetime) -> int:
    """Return `timestamp` as scripts give a time."""
    return round(timestamp.timestamp() * 1000)


def _index_fields(array: Any) -> dict[str, int]:
    indices = {name.upper(): index for index, name in enumerate(array._fields, 1)}
    return indices | {"LENGTH": len(indices)}


_DEFINITIONS = vars(decision_id) | vars(confirm_schema) | vars(holdout_schema) | globals()
_ARRAYS = [each for each in _DEFINITIONS.values() if hasattr(each, "_fields")]
LUA_NAMESPACES: dict[str, Mapping[str, float | str]] = {
    **{array.__name__: _index_fields(array) for array in _ARRAYS},
    **{
        enum.__name__: {member.name: member.value for member in enum}
        for enum in (Result, Status, Outcome, UnitMode, TrialKind)
    },
    "Choice": dict(_index_fields(ExploreChoice).items() & _index_fields(ConfirmChoice).items()),
    "CohortRule": {name.upper(): value for name, value in vars(COHORT_RULE).items()},
    "Constant": {
        **{
            name: value
            for name, value in _DEFINITIONS.items()
            if name.isupper() and isinstance(value, int | float | str)
        },
        "MAX_CHANGES": 20_000,  # changed fields that readers can fetch as a delta
    },
}
