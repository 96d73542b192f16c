"""`pullarm serve`."""

from typing import Annotated, Any

import typer

from service.cli.parsing.data_directories import DataDir, LogDir, resolve_data_directories
from service.cli.parsing.number_forms import parse_count, parse_days, parse_integer, parse_seconds

app = typer.Typer()

_DEFAULT_PORT = 8000


def _build_option(name: str, text: str, **arguments: Any) -> Any:
    return typer.Option(envvar=f"PULLARM_{name}", help=text, **arguments)


def _build_key_option(name: str, right: str) -> Any:
    text = f"Keys that may {right}, separated by commas. Prefer the variable to the flag."
    return _build_option(f"{name}_KEY", text, show_default=False, rich_help_panel="Access")


def _parse_port(text: str) -> int:
    """Kubernetes sets PULLARM_PORT=tcp://HOST:PORT beside a Service named pullarm. Ignore it."""
    return _DEFAULT_PORT if str(text).startswith("tcp://") else parse_integer(text)


@app.command(rich_help_panel="Run")
def serve(
    host: Annotated[str, _build_option("HOST", "Beyond loopback it needs a key.")] = "127.0.0.1",
    port: Annotated[
        int, _build_option("PORT", "0 takes any free port.", parser=_parse_port)
    ] = _DEFAULT_PORT,
    workers: Annotated[
        int, _build_option("WORKERS", "Processes; one for each core.", parser=parse_integer)
    ] = 1,
    redis_url: Annotated[
        str | None,
        _build_option(
            "REDIS_URL",
            "Instead of a private Redis: redis://, redis+sentinel://, redis+cluster:// or "
            "unix://. Write rediss for TLS.",
        ),
    ] = None,
    data_dir: DataDir = None,
    log_dir: LogDir = None,
    deadline_ms: Annotated[
        int,
        _build_option(
            "DEADLINE_MS", "After this, choose answers without Redis.", parser=parse_integer
        ),
    ] = 250,
    request_timeout_seconds: Annotated[
        float,
        _build_option(
            "REQUEST_TIMEOUT_SECONDS",
            "Close a connection whose request takes longer to arrive.",
            parser=parse_seconds,
        ),
    ] = 30,
    log_flush_seconds: Annotated[
        float | None,
        _build_option(
            "LOG_FLUSH_SECONDS",
            "How long an event may wait in Redis. By default 2 to 300.",
            parser=parse_seconds,
        ),
    ] = None,
    log_backlog_cap: Annotated[
        int,
        _build_option(
            "LOG_BACKLOG_CAP",
            "Waiting events past which an experiment degrades.",
            parser=parse_count,
        ),
    ] = 2_000_000,
    log_retention_days: Annotated[
        float | None,
        _build_option(
            "LOG_RETENTION_DAYS", "Delete older events. By default, never.", parser=parse_days
        ),
    ] = None,
    redis_memory_mb: Annotated[
        int | None,
        _build_option(
            "REDIS_MEMORY_MB",
            "For the private Redis. By default half the usable RAM.",
            parser=parse_integer,
        ),
    ] = None,
    serve_key: Annotated[
        str, _build_key_option("SERVE", "choose, reward and look up assignments")
    ] = "",
    read_key: Annotated[str, _build_key_option("READ", "read state, reports and metrics")] = "",
    admin_key: Annotated[str, _build_key_option("ADMIN", "do everything")] = "",
) -> None:
    """Run the service, on a private Redis unless a URL is given."""
    options = dict(locals())
    from bandit.validation import parse
    from service.runtime import server
    from service.settings import Settings

    options["data_dir"], options["log_dir"] = resolve_data_directories(data_dir, log_dir)
    options["private_redis"] = not redis_url
    for name in ("serve_key", "read_key", "admin_key"):
        options[name] = [key.strip() for key in options[name].split(",") if key.strip()]
    server.run_server(parse(Settings, options))
