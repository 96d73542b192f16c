"""A parsed HTTP request, and the checks that run on its headers before its body is read."""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import unquote

import httptools

from bandit import limits
from bandit.errors import InvalidInput, PullarmError
from service.http.auth import Access, Right, get_required_right
from service.http.errors import HttpError
from service.http.hot_routes import HotRoute, match_hot_route

JSON = b"application/json"
_CACHED_URL_BYTES = 200  # bounds the memory of the cache of targets


class Target(NamedTuple):
    """What a request's method and URL determine."""

    method: str
    path: str
    raw_path: bytes
    query: bytes
    required_right: Right | None
    hot_route: HotRoute | None


@dataclass(slots=True)
class HttpRequest:
    """It can be answered once it `is_complete` or has an `error`."""

    target: Target
    headers: list[tuple[bytes, bytes]]
    started_at: float  # by perf_counter
    body: bytes | bytearray = b""
    keep_alive: bool = False
    is_complete: bool = False
    expects_continue: bool = False
    error: PullarmError | None = None

    def check_headers(self, access: Access, http_version: str) -> None:
        """Raise the error that the headers call for under `access`, if there is one."""
        headers, target = dict(self.headers), self.target
        self.expects_continue = headers.get(b"expect", b"").lower() == b"100-continue"
        if b"host" not in headers or len(headers) != len(self.headers):
            host_count = sum(name == b"host" for name, _ in self.headers)
            if host_count > 1 or (host_count == 0 and http_version == "1.1"):
                raise HttpError(400, "bad_request", f"expected 1 Host header, got {host_count}")
        if target.required_right:
            access.check_right(headers, target.required_right)
        # The router would take a path that ends in a newline for one that does not.
        if not target.path.isprintable():
            raise HttpError(404, "not_found", "Not Found")
        body_bytes = int(headers.get(b"content-length", 0))
        if body_bytes > limits.BODY_BYTES:
            raise build_size_error()
        # Any page may send a form or plain text to any site, but not JSON.
        content_type = headers.get(b"content-type", JSON)
        if (
            content_type != JSON
            and (body_bytes or b"transfer-encoding" in headers)
            and content_type.partition(b";")[0].strip().lower() != JSON
        ):
            raise HttpError(415, "not_json", "send the body as 'Content-Type: application/json'")
        if target.hot_route and target.query:
            name = target.hot_route.name
            raise InvalidInput(f"{name} takes no query parameters; send a JSON body")


def build_size_error() -> HttpError:
    return HttpError(413, "too_large", f"a body may hold at most {limits.BODY_BYTES:,} bytes")


def get_target(method: bytes, url: bytes) -> Target:
    """Parse a request line's `method` and `url`. Short ones are cached."""
    parse = _parse_target if len(url) <= _CACHED_URL_BYTES else _parse_target.__wrapped__
    return parse(method, url)


@lru_cache(10_000)
def _parse_target(method: bytes, url: bytes) -> Target:
    parts, verb = httptools.parse_url(url), method.decode("ascii")
    raw_path = parts.path or b"/"
    path = unquote(raw_path.decode("ascii"))
    hot_route = match_hot_route(path) if verb == "POST" else None
    right = get_required_right(verb, path)
    return Target(verb, path, raw_path, parts.query or b"", right, hot_route)
