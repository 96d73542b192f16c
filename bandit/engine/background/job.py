"""The interface of a background job, and how its failures are handled."""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from bandit.engine.background.event_log import EventLog
from bandit.engine.serving.cache import ExperimentCache
from bandit.errors import Conflict, NotFound, Unavailable

logger = logging.getLogger(__name__)

TICK_SECONDS = 0.5
SOON, NEVER = 0.0, math.inf


class Job(ABC):
    """Work on one experiment. A new instance runs whenever the experiment's record changes.

    Every worker runs every job, so `run` must tolerate interruption and concurrent runs.
    """

    def __init__(self, log: EventLog | None) -> None:
        self.log = log

    @abstractmethod
    async def run(self, cache: ExperimentCache) -> float:
        """Do what is due for the experiment of `cache`. Return the seconds until the next run."""


@contextmanager
def log_failure(subject: str) -> Iterator[None]:
    """Log and suppress an exception from background work on `subject`."""
    try:
        yield
    except NotFound, Unavailable:  # a deletion, or an outage that is logged elsewhere
        pass
    except Conflict as error:
        logger.warning("Background work on %s is skipped: %s", subject, error)
    except OSError as error:
        logger.error("The event log of %s cannot be written: %s", subject, error)
    except Exception:
        logger.exception("Background work on %s failed", subject)
