"""Validates requests, and routes them to the queues of their experiment."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from pydantic import TypeAdapter, ValidationError

from bandit import limits
from bandit.engine.serving.cache import ExperimentCache, Worker
from bandit.engine.serving.group_commit import GroupCommit
from bandit.engine.serving.record import Choice, DecisionRecorder
from bandit.engine.serving.retract import RetractionRecorder
from bandit.engine.serving.reward import RewardObservation, RewardRecorder
from bandit.errors import InvalidInput
from bandit.messages import ChooseRequest, RetractionRequest, RewardRequest
from bandit.store.redis.connection import build_unavailable_error

type Kind = Literal["choose", "reward", "retract"]

_VALIDATORS: dict[Kind, Callable[[Any], Any]] = {
    "choose": TypeAdapter(ChooseRequest).validator.validate_python,
    "reward": TypeAdapter(RewardRequest).validator.validate_python,
    "retract": TypeAdapter(RetractionRequest).validator.validate_python,
}
_LONG_TIMEOUT_FACTOR = 4  # times the deadline, where no page waits or there is no fallback


class _Route(NamedTuple):
    cache: ExperimentCache
    queues: dict[Kind, GroupCommit[Any, Any]]


class RequestRouter:
    """Holds `worker`'s cache and queues for each experiment. The callbacks observe the results."""

    def __init__(
        self,
        worker: Worker,
        deadline_seconds: float,
        on_decisions: Callable[[str, list[Choice]], None],
        on_rewards: Callable[[str, list[RewardObservation]], None],
    ) -> None:
        self._worker = worker
        self._deadline_seconds = deadline_seconds
        self._long_timeout_seconds = _LONG_TIMEOUT_FACTOR * deadline_seconds
        self._on_decisions, self._on_rewards = on_decisions, on_rewards
        self._routes: dict[str, _Route] = {}

    def submit_requests(
        self, kind: Kind, name: str, requests: Sequence[Any]
    ) -> asyncio.Future[list[Any]]:
        """Return a future of a result or an error for each of `requests` to `name`."""
        route = self._routes.get(name)
        if route and route.cache.is_loaded and len(requests) <= limits.BATCH:
            try:
                return route.queues[kind].submit_requests(list(map(_VALIDATORS[kind], requests)))
            except ValidationError:
                pass
        return asyncio.create_task(self._submit_checked(kind, name, requests))

    def get_cache(self, name: str) -> ExperimentCache:
        """Return the cache of the experiment `name`, which may not be loaded yet."""
        return self._get_route(name).cache

    async def load_cache(self, name: str) -> ExperimentCache:
        """Return the cache of `name`. Only its first load needs Redis."""
        cache = self.get_cache(name)
        try:
            if not cache.is_loaded:
                await asyncio.wait_for(cache.refresh(), self._long_timeout_seconds)
        except TimeoutError as error:
            raise build_unavailable_error(error) from None
        return cache

    def evict_cache(self, name: str) -> None:
        self._routes.pop(name, None)

    def _get_route(self, name: str) -> _Route:
        if route := self._routes.get(name):
            return route
        cache = ExperimentCache(name, self._worker, lambda: self.evict_cache(name))

        def get_max_size() -> int:
            return cache.snapshot.max_call_size

        decisions = DecisionRecorder(cache, self._on_decisions)
        rewards, retractions = RewardRecorder(cache, self._on_rewards), RetractionRecorder(cache)
        queues: dict[Kind, GroupCommit[Any, Any]] = {
            "choose": GroupCommit(decisions, get_max_size, self._deadline_seconds),
            "reward": GroupCommit(rewards, get_max_size, self._long_timeout_seconds),
            "retract": GroupCommit(retractions, get_max_size, self._long_timeout_seconds),
        }
        return self._routes.setdefault(name, _Route(cache, queues))

    async def _submit_checked(self, kind: Kind, name: str, requests: Sequence[Any]) -> list[Any]:
        """The slow path, for a batch with an invalid item or an experiment that is not loaded."""
        limits.require_batch_size(len(requests))
        queue = self._get_route(name).queues[kind]
        await self.load_cache(name)
        checked = [validate_request(kind, request) for request in requests]
        valid = [each for each in checked if not isinstance(each, InvalidInput)]
        results = iter(await queue.submit_requests(valid))
        return [each if isinstance(each, InvalidInput) else next(results) for each in checked]


def validate_request(kind: Kind, request: Any) -> Any:
    """Return `request` parsed as one of `kind`, or the `InvalidInput` that describes it."""
    try:
        return _VALIDATORS[kind](request)
    except ValidationError as error:
        return InvalidInput.from_validation(error)
