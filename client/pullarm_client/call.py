"""One call from its first attempt to its outcome: what to send and when to retry."""

import json
import os
from asyncio import AbstractEventLoop
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from decimal import Decimal
from random import uniform
from time import monotonic
from typing import Any
from uuid import UUID

from pullarm_client.dispatcher import Attempt
from pullarm_client.messages import Rejected, Unavailable
from pullarm_client.transport import Failure, Outcome, Route

FIRST_TIMEOUT_SECONDS = 1.5  # longer than the service's timeout for Redis; doubles on expiry
BACKOFF_SECONDS = (0.0, 0.005, 0.01, 0.02, 0.05, 0.1, 0.25, 0.5, 1.0)


class Call:
    """Sends `fields` to `route` within `deadline_seconds`.

    Every attempt has the same `request_id` or `event_id`, so the service counts them once.
    """

    outcome: Outcome

    def __init__(self, route: Route, fields: Mapping[str, Any], deadline_seconds: float) -> None:
        self._deadline = monotonic() + validate_seconds("deadline_seconds", deadline_seconds)
        if not isinstance(route.experiment, str):  # in a sender it would look like an outage
            raise TypeError(f"experiment must be a name of type str, not {route.experiment!r}")
        id_field = "request_id" if route.action == "choose" else "event_id"
        self.route = route
        self.is_id_generated = fields.get(id_field) is None
        self.has_lost_response = False  # whether a failed attempt may have been recorded
        self._fields = (
            {**fields, id_field: os.urandom(12).hex()} if self.is_id_generated else fields
        )
        self._item = _encode_json(self._fields).encode()
        self._timeout_seconds = FIRST_TIMEOUT_SECONDS
        self._attempt_count = 0

    def start_attempt(
        self, callback: Callable[[], None], loop: AbstractEventLoop | None = None
    ) -> Attempt:
        """Build the next attempt, whose completion calls `callback`, on `loop` if given."""
        self._attempt_count += 1
        deadline = min(self._deadline, monotonic() + self._timeout_seconds)
        return Attempt(self.route, self._item, deadline, callback, loop)

    def finish_attempt(self, attempt: Attempt) -> float | None:
        """Store the outcome of `attempt`. Return the seconds until a retry, or None for none."""
        self.outcome = outcome = attempt.outcome
        if not isinstance(outcome, Failure):
            return None
        self.has_lost_response |= not outcome.is_refused
        # A page should not wait for a service that is down. But once a decision may have been
        # recorded, a retry lets the page show the arm that was counted.
        if self.route.action == "choose" and not self.has_lost_response:
            return None
        now = monotonic()
        if now >= attempt.deadline:
            self._timeout_seconds *= 2
        backoff = BACKOFF_SECONDS[min(self._attempt_count, len(BACKOFF_SECONDS)) - 1]
        backoff *= uniform(0.5, 1)
        return backoff if now + backoff + 0.002 < self._deadline else None  # timers round to 1 ms

    def build_error(self) -> Rejected | Unavailable:
        """Return the exception for a call whose outcome is not a result."""
        if isinstance(self.outcome, Rejected):
            return self.outcome
        assert isinstance(self.outcome, Failure)  # noqa: S101
        experiment, action = self.route
        error = Unavailable(f"{action} for {experiment!r} failed: {self.outcome.cause}")
        error.event_id = self._fields.get("event_id")
        return error

    def encode_retraction(self) -> bytes:
        """Return the JSON that identifies this call's decision to the service."""
        ids = {name: self._fields.get(name) for name in ("unit_id", "request_id")}
        return _encode_json({name: id_ for name, id_ in ids.items() if id_ is not None}).encode()


def validate_seconds(parameter: str, seconds: float) -> float:
    """Return `seconds`, or raise a ValueError that names `parameter` if it is not positive."""
    if not seconds > 0:
        raise ValueError(f"{parameter} must be greater than 0, not {seconds!r}")
    return seconds


def _convert_value(value: object) -> object:
    if isinstance(value, datetime):
        return value.isoformat()
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, UUID):
        return str(value)
    if hasattr(value, "tolist"):  # numpy's numbers and arrays
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Iterable) and not isinstance(value, bytes):
        return list(value)
    raise TypeError(f"a value of type {type(value).__name__} cannot be sent as JSON")


_encode_json = json.JSONEncoder(
    ensure_ascii=False, allow_nan=False, separators=(",", ":"), default=_convert_value
).encode
