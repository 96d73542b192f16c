"""The settings of `pullarm serve`, and how they reach its workers."""

import os
from pathlib import Path
from typing import Self

from pydantic import Field

from bandit.validation import Model

_VARIABLE = "_PULLARM_WORKER_SETTINGS"


class Settings(Model):
    """Each key setting is a list, so that an old key and a new one can overlap."""

    host: str
    port: int = Field(ge=0, le=65_535)
    workers: int = Field(ge=1, le=256)
    redis_url: str | None = Field(repr=False)
    private_redis: bool
    data_dir: Path
    log_dir: str  # a path or a URL
    deadline_ms: int = Field(ge=50, le=60_000)
    request_timeout_seconds: float = Field(ge=0.1, le=3_600)
    log_flush_seconds: float | None = Field(ge=0, le=3_600)
    log_backlog_cap: int = Field(ge=1)
    log_retention_days: float | None = Field(gt=0, le=36_500)
    redis_memory_mb: int | None = Field(ge=1)
    serve_key: list[str] = Field(repr=False)
    read_key: list[str] = Field(repr=False)
    admin_key: list[str] = Field(repr=False)
    totals_address: str | None = None  # of the counters that several workers share

    @property
    def has_keys(self) -> bool:
        return bool(self.serve_key or self.read_key or self.admin_key)

    @property
    def log_retention_seconds(self) -> float | None:
        return self.log_retention_days and self.log_retention_days * 86_400

    def export_to_environment(self) -> None:
        os.environ[_VARIABLE] = self.model_dump_json()

    @classmethod
    def load_from_environment(cls) -> Self:
        return cls.model_validate_json(os.environ[_VARIABLE])
