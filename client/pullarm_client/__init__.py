"""The client of the Pullarm bandit service."""

from pullarm_client.clients import AsyncClient, Client
from pullarm_client.messages import (
    Decision,
    PullarmError,
    Receipt,
    Rejected,
    SlateItem,
    Unavailable,
)

__all__ = [
    "AsyncClient",
    "Client",
    "Decision",
    "PullarmError",
    "Receipt",
    "Rejected",
    "SlateItem",
    "Unavailable",
]
