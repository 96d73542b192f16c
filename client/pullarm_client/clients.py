"""The two clients. They differ only in how they wait."""

import asyncio
import os
import ssl
import time
from collections.abc import Sequence
from functools import partial
from threading import Lock
from typing import Self, Unpack
from weakref import WeakSet

from pullarm_client.call import Call, validate_seconds
from pullarm_client.connection import Endpoint
from pullarm_client.dispatcher import Dispatcher
from pullarm_client.messages import (
    ChooseFields,
    Decision,
    Receipt,
    Rejected,
    RewardFields,
    SlateItem,
)
from pullarm_client.retractions import RetractionQueue
from pullarm_client.throttled_warning import ThrottledWarning
from pullarm_client.transport import Route

type Fallback = str | Sequence[str]

_thread_owners: WeakSet[Dispatcher | RetractionQueue] = WeakSet()


class _BaseClient:
    def __init__(
        self,
        url: str = "http://127.0.0.1:8000",
        key: str | None = None,
        *,
        deadline_seconds: float = 0.5,
        reward_deadline_seconds: float = 5.0,
        ssl_context: ssl.SSLContext | None = None,
    ) -> None:
        """Use the service at `url` with the serve `key`, verifying HTTPS with `ssl_context`.

        `deadline_seconds` bounds a whole `choose`, with queueing, connecting and every retry.
        `reward_deadline_seconds` bounds a whole `reward`, and `close`.
        """
        endpoint = Endpoint.from_url(url, key, ssl_context)
        self._choose_seconds = validate_seconds("deadline_seconds", deadline_seconds)
        self._reward_seconds = validate_seconds("reward_deadline_seconds", reward_deadline_seconds)
        # Separate pools, so that slow rewards never take the connections that pages wait for.
        self._choices, self._rewards = Dispatcher(endpoint), Dispatcher(endpoint)
        self._retractions = RetractionQueue(endpoint)
        self._fallback_warning = ThrottledWarning("Serving fallbacks, because %s")
        self._known_experiments: set[str] = set()
        _thread_owners.update([self._choices, self._rewards, self._retractions])

    def _build_choose_call(
        self, experiment: str, fields: ChooseFields, deadline_seconds: float | None
    ) -> Call:
        seconds = self._choose_seconds if deadline_seconds is None else deadline_seconds
        return Call(Route(experiment, "choose"), fields, seconds)

    def _build_reward_call(
        self, experiment: str, fields: RewardFields, deadline_seconds: float | None
    ) -> Call | None:
        """Return None for the reward of a decision that was not recorded."""
        if fields.get("decision_id", "") is None and fields.get("unit_id") is None:
            return None
        seconds = self._reward_seconds if deadline_seconds is None else deadline_seconds
        return Call(Route(experiment, "reward"), fields, seconds)

    def _resolve_decision(self, call: Call, fallback: Fallback | None) -> Decision:
        """Return the service's decision or `fallback`, or raise the error of `call`."""
        outcome = call.outcome
        if isinstance(outcome, Decision) and not outcome.degraded:
            self._known_experiments.add(call.route.experiment)
            return outcome
        # A caller that gave the request_id and gets no arm may repeat the call with that id.
        if call.has_lost_response and (fallback is not None or call.is_id_generated):
            self._retract_decision(call)
        if isinstance(outcome, Decision):
            if outcome.arm is not None or fallback is None:
                return outcome
            cause = f"the service is degraded and has no arm for {call.route.experiment!r}"
        else:
            error = call.build_error()
            if fallback is None or (
                isinstance(error, Rejected) and not self._is_data_loss(call, error)
            ):
                raise error
            cause = str(error)
        self._fallback_warning.log_cause(cause)
        return _build_fallback_decision(fallback)

    def _is_data_loss(self, call: Call, error: Rejected) -> bool:
        """Whether the experiment existed earlier, so that `error` is not a mistyped name."""
        is_known = call.route.experiment in self._known_experiments
        return is_known and error.code == "experiment_not_found"

    def _retract_decision(self, call: Call) -> None:
        self._retractions.add_retraction(call.route.experiment, call.encode_retraction())

    def _close_connections(self) -> None:
        self._choices.close()
        self._rewards.close()
        self._retractions.close(self._reward_seconds)


