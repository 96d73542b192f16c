"""Where the holdout's sums are stored. They use the keys of round 0, which no round has."""

import math

from bandit.experiment import DAY, Metric
from bandit.record import Record
from bandit.store.batch import Batch
from bandit.store.confirm_sums import StoredSums, decode_sums
from bandit.store.holdout_schema import HoldoutLocation
from bandit.store.keys import Keys
from bandit.store.layout import CellLayout, Measure
from bandit.store.redis.connection import Connection
from bandit.store.schema import to_milliseconds
from bandit.store.scripts import Script
from bandit.store.settings import EVENT_RETENTION_SECONDS, pack_value

CHOOSE_HOLDOUT = Script("choose_holdout")
REWARD_HOLDOUT = Script("reward_holdout")
WEEK_MS = int(7_000 * DAY)


class HoldoutStore:
    """The keys, layout and script settings of the holdout of `record`, at its `version`.

    A unit's value is its total since it enrolled. A binary metric counts once a week, and a `cap`
    applies to each week, so that neither saturates over months.
    """

    def __init__(self, record: Record, version: bytes) -> None:
        round_, experiment = record.round, record.round.experiment
        self.keys = Keys.from_record(record)
        self.started_ms = to_milliseconds(record.created_at)
        self.layout = layout = CellLayout(
            [
                Measure(_convert_to_total(metric, is_ratio), is_ratio, math.inf)
                for metric in experiment.metrics
                for is_ratio in [round_.is_ratio(metric)]
            ]
        )
        numbered = list(enumerate(experiment.metrics, 1))
        window = max(map(experiment.get_window_seconds, experiment.metrics))
        max_delay = math.ceil(1000 * (window + experiment.lateness_seconds))
        event_ttl = max_delay + int(1000 * EVENT_RETENTION_SECONDS)
        series = [each._replace(has_outlier=False) for each in layout.series]
        self.settings = pack_value(
            {
                "version": version,
                "round": round_.number,
                "sums": layout.sums._replace(series=series),
                "coverage": layout.coverage_index + 1,
                "per_decision": next(
                    (n for n, m in numbered if experiment.is_per_decision(m)), None
                ),
                "weekly_caps": {
                    number: 1 if metric.kind == "binary" else metric.cap
                    for number, metric in numbered
                    if not round_.is_ratio(metric)
                },
                "max_delay": max_delay,
                "unit_ttl": max_delay if experiment.anonymous else None,
                "week_ttl": WEEK_MS + max_delay,
                "event_ttl": event_ttl,
                "event_key_ttl": event_ttl,
            }
        )

    def get_week(self, time_ms: int) -> int:
        """Return the week of `time_ms`, counted from 0 at the experiment's creation."""
        return max((time_ms - self.started_ms) // WEEK_MS, 0)

    def locate_unit(self, batch: Batch, digest: bytes, time_ms: int) -> HoldoutLocation:
        """Declare in `batch` the keys of the unit with `digest`, for an event at `time_ms`."""
        week = self.get_week(time_ms)
        return HoldoutLocation(
            batch.declare_bucket(self.keys.confirm_units, digest),
            batch.declare_bucket(b"%bw%d:" % (self.keys.incarnation_prefix, week), digest),
            digest[2:],
            week,
        )

    async def read_sums(self, connection: Connection) -> tuple[StoredSums, StoredSums]:
        """Return the sums of each week's events, and of all time by week of enrolment."""
        weekly = await connection.read_hash(self.keys.details)
        lifetime = await connection.read_hash(self.keys.cells)  # last, so that it lacks no unit
        return decode_sums(weekly, self.layout.sums), decode_sums(lifetime, self.layout.sums)


def _convert_to_total(metric: Metric, is_ratio: bool) -> Metric:
    """Return `metric` as the holdout analyses it: a plain total or ratio, with no bound."""
    return Metric.model_construct(
        name=metric.name,
        kind=metric.kind if is_ratio else "sum",
        role="primary" if metric.role == "primary" else "secondary",
        goal=metric.goal,
    )
