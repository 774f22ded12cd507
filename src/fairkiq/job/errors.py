"""The errors that fairkiq raises."""

from collections.abc import Sequence

from fairkiq.job.status import JobStatus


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
    """A job was not enqueued. `reason` is "denied" (by the policy), "backlog" or "batch"."""

    def __init__(self, message: str, reason: str = "denied") -> None:
        super().__init__(message)
        self.reason = reason


class UnknownJob(FairkiqError, LookupError):
    """A payload names a job that this worker has not registered."""


class BadPayload(FairkiqError):
    """Stored bytes are not a job."""


class ProcessCrashed(FairkiqError):
    """A job kept taking its worker process down."""


class JobTimeout(FairkiqError, TimeoutError):
    """A job ran past its `timeout=`."""


class JobFailed(FairkiqError):
    """A tracked job has ended with no result. `status` says how."""

    def __init__(self, jid: str, status: JobStatus) -> None:
        super().__init__(jid, status)
        self.jid = jid
        self.status = status

    def __str__(self) -> str:
        status = self.status
        cause = f": {status.error_class}: {status.error_message}" if status.error_class else "."
        return f"Job {self.jid} has no result, and its state is {status.state}{cause}"


class Interrupted(BaseException):
    """Raised by `checkpoint` to end a run that will go on elsewhere, or has been cancelled."""