class Client(_BaseClient):
    """Share one between threads. Their concurrent calls are sent in batches."""

    def choose(
        self,
        experiment: str,
        *,
        fallback: Fallback | None = None,
        deadline_seconds: float | None = None,
        **fields: Unpack[ChooseFields],
    ) -> Decision:
        """Return the decision of `experiment` for the request in `fields`.

        If the service has none within `deadline_seconds`, return `fallback`: an arm, or a list
        of arms for a slate. Raise `Rejected` for the caller's mistake, and `Unavailable` only
        without a fallback.
        """
        call = self._build_choose_call(experiment, fields, deadline_seconds)
        _run_call(self._choices, call)
        return self._resolve_decision(call, fallback)

    def reward(
        self,
        experiment: str,
        *,
        deadline_seconds: float | None = None,
        **fields: Unpack[RewardFields],
    ) -> Receipt:
        """Send the reward in `fields` to `experiment`. With `decision_id=None`, send nothing.

        Raise `Rejected` for the caller's mistake, and `Unavailable` after `deadline_seconds`.
        """
        if call := self._build_reward_call(experiment, fields, deadline_seconds):
            _run_call(self._rewards, call)
        return _resolve_receipt(call)

    def close(self) -> None:
        """Send the queued retractions, and release the threads and connections."""
        self._close_connections()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_BaseClient):
    """Share one between asyncio tasks. Their concurrent calls are sent in batches."""

    async def choose(
        self,
        experiment: str,
        *,
        fallback: Fallback | None = None,
        deadline_seconds: float | None = None,
        **fields: Unpack[ChooseFields],
    ) -> Decision:
        """As `Client.choose`."""
        call = self._build_choose_call(experiment, fields, deadline_seconds)
        try:
            await _await_call(self._choices, call)
        except asyncio.CancelledError:
            if call.is_id_generated:
                self._retract_decision(call)
            raise
        return self._resolve_decision(call, fallback)

    async def reward(
        self,
        experiment: str,
        *,
        deadline_seconds: float | None = None,
        **fields: Unpack[RewardFields],
    ) -> Receipt:
        """As `Client.reward`."""
        if call := self._build_reward_call(experiment, fields, deadline_seconds):
            await _await_call(self._rewards, call)
        return _resolve_receipt(call)

    async def close(self) -> None:
        """As `Client.close`."""
        await asyncio.to_thread(self._close_connections)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


def _run_call(dispatcher: Dispatcher, call: Call) -> None:
    while True:
        completed = Lock()
        completed.acquire()
        attempt = call.start_attempt(completed.release)
        dispatcher.submit_attempt(attempt)
        completed.acquire(timeout=max(attempt.deadline - time.monotonic(), 0))
        if (backoff_seconds := call.finish_attempt(attempt)) is None:
            return
        time.sleep(backoff_seconds)


async def _await_call(dispatcher: Dispatcher, call: Call) -> None:
    loop = asyncio.get_running_loop()
    while True:
        completed = loop.create_future()
        callback = partial(_resolve_future, completed)
        attempt = call.start_attempt(callback, loop)
        dispatcher.submit_attempt(attempt)
        timer = loop.call_later(attempt.deadline - time.monotonic(), callback)
        await completed
        timer.cancel()
        if (backoff_seconds := call.finish_attempt(attempt)) is None:
            return
        await asyncio.sleep(backoff_seconds)


def _resolve_future(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


def _resolve_receipt(call: Call | None) -> Receipt:
    if call is None:
        return Receipt("ignored")
    if isinstance(call.outcome, Receipt):
        return call.outcome
    raise call.build_error()


def _build_fallback_decision(fallback: Fallback) -> Decision:
    arm: str | None
    slate: tuple[SlateItem, ...]
    if isinstance(fallback, str) or not isinstance(fallback, Sequence):
        arm, slate = fallback, ()
    else:
        slate = tuple(SlateItem(*entry, None, None, None) for entry in enumerate(fallback))
        arm = fallback[0] if fallback else None
    return Decision(None, arm, None, None, None, recorded=False, reason="degraded", slate=slate)


def _reset_after_fork() -> None:
    """A forked child has none of the threads, and must not share their connections."""
    for owner in _thread_owners:
        owner.reset_state()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset_after_fork)
