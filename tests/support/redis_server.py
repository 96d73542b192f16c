"""A real Redis on loopback that a test may stall, fill, kill and restart."""

import socket
import subprocess
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from service.runtime.redis_executable import find_redis_executable
from tests.support.server import wait_until

_issued_ports = set()


def find_free_port():
    """Return a free port, never one twice: an earlier caller may not have bound it yet."""
    while True:
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        if port not in _issued_ports:
            _issued_ports.add(port)
            return port


class RedisServer:
    """`prefix` goes before the command, `flags` after it. Use it in a `with`."""

    def __init__(self, directory, *flags, prefix=()):
        Path(directory).mkdir(parents=True, exist_ok=True)
        self.port = find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis("127.0.0.1", self.port, retry=Retry(NoBackoff(), 0))
        settings = ["--bind", "127.0.0.1", "--port", self.port, "--dir", directory, "--save", ""]
        self._command = list(map(str, [*prefix, find_redis_executable(), *settings, *flags]))
        self.start()

    def start(self):
        self.process = subprocess.Popen(self._command, stdout=subprocess.DEVNULL)
        wait_until(self._is_responding)

    def _is_responding(self):
        try:
            return self.client.ping()
        except redis.AuthenticationError:
            return True
        except redis.ConnectionError:
            return False

    def kill(self):
        self.client.close()
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
