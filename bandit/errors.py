"""Every error that Pullarm raises on purpose. Codes are stable; messages are for people."""

from collections.abc import Mapping, Sequence
from typing import Any, Protocol


class ValidationFailure(Protocol):
    """A validation error of pydantic's, or of FastAPI's."""

    def errors(self) -> Sequence[Mapping[str, Any]]: ...


class PullarmError(Exception):
    """A failure with a one-line message, a stable `code` and the `field` at fault, if any."""

    code = "error"
    retryable = False

    def __init__(self, message: str, *, code: str | None = None, field: str | None = None) -> None:
        super().__init__(message)
        self.code = code or self.code
        self.field = field


class InvalidInput(PullarmError, ValueError):
    """The caller's input is wrong, and nothing was changed."""

    code = "invalid_input"

    @classmethod
    def from_validation(cls, error: ValidationFailure) -> InvalidInput:
        """Return an error with the first five failures of `error`, each after its field's path."""
        failures = []
        for failure in error.errors()[:5]:
            if failure["type"] == "default_factory_not_called":
                continue
            cause = failure.get("ctx", {}).get("error")
            own_field = [cause.field] if isinstance(cause, cls) and cause.field else []
            path = ".".join(str(step)[:80] for step in [*failure["loc"][:6], *own_field])
            failures.append((path, str(cause) if isinstance(cause, ValueError) else failure["msg"]))
        message = "; ".join(f"{path}: {text}" if path else text for path, text in failures)
        return cls(message, field=failures[0][0] or None)


class NotFound(PullarmError):
    """No such experiment, arm, decision or assignment."""

    code = "not_found"


class Conflict(PullarmError):
    """The request is well formed but wrong for the experiment's present state."""

    code = "conflict"


class PreconditionFailed(PullarmError):
    """The experiment has changed since the caller read it, and nothing was changed."""

    code = "precondition_failed"


class Unavailable(PullarmError):
    """Redis cannot take the request now. Sending it again is safe."""

    code = "unavailable"
    retryable = True


class DataLost(Unavailable):
    """Redis no longer has an experiment that was never deleted."""

    code = "data_lost"
