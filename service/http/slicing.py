"""Parses a body's requests, and divides a large body into slices that are quick to validate.

A JSON parser holds the GIL throughout, for up to a second on the largest body. `slice_body`
therefore runs in a subinterpreter with its own GIL, where only the standard library's extension
modules can be imported.
"""

import json
import pickle
from collections.abc import Callable, Iterator
from typing import Any

from bandit import limits
from bandit.errors import InvalidInput

SLICE_BYTES = 64 * 1024
REQUEST_BYTES = 2 * limits.JSON_BYTES  # no valid request is larger, apart from `eligible`


def parse_requests(
    body: bytes | bytearray, is_batch: bool, load_json: Callable[[Any], Any] = json.loads
) -> list[Any]:
    """Return the requests in `body`, as parsed by `load_json`. Without `is_batch` there is one."""
    try:
        document = load_json(body)
    except (ValueError, RecursionError) as error:
        raise _build_json_error(error) from None
    if not is_batch:
        return [document]
    if not isinstance(document, dict) or not isinstance(document.get("requests"), list):
        raise InvalidInput('requests: the body should be {"requests": [...]}', field="requests")
    for field in document.keys() - {"requests"}:
        raise InvalidInput(f"{field:.80}: Extra inputs are not permitted", field=field[:80])
    requests: list[Any] = document["requests"]
    limits.require_batch_size(len(requests))
    return requests


def slice_body(body: bytes, is_batch: bool) -> list[bytes | InvalidInput]:
    """Return the requests in `body` as pickled lists, with an error for each oversized request."""
    try:
        return list(_slice_requests(parse_requests(body, is_batch)))
    except RecursionError as error:  # pickle's depth limit is lower than the parser's
        raise _build_json_error(error) from None


def _build_json_error(error: Exception) -> InvalidInput:
    return InvalidInput(f"the body is not JSON: {error}", code="invalid_json")


def _slice_requests(requests: list[Any]) -> Iterator[bytes | InvalidInput]:
    current: list[Any] = []
    current_bytes = 0
    for request in requests:
        eligible = _get_eligible_names(request)
        size = _estimate_bytes(request, skipped=eligible)
        is_oversized = size > REQUEST_BYTES
        size += 8 * len(eligible or ())
        if current and (is_oversized or current_bytes + size > SLICE_BYTES):
            yield pickle.dumps(current)
            current, current_bytes = [], 0
        if is_oversized:
            yield InvalidInput(
                f"a request may hold at most {REQUEST_BYTES:,} bytes of JSON apart from "
                f"{limits.ELIGIBLE:,} names in eligible, and its context at most "
                f"{limits.JSON_BYTES:,}"
            )
        else:
            current.append(request)
            current_bytes += size
    yield pickle.dumps(current)


def _get_eligible_names(request: Any) -> list[str] | None:
    """Return the `eligible` field of `request` if it is a list of strings within the limit."""
    names = request.get("eligible") if isinstance(request, dict) else None
    is_list = isinstance(names, list) and len(names) <= limits.ELIGIBLE
    return names if is_list and set(map(type, names or ())) <= {str} else None


def _estimate_bytes(document: Any, skipped: object) -> int:
    """Return a lower bound of the JSON size of `document`. It stops past `REQUEST_BYTES`."""
    size, stack = 0, [document]
    while stack and size <= REQUEST_BYTES:
        value = stack.pop()
        if type(value) is str:
            size += len(value)
        elif type(value) is dict:
            size += 5 * len(value)
            if size <= REQUEST_BYTES:
                stack += (*value, *value.values())
        elif type(value) is list and value is not skipped:
            size += 2 * len(value)
            if size <= REQUEST_BYTES:
                stack += value
    return size
