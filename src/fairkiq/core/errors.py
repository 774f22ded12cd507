"""The errors that fairkiq raises, and the two that a job raises to steer."""

from collections.abc import Sequence
from datetime import timedelta


class FairkiqError(Exception):
    """The base of every error that fairkiq raises."""


class ConfigError(FairkiqError, ValueError):
    """An option, a setting or a definition is wrong."""


class Unsupported(ConfigError):
    """The store cannot do what was asked. `feature` names it."""

    def __init__(self, message: str, feature: str = "") -> None:
        super().__init__(message)
        self.feature = feature


class ArgumentError(FairkiqError, TypeError, ValueError):
    """A job's arguments do not fit its function, or would not arrive as they were sent."""


class StoreError(FairkiqError):
    """The store refused an operation."""


class StoreUnavailable(StoreError, ConnectionError):
    """The store cannot be reached, or cannot serve just now."""


class StoreFull(StoreError):
    """The store is out of memory, and took none of the jobs."""


class EnqueueUncertain(StoreUnavailable):
    """The store went away during an enqueue: the jobs in `jids` may or may not be stored."""

    def __init__(self, message: str, jids: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.jids = list(jids)


class Denied(FairkiqError):
    """A tenant's job was not enqueued. `reason` is "denied" (by the policy) or "backlog"."""

    def __init__(self, message: str, reason: str = "denied") -> None:
        super().__init__(message)
        self.reason = reason


class UnknownJob(FairkiqError, LookupError):
    """A payload names a job that this worker has not registered."""


class BadPayload(FairkiqError):
    """Stored bytes are not a job."""


class ProcessCrashed(FairkiqError):
    """A job kept taking its worker process down."""


class Retry(Exception):
    """Raise in a job to run it again after `delay`, or after its usual back-off.

    It spends a retry, so a job cannot go round for ever.
    """

    def __init__(self, delay: float | timedelta | None = None) -> None:
        from fairkiq.core.checks import seconds  # checks raises the errors above

        self.delay = None if delay is None else seconds("Retry's delay", delay)
        super().__init__(*(() if delay is None else (self.delay,)))


class Discard(Exception):
    """Raise in a job to end it now, with no retry and no entry in the dead set."""
