"""What the connections of one worker process share."""

from dataclasses import dataclass

from bandit.engine import Engine
from service.http.auth import Access
from service.telemetry.counters import Counters


@dataclass(frozen=True, slots=True)
class WorkerState:
    engine: Engine
    access: Access
    counters: Counters
    request_timeout_seconds: float
