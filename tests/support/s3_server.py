"""A real S3-compatible server, MinIO, on loopback."""

import os
import subprocess
from pathlib import Path

import httpx

from tests.support.redis_server import find_free_port
from tests.support.server import wait_until

BUCKET_URL = "s3://pullarm-test"
_USER, _PASSWORD = "test-user", "test-password"


class S3Server:
    """Use it in a `with`. `environment` points a client at this server and at nothing else."""

    def __init__(self, directory):
        Path(directory, BUCKET_URL.removeprefix("s3://")).mkdir(parents=True)
        address = f"127.0.0.1:{find_free_port()}"
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{address}",
            "AWS_ALLOW_HTTP": "true",
            "AWS_REGION": "us-east-1",
            "AWS_ACCESS_KEY_ID": _USER,
            "AWS_SECRET_ACCESS_KEY": _PASSWORD,
            "NO_PROXY": "127.0.0.1",
        }
        settings = {
            "PATH": os.environ["PATH"],
            "HOME": str(directory),
            "MINIO_ROOT_USER": _USER,
            "MINIO_ROOT_PASSWORD": _PASSWORD,
            "MINIO_BROWSER": "off",
            "MINIO_UPDATE": "off",
        }
        command = ["minio", "server", "--quiet", "--address", address, str(directory)]
        self.process = subprocess.Popen(command, env=settings, stdout=subprocess.DEVNULL)
        try:
            wait_until(self._is_ready, 60)
        except AssertionError:
            self.__exit__()
            raise

    def _is_ready(self):
        url = f"{self.environment['AWS_ENDPOINT_URL']}/minio/health/cluster"
        try:
            return httpx.get(url, trust_env=False).is_success
        except httpx.TransportError:
            return False

    def build_client_environment(self):
        """Return this process's environment with `environment` in place of every AWS setting."""
        return {k: v for k, v in os.environ.items() if not k.startswith("AWS_")} | self.environment

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
