"""The commands' client of the HTTP API. Every failure is raised as a `PullarmError`."""

import json
import os
import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Annotated, Any
from urllib.parse import quote, urlencode

import orjson
from typer import Argument, Option

from bandit.errors import Conflict, InvalidInput, NotFound, PullarmError, Unavailable
from service.cli.parsing.number_forms import parse_integer

LOCAL_URL = "http://127.0.0.1:8000"
_CONNECT_TIMEOUT_SECONDS = 10
_READ_TIMEOUT_SECONDS = 600  # a large Parquet export sends nothing until it is complete
_MAX_ERROR_BYTES = 2**20
_ERROR_TYPES = {404: NotFound, 409: Conflict, 422: InvalidInput, 503: Unavailable}
_ERROR_TYPES |= dict.fromkeys((429, 502, 504), Unavailable)  # from a proxy

Document = dict[str, Any]
Name = Annotated[str, Argument(help="The experiment.", show_default=False)]
RoundNumber = Annotated[
    int | None, Option("--round", parser=parse_integer, help="By default the latest round.")
]
Url = Annotated[str, Option(envvar="PULLARM_URL", help="The server.", rich_help_panel="Server")]
Key = Annotated[
    str | None,
    Option(
        envvar="PULLARM_KEY",
        help="By default PULLARM_ADMIN_KEY, else PULLARM_READ_KEY. Prefer a variable to the flag.",
        rich_help_panel="Server",
    ),
]


class ConnectionFailed(Unavailable):
    """No connection to the server could be opened."""


class ApiClient:
    """Sends requests to the server at `url` over one keep-alive connection.

    Without `key` it uses PULLARM_ADMIN_KEY, else the variable PULLARM_<`right`>_KEY.
    """

    def __init__(self, url: str, key: str | None = None, right: str = "READ") -> None:
        # Imported here, so that commands that need no server start faster.
        import ssl

        import httpx

        try:
            address = httpx.URL(url if "://" in url else f"http://{url}")
            is_valid = (
                address.scheme in ("http", "https") and address.host and "%" not in address.host
            )
        except (httpx.InvalidURL, UnicodeError) as error:
            raise InvalidInput(f"--url {url!r}: {error}") from None
        if not is_valid or address.query or address.fragment or address.userinfo:
            raise InvalidInput(f"--url takes a scheme, a host, a port and a path, as {LOCAL_URL}")
        self.url = str(address).rstrip("/")
        self._path_prefix = address.raw_path.decode().rstrip("/?")
        keys = key or os.getenv("PULLARM_ADMIN_KEY") or os.getenv(f"PULLARM_{right}_KEY", "")
        self._key = keys.partition(",")[0].strip()  # a server's variable may list several
        if not self._key.isprintable():
            raise InvalidInput("the key holds a line break or another control character")
        self._http = httpx.Client(
            headers={b"authorization": f"Bearer {self._key}".encode()} if self._key else None,
            verify=address.scheme == "https" and ssl.create_default_context(),
            timeout=httpx.Timeout(_READ_TIMEOUT_SECONDS, connect=_CONNECT_TIMEOUT_SECONDS),
            trust_env=False,
        )
        weakref.finalize(self, self._http.close)

    def get_json(self, *path: str, **query: Any) -> Document:
        """Call `request_json` with GET, `path` and `query`."""
        return self.request_json("GET", *path, **query)

    def post_json(self, *path: str, **options: Any) -> Document:
        """Call `request_json` with POST, `path` and `options`."""
        return self.request_json("POST", *path, **options)

    def request_json(self, method: str, *path: str, **options: Any) -> Document:
        """Parse the whole of `stream_response(method, *path, **options)` as JSON."""
        content = b"".join(self.stream_response(method, *path, **options))
        try:
            document: Document = orjson.loads(content or b"{}")
        except orjson.JSONDecodeError:
            raise PullarmError(f"{self.url} did not answer with JSON: is it Pullarm?") from None
        return document

    def stream_response(
        self,
        method: str,
        *path: str,
        body: object = None,
        headers: Mapping[str, str] | None = None,
        **query: object,
    ) -> Iterator[bytes]:
        """Send `body` as JSON with `method` and `headers`, and yield the response body in chunks.

        A `body` of bytes is sent as it is.
        `path` is the segments under /v1/experiments. A `query` value of None is omitted.
        """
        # orjson would send NaN as null, which means "the default". TOML's dates go as text.
        if body is not None and not isinstance(body, bytes):
            body = json.dumps(body, default=lambda day: day.isoformat()).encode()
        request = self._http.stream(
            method,
            self.url,
            content=body,
            headers={"content-type": "application/json", **(headers or {})},
            # As part of the URL, a name such as ".." would be normalised to another route.
            extensions={"target": self._build_target(path, query).encode()},
        )
        with self._translate_errors(), request as response:
            is_html = response.headers.get("content-type", "").startswith("text/html")
            if is_html or not response.is_success:
                problem = next(response.iter_bytes(_MAX_ERROR_BYTES), b"")
                raise self._parse_error(response.status_code, problem)
            yield from response.iter_bytes()

    def _build_target(self, path: tuple[str, ...], query: dict[str, object]) -> str:
        if path and (not path[0] or "/" in path[0]):
            raise InvalidInput(f"{path[0]!r} is not an experiment's name")
        segments = "".join(f"/{quote(segment, safe='', errors='replace')}" for segment in path)
        parameters = {name: value for name, value in query.items() if value is not None}
        target = f"{self._path_prefix}/v1/experiments{segments}"
        return f"{target}?{urlencode(parameters, errors='replace')}".removesuffix("?")

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        import httpx

        try:
            yield
        except httpx.ConnectError as error:
            advice = "start one with `pullarm serve`, or give --url"
            raise ConnectionFailed(
                f"cannot connect to a server at {self.url} ({error}): {advice}"
            ) from None
        except (httpx.RequestError, UnicodeError) as error:
            raise Unavailable(f"the request to {self.url} failed: {error!s:.200}") from None

    def _parse_error(self, status: int, content: bytes) -> PullarmError:
        error_type = _ERROR_TYPES.get(status, PullarmError)
        try:
            problem = orjson.loads(content)
            detail, code = problem["detail"], problem["code"]
        except orjson.JSONDecodeError, KeyError, TypeError:
            return error_type(f"{self.url} answered with HTTP {status}, and not as Pullarm does")
        if code == "unauthorized":
            cause = "refused the key" if self._key else "needs a key"
            detail = f"{self.url} {cause}: set PULLARM_KEY, or give --key"
        return error_type(detail, code=code)
