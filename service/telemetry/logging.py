"""The service's own log on stderr: JSON lines for a collector, or plain lines on a terminal."""

import logging
import re
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import orjson

from service.settings import Settings
from service.telemetry import redis_monitor

REPEAT_SECONDS = 60
# What every record has, and what uvicorn adds. The rest came as `extra`.
_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def build_log_config(settings: Settings) -> dict[str, Any]:
    """Return the `logging.config.dictConfig` document, which hides the secrets in `settings`."""
    secrets = [*settings.serve_key, *settings.read_key, *settings.admin_key]
    url = urlsplit(settings.redis_url or "")
    if url.password:
        secrets += [url.password, unquote(url.password)]
    for name, values in parse_qs(url.query).items():
        secrets += values if name.endswith("password") else []
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "handlers": {"stderr": {"()": f"{__name__}.build_handler", "secrets": secrets}},
        "root": {"level": "WARNING", "handlers": ["stderr"]},
        "loggers": {"bandit": {"level": "INFO"}, "service": {"level": "INFO"}},
    }


def build_handler(secrets: Sequence[str]) -> logging.Handler:
    """Return a handler for stderr that hides `secrets` and drops repeated warnings."""
    logging.captureWarnings(True)
    stream = logging.StreamHandler(sys.stderr)
    stream.setFormatter(LineFormatter(secrets, as_json=not sys.stderr.isatty()))
    stream.addFilter(RepeatFilter())
    return stream


class LineFormatter(logging.Formatter):
    """Formats a record as one line, and hides `secrets` in case an error quotes one."""

    def __init__(self, secrets: Sequence[str], *, as_json: bool) -> None:
        super().__init__()
        longest_first = sorted(secrets, key=len, reverse=True)
        self._secret = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._as_json = as_json

    def format(self, record: logging.LogRecord) -> str:
        timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        level, message = record.levelname.lower(), self._redact_secrets(record.getMessage().strip())
        extra = {k: self._redact_secrets(v) for k, v in vars(record).items() if k not in _STANDARD}
        trace = (
            self._redact_secrets(self.formatException(record.exc_info)) if record.exc_info else ""
        )
        if not self._as_json:
            fields = "".join(f" {name}={value!r}" for name, value in extra.items())
            return f"{timestamp} {level:<7} {message}{fields}\n{trace}".rstrip()
        line = {"time": timestamp, "level": level, "logger": record.name, "pid": record.process}
        line |= {"message": message, **extra} | ({"exception": trace} if trace else {})
        return orjson.dumps(line).decode()

    def _redact_secrets(self, value: Any) -> Any:
        if value is None or isinstance(value, int | float):
            return value
        if isinstance(value, dict):
            return {
                self._redact_secrets(str(key)): self._redact_secrets(each)
                for key, each in value.items()
            }
        if isinstance(value, list | tuple):
            return [self._redact_secrets(each) for each in value]
        return self._secret.sub("[hidden]", str(value)).encode(errors="replace").decode()


class RepeatFilter(logging.Filter):
    """Passes each repeated warning or error once a minute, with the number skipped."""

    def __init__(self) -> None:
        super().__init__()
        self._seen: dict[tuple[str, str], tuple[float, int]] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.levelno < logging.WARNING or record.name == redis_monitor.logger.name:
            return True  # each outage of Redis is logged only once as it is
        # By template, or a fault that 1,000 experiments share would be 1,000 lines.
        key = (record.name, str(record.msg).partition("\n")[0])
        since, skipped = self._seen.get(key, (float("-inf"), 0))
        if record.created - since < REPEAT_SECONDS:
            self._seen[key] = (since, skipped + 1)
            return False
        if skipped:
            record.skipped = skipped
        if len(self._seen) > 1_000:  # some libraries put the particulars in the template
            self._seen.clear()
        self._seen[key] = (record.created, 0)
        return True
