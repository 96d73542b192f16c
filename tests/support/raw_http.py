"""HTTP over a bare socket, for tests that control the framing."""

import json
import socket
from http.client import parse_headers
from urllib.parse import urlsplit


class RawConnection:
    def __init__(self, server):
        address = urlsplit(server.url)
        self.socket = socket.create_connection((address.hostname, address.port), timeout=60)
        self.reader = self.socket.makefile("rb")
        self.send = self.socket.sendall

    def read_response(self):
        status = int(self.reader.readline().split()[1])
        headers = parse_headers(self.reader)
        body = self.reader.read(int(headers.get("content-length", 0)))
        return status, {k.lower(): v for k, v in headers.items()}, body and json.loads(body)

    def close(self):
        self.reader.close()
        self.socket.close()


def encode_request(name, document, *headers, version="1.1", route="choose"):
    body = json.dumps(document)
    lines = [f"POST /v1/experiments/{name}/{route} HTTP/{version}", "Host: localhost", *headers]
    lines += ["Content-Type: application/json", f"Content-Length: {len(body)}", "", body]
    return "\r\n".join(lines).encode()
