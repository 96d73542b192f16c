"""A reverse proxy on loopback that delays or fails chosen requests."""

from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Event, Thread

import httpx


@dataclass
class Fault:
    """Applies to every request whose path ends with `suffix`, until it is released."""

    suffix: str
    error_response: httpx.Response | None  # None holds the request instead
    is_forwarded: bool
    released: Event = field(default_factory=Event)

    def release_requests(self):
        self.released.set()


class FaultProxy(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, upstream_url):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.client = httpx.Client(base_url=upstream_url, timeout=60, trust_env=False)
        self.faults = []
        Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self.client.close()

    def release_faults(self):
        while self.faults:
            self.faults.pop().release_requests()

    def hold_requests(self, suffix):
        self.faults.append(Fault(suffix, None, is_forwarded=True))
        return self.faults[-1]

    def fail_requests(self, suffix, *, is_forwarded=False, **body):
        """Answer 502 with `body`, after the server has processed the request if `is_forwarded`."""
        self.faults.append(Fault(suffix, httpx.Response(502, **body), is_forwarded))
        return self.faults[-1]


class _Handler(BaseHTTPRequestHandler):
    def forward_request(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        active = (fault for fault in self.server.faults if not fault.released.is_set())
        fault = next((fault for fault in active if self.path.endswith(fault.suffix)), None)
        if fault and fault.error_response is None:
            fault.released.wait()
        with suppress(ConnectionError, httpx.TransportError, RuntimeError):  # the test has ended
            if not fault or fault.is_forwarded:
                response = self.server.client.request(
                    self.command, self.path, content=body, headers=self.headers.items()
                )
            if fault and fault.error_response:
                response = fault.error_response
            self.send_response_only(response.status_code)
            for name, value in response.headers.items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(response.content)

    do_GET = do_POST = forward_request
