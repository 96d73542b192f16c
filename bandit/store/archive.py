"""An experiment's finished rounds and its history, which are stored outside its record.

Serving never reads them. Entries are immutable, so each process fetches one only once.
"""

from dataclasses import dataclass, field
from typing import Any

import orjson
from pydantic import TypeAdapter

from bandit.errors import NotFound
from bandit.experiment import Arm, Experiment
from bandit.record import RECORDED_PHASES, Record, Round, Step
from bandit.store import keys
from bandit.store.redis.connection import Connection

# An inventory feed can take these steps indefinitely, so only the latest of them are retained.
_TRIMMED_STEPS = ("retire_arm", "restore_arm", "change_arms")
_NUMBERED_STEP = TypeAdapter(tuple[int, Step])
_WITHOUT_PAYLOADS: Any = {"experiment": {"arms": {"__all__": {"payload"}}}}


@dataclass
class _Cache:
    incarnation: str
    rounds: dict[int, Round] = field(default_factory=dict)
    steps: list[tuple[int, Step]] = field(default_factory=list)  # those that are never trimmed
    history: list[Step] = field(default_factory=list)
    history_step_count: int = 0  # the number of saved steps when `history` was read


def encode_unsaved(record: Record) -> list[bytes]:
    """Return the four JSON arrays with which `compare_and_set.lua` archives `record`'s entries."""
    rounds, arms = [], []
    steps: dict[bool, list[str]] = {False: [], True: []}
    for round_ in record.unsaved_rounds:
        rounds.append([str(round_.number), round_.model_dump_json(exclude=_WITHOUT_PAYLOADS)])
        arms += [[arm.name, arm.model_dump_json()] for arm in round_.experiment.arms]
    for entry in enumerate(record.unsaved_steps, _count_saved_steps(record)):
        steps[entry[1].step in _TRIMMED_STEPS].append(_NUMBERED_STEP.dump_json(entry).decode())
    return [orjson.dumps(entries) for entries in (rounds, arms, steps[False], steps[True])]


def _count_saved_steps(record: Record) -> int:
    return record.step_count - len(record.unsaved_steps)


class Archive:
    """Reads the archive of any experiment, including a deleted one that is still in the trash."""

    def __init__(self, connection: Connection) -> None:
        self._command = connection.command
        self._caches: dict[str, _Cache] = {}

    async def load_round(self, record: Record, number: int) -> Round:
        """Return round `number` of `record`. The arms of a finished round may lack payloads."""
        if number == record.round.number:
            return record.round
        if not 1 <= number < record.round.number:
            message = f"round: {record.name!r} has rounds 1 to {record.round.number}, got {number}"
            raise NotFound(message, code="round_not_found", field="round")
        cached = self._get_cache(record).rounds
        round_ = next((r for r in record.unsaved_rounds if r.number == number), cached.get(number))
        if round_ is None:
            text = await self._command("HGET", _get_keys(record).rounds, number)
            if text is None:
                raise NotFound(f"{record.name!r} has been deleted", code="experiment_not_found")
            round_ = cached[number] = Round.model_validate_json(text)
        unswept = record.unswept.get(number, ())
        return round_.model_copy(update={"swept": [p for p in RECORDED_PHASES if p not in unswept]})

    async def load_rounds(self, record: Record) -> list[Round]:
        """Return every round of `record` in order, the current one last."""
        return [await self.load_round(record, n) for n in range(1, record.round.number + 1)]

    async def load_arms(self, record: Record, names: list[str]) -> dict[str, Arm]:
        """Return those arms among `names` that any round of `record` has defined."""
        experiments: list[Experiment] = [
            r.experiment for r in (*record.unsaved_rounds, record.round)
        ]
        arms = {arm.name: arm for experiment in experiments for arm in experiment.arms}
        if record.round.number > 1 and (unknown := [name for name in names if name not in arms]):
            texts = await self._command("HMGET", _get_keys(record).arms, *unknown)
            arms |= {arm.name: arm for arm in map(Arm.model_validate_json, filter(None, texts))}
        return {name: arms[name] for name in names if name in arms}

    async def load_history(self, record: Record) -> list[Step]:
        """Return the steps that led to `record`, oldest first."""
        cache, step_count = self._get_cache(record), _count_saved_steps(record)
        if cache.history_step_count != step_count:
            names, steps = _get_keys(record), cache.steps
            cache.steps = steps = steps + await self._read_steps(names.steps, len(steps))
            numbered = dict(steps + await self._read_steps(names.trimmed_steps, 0))
            cache.history = [numbered[n] for n in sorted(numbered) if n < step_count]
            cache.history_step_count = step_count
        return cache.history + record.unsaved_steps

    def evict_cache(self, name: str) -> None:
        """Drop what is cached for the experiment `name`."""
        self._caches.pop(name, None)

    async def _read_steps(self, key: str, start: int) -> list[tuple[int, Step]]:
        return [*map(_NUMBERED_STEP.validate_json, await self._command("LRANGE", key, start, -1))]

    def _get_cache(self, record: Record) -> _Cache:
        cache = self._caches.get(record.name)
        if cache is None or cache.incarnation != record.incarnation:
            cache = self._caches[record.name] = _Cache(record.incarnation)
        return cache


def _get_keys(record: Record) -> keys.ArchiveKeys:
    return keys.get_archive_keys(record.name, record.incarnation)
