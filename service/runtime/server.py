"""Runs the service: checks its settings, starts Redis if need be, then the workers."""

import asyncio
import logging.config
import os
import resource
import signal
import socket
import sys
from contextlib import ExitStack, suppress
from importlib.metadata import version

import uvicorn

from bandit.engine.background.event_log import prepare_log_location
from bandit.errors import InvalidInput
from bandit.store.redis.connection import check_server
from service.http.auth import is_loopback
from service.runtime.embedded_redis import run_private_redis
from service.settings import Settings
from service.telemetry import logging as logs
from service.telemetry.redis_monitor import monitor_redis
from service.telemetry.totals import share_totals

logger = logging.getLogger(__name__)

_FILE_LIMIT = 65_536


def run_server(settings: Settings) -> None:
    """Serve with `settings` until a signal arrives."""
    if not settings.has_keys and not is_loopback(settings.host):
        raise InvalidInput(
            f"refusing to listen on {settings.host} without keys: set PULLARM_ADMIN_KEY, "
            "or stay on 127.0.0.1"
        )
    port = _resolve_port(settings.host, settings.port)
    # uvicorn raises the signal again once it has drained. This lets the clean-up below run.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    os.umask(0o077)
    _raise_file_limit()
    settings.data_dir.mkdir(parents=True, exist_ok=True)
    asyncio.run(prepare_log_location(settings.log_dir))

    with ExitStack() as stack:
        url = settings.redis_url or stack.enter_context(
            run_private_redis(settings.data_dir / "redis", settings.redis_memory_mb)
        )
        log_config = logs.build_log_config(settings)
        logging.config.dictConfig(log_config)
        asyncio.run(check_server(url))
        totals_address = share_totals() if settings.workers > 1 else None
        resolved = {"redis_url": url, "totals_address": totals_address}
        settings.model_copy(update=resolved).export_to_environment()

        host = f"[{settings.host}]" if ":" in settings.host else settings.host
        print(f"Pullarm on http://{host}:{port}, with data in {settings.data_dir}", flush=True)
        fields = {"version": version("pullarm"), "port": port, "workers": settings.workers}
        logger.info("Starting", extra=fields | {"keys": settings.has_keys})
        stack.callback(logger.info, "Stopped")
        stack.enter_context(monitor_redis(url))
        uvicorn.run(
            "service.runtime.app:create_app",
            factory=True,
            host=settings.host,
            port=port,
            workers=settings.workers,
            loop="uvloop",
            http="service.http.protocol:HttpConnection",
            ws="none",
            lifespan="on",
            log_config=log_config,  # for each worker's process
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=75,  # longer than the idle time of the usual load balancers
            timeout_graceful_shutdown=10,
            timeout_worker_healthcheck=60,  # on a busy machine a worker takes over 5 s to start
        )


def _resolve_port(host: str, port: int) -> int:
    """Return `port`, or a free one if it is 0. A bind error is raised before Redis starts."""
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        with socket.create_server((host, port), family=family) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise InvalidInput(f"cannot listen on {host} port {port}: {cause}") from None


def _raise_file_limit() -> None:
    """Raise the soft limit on file descriptors, since each connection takes one."""
    soft_limit, hard_limit = resource.getrlimit(resource.RLIMIT_NOFILE)
    target = _FILE_LIMIT if hard_limit == resource.RLIM_INFINITY else min(hard_limit, _FILE_LIMIT)
    if 0 <= soft_limit < target:
        with suppress(ValueError, OSError):  # macOS has a lower ceiling than it reports
            resource.setrlimit(resource.RLIMIT_NOFILE, (target, hard_limit))
