"""The routes that carry the traffic: from a body to the engine, and back to a body."""

import asyncio
import json
import pickle
from concurrent.futures import InterpreterPoolExecutor
from dataclasses import dataclass
from typing import Any

import orjson
from pydantic_core import from_json

from bandit.engine import Engine
from bandit.engine.serving.router import Kind
from bandit.errors import InvalidInput, PullarmError, Unavailable
from service.http.errors import build_problem
from service.http.slicing import SLICE_BYTES, parse_requests, slice_body

_KINDS: dict[str, Kind] = {
    "choose": "choose",
    "choose-batch": "choose",
    "reward": "reward",
    "reward-batch": "reward",
    "retract-batch": "retract",
}
_FAILING_WAIT_SECONDS = 0.02  # for a slice after a failed one, so that timeouts do not add up
_PARSER_POOL = InterpreterPoolExecutor(max_workers=2)  # each starts at its first use


@dataclass(frozen=True, slots=True)
class HotRoute:
    experiment: str
    name: str
    kind: Kind
    is_batch: bool

    def submit_body(self, engine: Engine, body: bytes | bytearray) -> asyncio.Future[list[Any]]:
        """Return a future of the results that `engine` gives for the requests in `body`."""
        if len(body) > SLICE_BYTES:
            return asyncio.create_task(self._submit_slices(engine, body))
        # from_json is faster, but would refuse a whole batch for a lone surrogate in one item.
        requests = parse_requests(body, self.is_batch, json.loads if self.is_batch else from_json)
        return engine.submit(self.kind, self.experiment, requests)

    def encode_results(self, results: list[Any]) -> bytes:
        """Return the body of a 200 for `results`. A single request's error is raised instead."""
        if self.is_batch:
            return orjson.dumps({"results": results}, _encode_item_error)
        if isinstance(results[0], PullarmError):
            # One error may stand for many requests, and must not gather all their tracebacks.
            raise results[0].with_traceback(None)
        return orjson.dumps(results[0])

    async def _submit_slices(self, engine: Engine, body: bytes | bytearray) -> list[Any]:
        """Other requests run between the slices, so none waits for the whole of `body`."""
        loop = asyncio.get_running_loop()
        slices = await loop.run_in_executor(_PARSER_POOL, slice_body, bytes(body), self.is_batch)
        futures: list[asyncio.Future[list[Any]]] = []
        is_failing = False
        for part in slices:
            if isinstance(part, InvalidInput):
                futures.append(loop.create_future())
                futures[-1].set_result([part])
            else:
                requests = pickle.loads(part)  # noqa: S301 (pickled by slice_body)
                futures.append(engine.submit(self.kind, self.experiment, requests))
                # Queued slices would spend their deadlines, so each waits for the one before.
                await asyncio.wait(
                    futures[-1:], timeout=_FAILING_WAIT_SECONDS if is_failing else None
                )
                if futures[-1].done():
                    is_failing = any(map(_is_unavailable, futures[-1].result()))
        return [result for results in await asyncio.gather(*futures) for result in results]


def match_hot_route(path: str) -> HotRoute | None:
    """Return the hot route for a POST to `path`, if there is one."""
    match path.split("/"):
        case ["", "v1", "experiments", experiment, name] if name in _KINDS:
            return HotRoute(experiment, name, _KINDS[name], name.endswith("-batch"))
    return None


def _is_unavailable(result: Any) -> bool:
    if isinstance(result, PullarmError):
        return isinstance(result, Unavailable)
    return bool(result.get("reason") == "degraded")


def _encode_item_error(error: PullarmError) -> dict[str, Any]:
    return {"error": build_problem(error)}
