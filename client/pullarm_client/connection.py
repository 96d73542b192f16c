"""One keep-alive HTTP/1.1 connection, whose every read is bounded by a total deadline.

Responses are parsed by httptools. General clients, `http.client` included, spend longer on a
request than the service does, and bound each read but not their sum.
"""

import socket
import ssl
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic

import httpx
from httptools import HttpResponseParser


class ConnectError(OSError):
    """No connection was established, so the request was not sent."""


@dataclass(frozen=True)
class Endpoint:
    """Where the service is, and the header lines that every request to it has."""

    origin: str
    address: tuple[str, int]
    path_prefix: str
    header_lines: str
    ssl_context: ssl.SSLContext | None

    @classmethod
    def from_url(cls, url: str, key: str | None, ssl_context: ssl.SSLContext | None) -> Endpoint:
        """Validate `url` and `key`, since a mistake in either would later look like an outage."""
        parsed, key = httpx.URL(url), (key or "").strip()
        if parsed.scheme not in ("http", "https") or not parsed.host or {"?", "#"} & set(url):
            raise ValueError(f"url must have the form 'http://127.0.0.1:8000', not {url!r}")
        if not (key.isascii() and key.isprintable()):
            raise ValueError("key must contain only printable ASCII characters")
        is_https, host = parsed.scheme == "https", parsed.netloc.decode()
        headers = {"host": host, "content-type": "application/json", "accept-encoding": "identity"}
        if key:
            headers["authorization"] = f"Bearer {key}"
        return cls(
            origin=f"{parsed.scheme}://{host}",
            address=(parsed.raw_host.decode(), parsed.port or (443 if is_https else 80)),
            path_prefix=parsed.raw_path.decode().rstrip("/"),
            header_lines="".join(f"{name}: {value}\r\n" for name, value in headers.items()),
            ssl_context=(ssl_context or httpx.create_ssl_context()) if is_https else None,
        )


class Response:
    """A response, filled in by the parser's `on_*` callbacks."""

    def __init__(self) -> None:
        self.status = 0
        self.content_type = b""
        self.body = bytearray()
        self.is_complete = self.is_keep_alive = False
        self._parser = HttpResponseParser(self)

    def read_from(self, stream: socket.socket, deadline: float) -> None:
        """Read from `stream` until the response ends. Raise TimeoutError at `deadline`."""
        try:
            while not self.is_complete:
                stream.settimeout(_get_timeout(deadline))
                if chunk := stream.recv(65_536):
                    self._parser.feed_data(chunk)
                elif self.status >= 200:
                    return  # a body without a length ends here, and truncated JSON fails to parse
                else:
                    raise ConnectionError("the server closed the connection without a response")
        finally:
            del self._parser  # it refers back to this object

    def on_header(self, name: bytes, value: bytes) -> None:
        if name.lower() == b"content-type":
            self.content_type = value

    def on_headers_complete(self) -> None:
        self.status = self._parser.get_status_code()

    def on_body(self, chunk: bytes) -> None:
        self.body += chunk

    def on_message_complete(self) -> None:
        if self.status >= 200:  # an interim response is followed by the final one
            self.is_complete, self.is_keep_alive = True, self._parser.should_keep_alive()


class HttpConnection:
    """Connects to `endpoint` on first use and after a failure. One thread uses it at a time."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._socket: socket.socket | None = None

    def post_json(self, path: str, body: bytes, deadline: float) -> Response:
        """Send `body` to `path`, and read the response by `deadline`, a `monotonic` time."""
        head = f"POST {path} HTTP/1.1\r\n{self._endpoint.header_lines}content-length: {len(body)}"
        response = Response()
        try:
            if self._socket is None or _is_stale(self._socket):
                self.close()
                self._socket = self._open_socket(deadline)
            self._socket.settimeout(_get_timeout(deadline))
            # A server may reject a large body and disconnect before it has all been sent.
            with suppress(ConnectionError):
                self._socket.sendall(b"%b\r\n\r\n%b" % (head.encode(), body))
            response.read_from(self._socket, deadline)
            return response
        finally:
            if not response.is_keep_alive:
                self.close()

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None

    def _open_socket(self, deadline: float) -> socket.socket:
        address, ssl_context = self._endpoint.address, self._endpoint.ssl_context
        try:
            stream = socket.create_connection(address, _get_timeout(deadline))
            stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if ssl_context:
                return ssl_context.wrap_socket(stream, server_hostname=address[0])
            return stream
        except OSError as error:
            raise ConnectError(f"{self._endpoint.origin}: {error}") from error


def _is_stale(stream: socket.socket) -> bool:
    """Whether the server closed the idle connection `stream`, or sent data that answers nothing."""
    stream.setblocking(False)
    try:
        stream.recv(1)
    except OSError as error:
        return not isinstance(error, BlockingIOError | ssl.SSLWantReadError)
    return True


def _get_timeout(deadline: float) -> float:
    if (seconds := deadline - monotonic()) <= 0:
        raise TimeoutError("no response before the deadline")
    return seconds
