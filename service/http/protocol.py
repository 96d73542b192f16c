"""One HTTP/1.1 connection under uvicorn: it answers requests in order, one at a time.

A hot route goes straight to the engine, since ASGI would cost it a task, five messages and two
packets. Any other request goes to FastAPI once its whole body has arrived.
"""

import asyncio
import logging
from collections.abc import Iterable
from time import perf_counter
from typing import Any, cast

from uvicorn import Config
from uvicorn.protocols.http.flow_control import FlowControl
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, RequestResponseCycle
from uvicorn.server import ServerState

from bandit.errors import PullarmError
from service.http.errors import HttpError, build_problem_response
from service.http.hot_routes import HotRoute
from service.http.parser import RequestParser
from service.http.request import JSON, HttpRequest
from service.http.worker_state import WorkerState

logger = logging.getLogger(__name__)

_OK_HEAD = STATUS_LINE[200] + b"content-type: " + JSON + b"\r\ncontent-length: %d\r\n"
_CHECKS_PER_TIMEOUT = 10


class HttpConnection(asyncio.Protocol):
    """uvicorn passes the arguments, and calls `shutdown`."""

    _active: HttpRequest | None = None  # the request that is being answered
    _cycle: RequestResponseCycle | None = None  # the same, while FastAPI has it

    def __init__(
        self,
        config: Config,
        server_state: ServerState,
        app_state: dict[str, Any],
        _loop: Any = None,
    ) -> None:
        self._config = config
        self._server_state: Any = server_state
        self._worker: WorkerState = app_state["worker"]
        self._loop = asyncio.get_running_loop()
        self._parser = RequestParser(self._worker.access)
        self._idle_timeout = self._worker.request_timeout_seconds  # until the first response
        self._progress_at = perf_counter()  # when the client last had cause to act
        self._unsent_bytes = 0  # at the last timeout check
        self._is_read_paused = self._has_eof = self._is_shutting_down = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._flow = FlowControl(self._transport)
        self._server_state.connections.add(self)
        self._schedule_timeout_check()

    def data_received(self, data: bytes) -> None:
        self._parser.feed_data(data)
        self._start_next_request()

    def eof_received(self) -> bool:
        """Keep the socket open: a client that half-closes still reads its responses."""
        self._has_eof = True
        self._start_next_request()
        return True

    def connection_lost(self, error: Exception | None) -> None:
        self._server_state.connections.discard(self)
        self._timer.cancel()
        self._parser.requests.clear()
        self._flow.resume_writing()
        if self._cycle:
            self._cycle.disconnected = True
            self._cycle.message_event.set()

    def pause_writing(self) -> None:
        self._flow.pause_writing()

    def resume_writing(self) -> None:
        self._flow.resume_writing()
        self._loop.call_soon(self._start_next_request)

    def shutdown(self) -> None:
        """Close now if idle, and otherwise after the next response."""
        self._is_shutting_down = True
        if self._cycle:
            self._cycle.keep_alive = False
        elif not (self._active or self._parser.requests):
            self._transport.close()

    def _start_next_request(self) -> None:
        """Also applies backpressure: nothing is read while a request waits for its turn."""
        requests, transport = self._parser.requests, self._transport
        if transport.is_closing():
            return
        is_blocked = self._active is not None or self._flow.write_paused
        if not is_blocked:
            if requests and (requests[0].is_complete or requests[0].error):
                is_blocked = True
                self._dispatch_request(requests.popleft())
            elif self._has_eof:
                transport.close()
            elif requests and requests[0].expects_continue:
                requests[0].expects_continue = False
                transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        if self._is_read_paused != (is_blocked and bool(requests)):
            self._is_read_paused = not self._is_read_paused
            (transport.pause_reading if self._is_read_paused else transport.resume_reading)()

    def _dispatch_request(self, request: HttpRequest) -> None:
        self._active, route = request, request.target.hot_route
        if request.error:
            self._loop.call_soon(self._send_error, request, request.error)
        elif route is None:
            self._start_asgi_task(request)
        else:
            try:
                results = route.submit_body(self._worker.engine, request.body)
            except Exception as error:
                self._loop.call_soon(self._send_error, request, error)
            else:
                results.add_done_callback(lambda _: self._send_results(request, route, results))

    def _send_results(
        self, request: HttpRequest, route: HotRoute, results: asyncio.Future[list[Any]]
    ) -> None:
        try:
            body = route.encode_results(results.result())
        except Exception as error:
            self._send_error(request, error)
        else:
            self._send_response(request, _OK_HEAD % len(body), body)

    def _send_error(self, request: HttpRequest, error: Exception) -> None:
        if not isinstance(error, PullarmError):
            logger.error("A request to %s failed", request.target.path, exc_info=error)
            error = PullarmError("the server failed; its log has the cause")
        response = build_problem_response(error)
        head = STATUS_LINE[response.status_code] + _encode_headers(response.raw_headers)
        self._send_response(
            request, head, b"" if request.target.method == "HEAD" else bytes(response.body)
        )

    def _send_response(self, request: HttpRequest, head: bytes, body: bytes) -> None:
        transport = self._transport
        head += _encode_headers(self._server_state.default_headers)
        if transport.is_closing():
            pass
        elif request.keep_alive and not self._is_shutting_down:
            transport.write(b"%b\r\n%b" % (head, body))
        else:
            transport.write(b"%bconnection: close\r\n\r\n%b" % (head, body))
            transport.close()
        self._finish_request(request, request.target.hot_route)

    def _start_asgi_task(self, request: HttpRequest) -> None:
        target = request.target
        scope: Any = {
            "type": "http",
            "asgi": {"version": "3.0", "spec_version": "2.3"},
            "http_version": "1.1",
            "method": target.method,
            "root_path": "",
            "path": target.path,
            "raw_path": target.raw_path,
            "query_string": target.query,
            "headers": request.headers,
        }
        cycle = self._cycle = RequestResponseCycle(
            scope=scope,
            transport=self._transport,
            flow=self._flow,
            logger=logger,
            access_logger=logger,
            access_log=False,
            default_headers=self._server_state.default_headers,
            message_event=asyncio.Event(),
            expect_100_continue=False,
            keep_alive=request.keep_alive and not self._is_shutting_down,
            on_response=lambda: self._finish_request(request, scope.get("route")),
        )
        cycle.body, cycle.more_body = bytearray(request.body), False
        cycle.message_event.set()
        task = self._loop.create_task(cycle.run_asgi(self._config.loaded_app))
        self._server_state.tasks.add(task)
        task.add_done_callback(self._server_state.tasks.discard)

    def _finish_request(self, request: HttpRequest, route: Any) -> None:
        self._active = self._cycle = None
        self._progress_at, self._idle_timeout = perf_counter(), self._config.timeout_keep_alive
        duration = self._progress_at - request.started_at
        self._worker.counters.observe_duration(route.name if route else "other", duration)
        if self._parser.requests or self._has_eof:
            self._start_next_request()

    def _schedule_timeout_check(self) -> None:
        """One periodic timer costs less than a timer for each request."""
        interval = self._worker.request_timeout_seconds / _CHECKS_PER_TIMEOUT
        self._timer = self._loop.call_later(interval, self._check_timeout)

    def _check_timeout(self) -> None:
        self._schedule_timeout_check()
        now, timeout = perf_counter(), self._worker.request_timeout_seconds
        unsent_bytes, started_at = self._transport.get_write_buffer_size(), self._parser.started_at
        if unsent_bytes != self._unsent_bytes or (self._active and not unsent_bytes):
            self._progress_at, self._unsent_bytes = now, unsent_bytes
        elif unsent_bytes:
            if now > self._progress_at + timeout:  # the client has stopped reading
                self._transport.abort()
        elif started_at is None:
            if now > self._progress_at + self._idle_timeout:
                self._transport.close()
        elif now > max(started_at, self._progress_at) + timeout:
            message = f"the request did not arrive in full within {timeout:g} seconds"
            self._parser.reject_input(HttpError(408, "request_timeout", message))
            self._start_next_request()


def _encode_headers(headers: Iterable[tuple[bytes, bytes]]) -> bytes:
    lines = b""
    for header in headers:
        lines += b"%b: %b\r\n" % header
    return lines
