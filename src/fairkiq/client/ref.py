"""The receipt for an enqueue, and for a tracked job the way to follow it."""

from collections.abc import Coroutine
from typing import TYPE_CHECKING, Any, overload

from fairkiq.core.errors import ConfigError
from fairkiq.core.options import Duration
from fairkiq.core.status import JobStatus

if TYPE_CHECKING:
    from fairkiq.client.tracker import Tracker


class JobRef[R = Any]:
    """If the job was not enqueued, `reason` says why.

    It was "stopped" by client middleware, "denied" by the tenant policy, over its tenant's
    "backlog", too late for its "batch", or a "duplicate", in which case `jid` is the first job's.
    """

    __slots__ = ("_tracker", "enqueued", "jid", "reason")

    def __init__(
        self,
        jid: str,
        enqueued: bool = True,
        reason: str | None = None,
        tracker: Tracker | None = None,
    ) -> None:
        self.jid = jid
        self.enqueued = enqueued
        self.reason = reason
        self._tracker = tracker

    def status(self) -> JobStatus:
        """Its state is "unknown" if the job has no `track=`, or that time has passed."""
        return self._follow().status(self.jid)

    async def astatus(self) -> JobStatus:
        return await self._follow().astatus(self.jid)

    @overload
    def result[T](self: JobRef[Coroutine[Any, Any, T]], timeout: Duration | None = None) -> T: ...
    @overload
    def result(self, timeout: Duration | None = None) -> R: ...
    def result(self, timeout: Duration | None = None) -> Any:
        """Wait for the job to end, through its retries. Raises `JobFailed` or `TimeoutError`."""
        return self._follow().result(self.jid, timeout)

    @overload
    async def aresult[T](
        self: JobRef[Coroutine[Any, Any, T]], timeout: Duration | None = None
    ) -> T: ...
    @overload
    async def aresult(self, timeout: Duration | None = None) -> R: ...
    async def aresult(self, timeout: Duration | None = None) -> Any:
        return await self._follow().aresult(self.jid, timeout)

    def cancel(self) -> bool:
        """See that it never starts again, and ask a run to stop. False if it ended otherwise."""
        return self._follow().cancel(self.jid)

    async def acancel(self) -> bool:
        return await self._follow().acancel(self.jid)

    def _follow(self) -> Tracker:
        if self._tracker is None:
            raise ConfigError("This ref is a copy, and has no app. Use app.ref(ref.jid).")
        return self._tracker

    def _fields(self) -> tuple[str, bool, str | None]:
        return self.jid, self.enqueued, self.reason

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JobRef) and self._fields() == other._fields()

    def __hash__(self) -> int:
        return hash(self._fields())

    def __reduce__(self) -> tuple[Any, ...]:
        return JobRef, self._fields()

    def __repr__(self) -> str:
        return f"JobRef(jid={self.jid!r}, enqueued={self.enqueued}, reason={self.reason!r})"
