"""Questions put to every experiment, in a few round trips however many there are."""

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import suppress

from bandit.engine.serving.cache import ExperimentCache
from bandit.engine.serving.snapshot import ExperimentSnapshot
from bandit.errors import NotFound
from bandit.record import Record
from bandit.store.records import Records

_AT_ONCE = 200  # experiments, so that neither Redis nor the event loop is held up


async def iter_latest_snapshots(
    records: Records, cache: Callable[[str], ExperimentCache], names: Sequence[str] | None = None
) -> AsyncIterator[list[ExperimentSnapshot]]:
    """Yield the snapshots of `names` (by default all) in chunks, reloading only changed ones."""
    names = await records.list_names() if names is None else names
    for start in range(0, len(names), _AT_ONCE):
        some, snapshots = names[start : start + _AT_ONCE], []
        for name, version in zip(some, await records.read_versions(some), strict=True):
            each = cache(name)
            with suppress(NotFound):
                if not each.is_loaded or each.snapshot.stored.version != version:
                    await each.refresh()
                snapshots.append(each.snapshot)
        yield snapshots


def rank_names(names: Sequence[str], query: str, after: str) -> list[str]:
    """Return the `names` after `after`. One that equals `query` opens the first page."""
    query = query.strip()
    equal = [name for name in names if name.casefold() == query.casefold()]
    exact = [query] if query in equal else equal[:1]
    return ([] if after else exact) + [name for name in names if name > after and name not in exact]


async def matches_query(records: Records, record: Record, query: str) -> bool:
    """Return whether each term of `query` is in a name, hypothesis, decision, verdict or note."""
    if not query.split():
        return True
    rounds = await records.archive.load_rounds(record)
    history = await records.archive.load_history(record)
    texts: list[object] = [record.name, record.round.experiment.surface]
    for experiment in (round_.experiment for round_ in rounds):
        texts += [experiment.hypothesis, experiment.decision, *experiment.arm_index]
    texts += [step.detail.get(key) for step in history for key in ("note", "verdict")]
    texts += [text for step in history for text in step.detail.get("was", {}).values()]
    text = "\n".join(str(each) for each in texts if each).casefold()
    return all(term in text for term in query.casefold().split())
