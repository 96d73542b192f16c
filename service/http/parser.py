"""Turns the bytes of one connection into a queue of requests, in bounded memory."""

from collections import deque
from time import perf_counter
from typing import NamedTuple

import httptools

from bandit import limits
from bandit.errors import PullarmError
from service.http.auth import Access
from service.http.errors import HttpError
from service.http.request import HttpRequest, Target, build_size_error, get_target

HEADER_BYTES = 64 * 1024

_KNOWN_HEAD_BYTES = 1_024
_KNOWN_HEAD_COUNT = 64
_UNKNOWN_TARGET = get_target(b"GET", b"/")


class _KnownHead(NamedTuple):
    target: Target
    headers: list[tuple[bytes, bytes]]
    body_bytes: int


class RequestParser:
    """A request joins `requests` when its headers end. The `on_` methods are httptools's hooks."""

    def __init__(self, access: Access) -> None:
        self.requests: deque[HttpRequest] = deque()
        self.started_at: float | None = None  # of the request that is partly received
        self._access = access
        self._parser = httptools.HttpRequestParser(self)
        self._is_stopped = False
        self._known_heads: dict[bytes, _KnownHead] = {}
        self._url = b""
        self._headers: list[tuple[bytes, bytes]] = []
        self._header_bytes = 0
        self._current: HttpRequest | None = None  # whose body is being received

    def feed_data(self, data: bytes) -> None:
        """Parse `data`. Input that is not HTTP queues an error, and the rest is ignored.

        A client repeats the same few heads. When `data` is one whole request with a head that
        this connection has already passed, parsing and checking it again are skipped.
        """
        if self.started_at is not None or self._is_stopped:
            return self._parse_data(data)
        head, _, body = data.partition(b"\r\n\r\n")
        known = self._known_heads.get(head)
        if known and len(body) == known.body_bytes:
            request = HttpRequest(known.target, known.headers, perf_counter(), body, True, True)
            return self.requests.append(request)

        queued_count = len(self.requests)
        self._parse_data(data)
        if len(self.requests) == queued_count + 1 and len(head) <= _KNOWN_HEAD_BYTES:
            request = self.requests[-1]
            is_valid = request.is_complete and request.keep_alive and not request.error
            if is_valid and request.target.hot_route and body and request.body == body:
                if len(self._known_heads) == _KNOWN_HEAD_COUNT:
                    self._known_heads.clear()
                self._known_heads[head] = _KnownHead(request.target, request.headers, len(body))
        return None

    def _parse_data(self, data: bytes) -> None:
        self._header_bytes += len(data)
        while data and not self._is_stopped:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._decline_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError:
                self.reject_input(
                    HttpError(400, "bad_request", "the request is not valid HTTP/1.1")
                )
        if self._header_bytes > HEADER_BYTES:
            message = f"headers may hold at most {HEADER_BYTES:,} bytes"
            self.reject_input(HttpError(431, "headers_too_large", message))

    def reject_input(self, error: HttpError) -> None:
        """Queue `error` as the connection's last response, and stop parsing."""
        if not self._is_stopped:
            self._is_stopped = True
            if self.requests and self.requests[-1] is self._current:
                self.requests.pop()
            self.requests.append(HttpRequest(_UNKNOWN_TARGET, [], perf_counter(), error=error))

    def _decline_upgrade(self) -> bytes:
        """httptools skips the body after an Upgrade header, so restart on the head without it."""
        method, version = self._parser.get_method(), self._parser.get_http_version().encode()
        if method == b"CONNECT":
            self.reject_input(HttpError(400, "bad_request", "CONNECT is not supported"))
        self._parser = httptools.HttpRequestParser(self)
        lines = [b"%b: %b\r\n" % header for header in self._headers if header[0] != b"upgrade"]
        return b"%b %b HTTP/%b\r\n%b\r\n" % (method, self._url, version, b"".join(lines))

    def on_message_begin(self) -> None:
        self.started_at, self._url, self._headers = perf_counter(), b"", []

    def on_url(self, url: bytes) -> None:
        self._url += url

    def on_header(self, name: bytes, value: bytes) -> None:
        if self._current is None:  # otherwise it is a trailer
            self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser = self._parser
        if parser.should_upgrade():
            return
        version = parser.get_http_version()
        request = self._current = HttpRequest(
            get_target(parser.get_method(), self._url),
            self._headers,
            perf_counter(),
            bytearray(),
            keep_alive=version == "1.1" and parser.should_keep_alive(),
        )
        try:
            request.check_headers(self._access, version)
        except PullarmError as error:
            request.error = error
            request.keep_alive &= not request.expects_continue  # the body may never be sent
        self.requests.append(request)

    def on_body(self, chunk: bytes) -> None:
        self._header_bytes = 0
        if (request := self._current) and not request.error:
            request.body += chunk
            if len(request.body) > limits.BODY_BYTES:
                request.error, request.body = build_size_error(), b""

    def on_message_complete(self) -> None:
        if self._current:
            self._current.is_complete = True
        self._current, self.started_at, self._header_bytes = None, None, 0
