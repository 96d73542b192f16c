import asyncio
import itertools
import json
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from pullarm_client import AsyncClient, Client


class BlockingAsyncClient:
    """An AsyncClient with blocking methods. Each call runs on a new event loop."""

    def __init__(self, *arguments, **options):
        self.client = AsyncClient(*arguments, **options)

    def __getattr__(self, method):
        return lambda *args, **fields: asyncio.run(getattr(self.client, method)(*args, **fields))


@pytest.fixture(params=[Client, BlockingAsyncClient], ids=["sync", "async"])
def create_client(request):
    """A factory of clients of either type, with long deadlines by default."""
    clients = []

    def build_client(url, **options):
        defaults = {"deadline_seconds": 30, "reward_deadline_seconds": 30}
        clients.append(request.param(url, **defaults | options))
        return clients[-1]

    yield build_client
    for client in clients:
        client.close()


@pytest.fixture
def call_concurrently():
    """Calls `method` with each of `requests` concurrently, and returns the results or errors."""

    def run_calls(client, method, experiment, requests):
        if isinstance(client, Client):
            with ThreadPoolExecutor(50) as threads:
                calls = [threads.submit(getattr(client, method), experiment, **r) for r in requests]
                return [each.exception() or each.result() for each in calls]

        async def gather_calls():
            calls = (getattr(client.client, method)(experiment, **each) for each in requests)
            return await asyncio.gather(*calls, return_exceptions=True)

        return asyncio.run(gather_calls())

    return run_calls


class ProxyHandler(BaseHTTPRequestHandler):
    """Handles each request with the proxy's next action: a method's name, or a raw response."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body, proxy = self.rfile.read(int(self.headers["content-length"])), self.server
        if self.path.endswith("/retract-batch"):
            proxy.retraction_batches.append(json.loads(body)["requests"])
            action = next(proxy.retraction_actions, "forward_request")
        else:
            proxy.requests.append(json.loads(body))
            action = next(proxy.actions, "forward_request")
        with suppress(OSError):
            if isinstance(action, bytes):
                self.wfile.write(action)
                self.close_connection = True
            else:
                getattr(self, action)(body)

    def post_upstream(self, body):
        return self.server.upstream.post(self.path, content=body)

    def write_response(self, status, content_type, content):
        self.send_response(status)
        self.send_header("content-type", content_type)
        self.send_header("content-length", len(content))
        self.end_headers()
        self.wfile.write(content)

    def forward_request(self, body):
        response = self.post_upstream(body)
        self.write_response(
            response.status_code, response.headers["content-type"], response.content
        )

    def drop_response(self, body):
        self.post_upstream(body)
        self.connection.shutdown(socket.SHUT_RDWR)

    def block_response(self, body):
        self.post_upstream(body)
        self.block_request(body)

    def send_gateway_timeout(self, body):
        self.post_upstream(body)
        self.write_response(504, "text/html", b"<h1>Gateway Timeout</h1>")

    def send_unavailable(self, _):
        self.write_response(503, "text/html", b"<h1>Service Unavailable</h1>")

    def send_invalid_document(self, _):
        self.write_response(200, "application/json", b'{"hello": "world"}')

    def acknowledge_retractions(self, body):
        results = [{"status": "retracted"} for _ in json.loads(body)["requests"]]
        self.write_response(200, "application/json", json.dumps({"results": results}).encode())

    def block_request(self, _):
        self.server.stopped.wait()

    def send_slow_headers(self, _):
        self.write_slowly(b"HTTP/1.1 200 OK\r\nx-slow: ")

    def send_slow_body(self, _):
        self.write_slowly(b"HTTP/1.1 200 OK\r\ncontent-length: 1000000\r\n\r\n")

    def write_slowly(self, prefix):
        self.wfile.write(prefix)
        while not self.server.stopped.is_set():
            self.wfile.write(b"x")
            time.sleep(0.02)

    def log_message(self, *_):
        pass


class FaultProxy(ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), ProxyHandler)
        self.upstream, self.stopped = upstream, threading.Event()
        self.actions, self.requests = iter(()), []
        self.retraction_actions, self.retraction_batches = iter(()), []
        self.ssl_context, self.connection_count = None, 0
        self.url = f"http://127.0.0.1:{self.server_port}"

    def get_request(self):
        connection, address = super().get_request()
        self.connection_count += 1
        if self.ssl_context:
            connection = self.ssl_context.wrap_socket(connection, server_side=True)
        return connection, address

    def repeat_action(self, action):
        self.actions = itertools.repeat(action)


@pytest.fixture
def proxy(server):
    with FaultProxy(server.http) as running:
        threading.Thread(target=running.serve_forever, args=[0.01]).start()
        yield running
        running.stopped.set()
        running.shutdown()
