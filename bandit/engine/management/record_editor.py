"""Changes an experiment's record: read the latest, compute the next, and compare-and-set."""

import logging
from collections.abc import Awaitable, Callable, Iterable
from contextlib import nullcontext
from datetime import datetime

from bandit.analysis import Report
from bandit.engine.management.late_rewards import apply_late_rewards
from bandit.engine.management.transitions import require_etag
from bandit.engine.reporting.report import REPORT
from bandit.engine.serving.cache import ExperimentCache
from bandit.engine.serving.model import ExploreModel
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.record import Record, Step

logger = logging.getLogger(__name__)

# The next record, and the round's final report if the step produces it.
type StepResult = tuple[Record, Report | None]
type ComputeStep = Callable[[ExperimentSnapshot, datetime], Awaitable[StepResult]]


class RecordEditor:
    """One call's access to the record in `cache`. Every read requires the ETag `if_match`."""

    model: ExploreModel  # of the snapshot that was read last

    def __init__(self, cache: ExperimentCache, if_match: str | None = None) -> None:
        self.cache, self.if_match = cache, if_match
        self.connection, self.records = cache.worker.connection, cache.worker.records

    async def read_snapshot(self, round_number: int | None = None) -> ExperimentSnapshot:
        """Return the latest snapshot of round `round_number`, by default the current round.

        Late rewards are applied first, so no caller shows or acts on a verdict that they void.
        """
        while True:
            await self.cache.refresh()
            snapshot, self.model = self.cache.snapshot, self.cache.model
            record = await apply_late_rewards(self.connection, snapshot)
            if record is snapshot.record:
                break
            if await self.store_record(snapshot, record):
                await self.cache.refresh()
                snapshot, self.model = self.cache.snapshot, self.cache.model
                break
        require_etag(snapshot.record, self.if_match)
        if round_number is None or round_number == snapshot.round.number:
            return snapshot
        round_ = await self.records.archive.load_round(snapshot.record, round_number)
        return ExperimentSnapshot(snapshot.stored, round_)

    async def commit_step(self, compute_step: ComputeStep) -> None:
        """Store the result of `compute_step`, which runs again after each concurrent change."""
        while True:
            snapshot = await self.read_snapshot()
            record, final = await compute_step(snapshot, await self.connection.read_time())
            if record is snapshot.record or await self.store_record(snapshot, record, final):
                return

    async def store_record(
        self, snapshot: ExperimentSnapshot, record: Record, final: Report | None = None
    ) -> bool:
        """Store `record` and the report `final`. Return False if `snapshot` is out of date."""
        needs_claim = needs_traffic_claim(snapshot.record, record)
        async with self.records.claim_traffic(record) if needs_claim else nullcontext():
            report = REPORT.dump_json(final) if final else b""
            is_stored = await self.records.compare_and_set(snapshot.stored.version, record, report)
        if is_stored:
            log_steps(record, record.unsaved_steps[len(snapshot.record.unsaved_steps) :])
        return is_stored


def needs_traffic_claim(old: Record, new: Record) -> bool:
    """Return whether `new` runs on a range of its surface that `old` does not hold."""
    return new.round.phase != "concluded" and (
        old.round.phase == "concluded"
        or new.round.experiment.traffic != old.round.experiment.traffic
    )


def log_steps(record: Record, steps: Iterable[Step]) -> None:
    """Write each of `steps` of `record` to the process's log."""
    for step in steps:
        fields = {"experiment": record.name, **step.model_dump(exclude={"at"})}
        logger.info("%s: %s", record.name, step.step, extra=fields)
