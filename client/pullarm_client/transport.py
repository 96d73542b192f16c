"""The service's protocol: encoded requests in, and an outcome for each of them out."""

import json
from functools import lru_cache
from http import HTTPStatus
from typing import Any, Literal, NamedTuple
from urllib.parse import quote

from pullarm_client.connection import ConnectError, Endpoint, HttpConnection, Response
from pullarm_client.messages import Decision, Receipt, Rejected, SlateItem

MAX_BATCH_SIZE = 1_000  # the service's limit


class Failure(NamedTuple):
    """An error that is not the caller's."""

    cause: str
    is_refused: bool = False  # the request certainly had no effect


type Outcome = Decision | Receipt | Rejected | Failure


class Route(NamedTuple):
    experiment: str
    action: Literal["choose", "reward", "retract"]


class Transport:
    """Sends batches to `endpoint` over one connection. One thread uses it at a time."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._connection = HttpConnection(endpoint)

    def send_batch(self, route: Route, items: list[bytes], deadline: float) -> list[Outcome]:
        """Post the JSON `items` to `route`, and return an outcome for each by `deadline`."""
        try:
            return self._post_items(route, items, deadline)
        except Exception as error:  # whatever the response was, the caller must get its fallback
            failure = Failure(f"{type(error).__name__}: {error}", isinstance(error, ConnectError))
            return [failure] * len(items)

    def close(self) -> None:
        self._connection.close()

    def _post_items(self, route: Route, items: list[bytes], deadline: float) -> list[Outcome]:
        is_batch = len(items) > 1 or route.action == "retract"
        path = self._endpoint.path_prefix + _build_path(route, is_batch)
        body = b'{"requests":[%b]}' % b",".join(items) if is_batch else items[0]
        response = self._connection.post_json(path, body, deadline)
        if len(items) > 1 and response.status in (413, 422):  # bisect, so the bad item fails alone
            halves = items[: len(items) // 2], items[len(items) // 2 :]
            return [each for half in halves for each in self.send_batch(route, half, deadline)]
        if response.status != 200:
            problem = _read_problem(response, self._endpoint.origin + path)
            return [_parse_problem(problem) for _ in items]
        document = json.loads(response.body.decode())
        results = document["results"] if is_batch else [document]
        return [_parse_result(route, result) for result, _ in zip(results, items, strict=True)]


@lru_cache(4096)
def _build_path(route: Route, is_batch: bool) -> str:
    return f"/v1/experiments/{quote(route.experiment, safe='')}/{route.action}{'-batch' * is_batch}"


def _read_problem(response: Response, url: str) -> dict[str, Any]:
    problem: dict[str, Any] = {"detail": f"HTTP {response.status} from {url}"}
    if response.content_type == b"application/problem+json":
        problem = json.loads(response.body)
    if problem.get("detail") in {status.phrase for status in HTTPStatus}:  # a bare "Not Found"
        problem["detail"] += f" at {url}"
    return problem | {"status": response.status}


def _parse_result(route: Route, result: dict[str, Any]) -> Outcome:
    """Only known fields are read, so a later server may add others."""
    if "error" in result:
        return _parse_problem(result["error"])
    if route.action != "choose":
        return Receipt(result["status"])
    items = result.get("slate") or ()
    result["slate"] = tuple(
        SlateItem(*map(item.__getitem__, SlateItem.__match_args__)) for item in items
    )
    return Decision(*map(result.__getitem__, Decision.__match_args__))


def _parse_problem(problem: dict[str, Any]) -> Rejected | Failure:
    status, detail = problem["status"], problem.get("detail", "")
    if status >= 500 or status in (408, 429):
        return Failure(detail, is_refused=status in (429, 503))
    return Rejected(detail, problem.get("code", "http_error"), status, problem.get("field"))
