"""Assembles one worker's application."""

import asyncio
import gc
import multiprocessing
import os
import signal
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi_offline import FastAPIOffline
from pydantic import TypeAdapter
from starlette.exceptions import HTTPException
from starlette.routing import Match

from bandit.engine import Engine
from bandit.errors import DataLost, InvalidInput, PullarmError, Unavailable
from bandit.messages import Problem
from service import dashboard
from service.http import ofrep, routes
from service.http.auth import Access, get_required_right
from service.http.errors import MEDIA_TYPE, HttpError, build_problem_response
from service.http.worker_state import WorkerState
from service.settings import Settings
from service.telemetry.counters import Counters
from service.telemetry.exposition import CONTENT_TYPE
from service.telemetry.gauges import Gauges
from service.telemetry.totals import connect_totals

_READY_TIMEOUT_SECONDS = 1.0


def create_app() -> FastAPI:
    """Build the application from the settings that the main process exported."""
    settings = Settings.load_from_environment()

    @asynccontextmanager
    async def run_worker(api: FastAPI) -> AsyncIterator[dict[str, WorkerState]]:
        totals = connect_totals(settings.totals_address)
        counters = api.state.counters = Counters(totals, has_peers=settings.workers > 1)
        async with Engine.open(
            str(settings.redis_url),
            log_dir=settings.log_dir,
            deadline_seconds=settings.deadline_ms / 1000,
            flush_seconds=settings.log_flush_seconds,
            retention_seconds=settings.log_retention_seconds,
            backlog_cap=settings.log_backlog_cap,
            sole_log_dir=settings.private_redis,
            on_decisions=counters.count_decisions,
            on_rewards=counters.count_rewards,
        ) as engine:
            api.state.engine, api.state.gauges = engine, Gauges(engine)
            _stop_with_parent()
            # Requests free their objects as they end. Scanning for cycles at Python's usual
            # frequency finds nothing, and walks every imported module to do so.
            gc.freeze()
            gc.set_threshold(50_000, 10, 10)
            timeout = settings.request_timeout_seconds
            yield {"worker": WorkerState(engine, Access(settings), counters, timeout)}

    api = FastAPIOffline(  # serves the scripts of /docs itself, where FastAPI would use a CDN
        static_url="/docs/assets",
        title="Pullarm",
        summary="Thompson Sampling, then a fixed-split A/B test and a verdict.",
        version=version("pullarm"),
        lifespan=run_worker,
        redoc_url=None,
        redirect_slashes=False,
        strict_content_type=False,  # HttpRequest has checked it
        responses={"default": {"description": "A problem", "content": _build_problem_content()}},
        exception_handlers=dict.fromkeys(
            (PullarmError, RequestValidationError, HTTPException), _handle_error
        ),
    )
    api.include_router(ofrep.router)  # routes are tried in order, and this one is hot
    api.include_router(routes.router)
    api.include_router(dashboard.router)
    api.get("/healthz", name="healthz")(get_health)
    api.get("/readyz", name="readyz")(get_readiness)
    api.get("/metrics", name="metrics", response_class=_Exposition)(scrape_metrics)
    _add_security_schemes(api.openapi())
    return api


class _Exposition(Response):
    media_type = CONTENT_TYPE


async def get_health() -> dict[str, str]:
    """Return 200 while the process is running."""
    return {"status": "ok"}


async def get_readiness(engine: routes.EngineDependency) -> dict[str, str]:
    """Return 200 if Redis responds and has lost no experiment."""
    try:
        lost_names = await asyncio.wait_for(engine.list_lost_experiments(), _READY_TIMEOUT_SECONDS)
    except TimeoutError:
        raise Unavailable(f"Redis did not respond in {_READY_TIMEOUT_SECONDS:g} s") from None
    if lost_names:
        raise DataLost(f"Redis has lost its data; experiments missing: {len(lost_names):,}")
    return {"status": "ready"}


async def scrape_metrics(request: Request) -> Response:
    """Return every series in Prometheus's text format."""
    gauges = await request.app.state.gauges.read_gauges()
    counters = await request.app.state.counters.render_text(gauges.experiments)
    return _Exposition(counters + gauges.text)


async def _handle_error(request: Request, error: Any) -> Response:
    if isinstance(error, RequestValidationError):
        failures = error.errors()  # each location starts with "body" or "query"
        if failures[0]["type"] == "json_invalid":
            cause = failures[0]["ctx"]["error"]
            return build_problem_response(
                InvalidInput(f"the body is not JSON: {cause}", code="invalid_json")
            )
        # A model's own validator names its field. Other faults of the whole body keep "body".
        relative = [
            {**failure, "loc": failure["loc"][1:]}
            if failure["loc"][1:] or failure["type"] == "value_error"
            else failure
            for failure in failures[:5]
        ]
        return build_problem_response(
            InvalidInput.from_validation(RequestValidationError(relative))
        )
    if isinstance(error, HTTPException):
        if error.status_code == 400:  # FastAPI's answer to bytes that are not text, or too deep
            return build_problem_response(InvalidInput("the body is not JSON", code="invalid_json"))
        code = HTTPStatus(error.status_code).name.lower()
        response = build_problem_response(HttpError(error.status_code, code, error.detail))
        if error.status_code == 405:  # Starlette lists only the first matching route's methods
            response.headers["allow"] = ", ".join(_list_allowed_methods(request))
        return response
    return build_problem_response(error)


def _list_allowed_methods(request: Request) -> list[str]:
    path = request.scope["path"]
    return [
        method
        for method in ("DELETE", "GET", "HEAD", "PATCH", "POST", "PUT")
        if any(
            route.matches({"type": "http", "path": path, "method": method})[0] is Match.FULL
            for route in request.app.routes
        )
    ]


def _build_problem_content() -> dict[str, Any]:
    return {MEDIA_TYPE: {"schema": TypeAdapter(Problem).json_schema()}}


def _add_security_schemes(document: dict[str, Any]) -> None:
    """Add the keys to the OpenAPI `document`, which FastAPI caches. It never checks them."""
    document["components"]["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            if right := get_required_right(method.upper(), path):
                operation["security"] = [{"key": [right]}, {}]


def _stop_with_parent() -> None:
    """Send SIGTERM to this worker when its parent exits, so that it releases the port."""
    if parent := multiprocessing.parent_process():
        loop = asyncio.get_running_loop()

        def send_sigterm() -> None:
            loop.remove_reader(parent.sentinel)
            os.kill(os.getpid(), signal.SIGTERM)

        loop.add_reader(parent.sentinel, send_sigterm)
