"""Errors as RFC 9457 problem documents, for the hot routes and FastAPI's alike."""

from http import HTTPStatus

import orjson
from starlette.responses import Response

from bandit.errors import (
    Conflict,
    InvalidInput,
    NotFound,
    PreconditionFailed,
    PullarmError,
    Unavailable,
)
from bandit.messages import Problem

MEDIA_TYPE = "application/problem+json"

_STATUSES = {
    InvalidInput: 422,
    NotFound: 404,
    Conflict: 409,
    PreconditionFailed: 412,
    Unavailable: 503,
}
_HEADERS = {401: {"www-authenticate": "Bearer"}, 503: {"retry-after": "1"}}


class HttpError(PullarmError):
    """A rejection at the HTTP level, before the engine is called."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message, code=code)
        self.status = status


def build_problem(error: PullarmError) -> Problem:
    """Return the problem document for `error`."""
    statuses = (status for kind, status in _STATUSES.items() if isinstance(error, kind))
    status = error.status if isinstance(error, HttpError) else next(statuses, 500)
    document: Problem = {
        "type": "about:blank",
        "title": HTTPStatus(status).phrase,
        "status": status,
        "detail": str(error).encode(errors="replace").decode(),
        "code": error.code,
        "retryable": error.retryable,
    }
    if error.field:
        document["field"] = error.field.encode(errors="replace").decode()
    return document


def build_problem_response(error: PullarmError) -> Response:
    """Return the problem document for `error` as a response."""
    document = build_problem(error)
    status = document["status"]
    return Response(orjson.dumps(document), status, _HEADERS.get(status), MEDIA_TYPE)
