"""A warning that is logged at a bounded rate."""

import logging
from time import monotonic

INTERVAL_SECONDS = 10.0

logger = logging.getLogger("pullarm_client")


class ThrottledWarning:
    """Logs the format string `message` at most once in `INTERVAL_SECONDS`."""

    def __init__(self, message: str) -> None:
        self._message = message
        self._next_time = float("-inf")

    def log_cause(self, cause: object) -> None:
        """Log the message with `cause`, unless it was logged recently."""
        if (now := monotonic()) >= self._next_time:
            self._next_time = now + INTERVAL_SECONDS
            logger.warning(self._message, cause)
