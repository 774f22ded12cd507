"""The receipt for an enqueue, and for a tracked job the way to follow it."""

import os
from binascii import crc_hqx
from collections.abc import Coroutine, Iterable, Sequence
from hashlib import shake_128
from typing import Any, Protocol, overload

from fairkiq.job.errors import ConfigError
from fairkiq.job.options import Duration
from fairkiq.job.status import JobStatus

RANDOM_DIGITS = 20  # of a jid. Four more come from its tenant's hash, which can choose a shard
BLOCK = 16  # as many jids as one round of the hash gives


class RefTracker(Protocol):
    """Follows tracked jobs; see features/results."""

    def status(self, jid: str) -> JobStatus: ...
    async def astatus(self, jid: str) -> JobStatus: ...
    def result(self, jid: str, timeout: Duration | None) -> Any: ...
    async def aresult(self, jid: str, timeout: Duration | None) -> Any: ...
    def cancel(self, jid: str) -> bool: ...
    async def acancel(self, jid: str) -> bool: ...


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
        tracker: RefTracker | None = None,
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

    def _follow(self) -> RefTracker:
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


class Refs(Sequence[JobRef]):
    """Each jid follows from a secret seed, its position and two bytes, so little else is kept."""

    __slots__ = ("_block", "_seed", "_tenant_bits", "_tracker", "exceptions", "size")

    def __init__(self, tracker: RefTracker) -> None:
        self._tracker = tracker
        self._seed = os.urandom(16)
        self._block = (-1, "")
        self.exceptions: dict[int, JobRef] = {}
        self._tenant_bits = bytearray()
        self.size = 0

    def next_jid(self, tenant: str | None) -> str:
        """That of the job at `size`."""
        bits = crc_hqx(tenant.encode(), 0) if tenant else 0
        self._tenant_bits += (two_bytes := bits.to_bytes(2))
        return self._random_digits(self.size) + two_bytes.hex()

    def _random_digits(self, position: int) -> str:
        number, digits = self._block
        if number != position // BLOCK:
            number = position // BLOCK
            digits = shake_128(self._seed + number.to_bytes(8)).hexdigest(
                BLOCK * RANDOM_DIGITS // 2
            )
            self._block = number, digits
        start = position % BLOCK * RANDOM_DIGITS
        return digits[start : start + RANDOM_DIGITS]

    def ref(self, jid: str) -> JobRef:
        return JobRef(jid, True, None, self._tracker)

    def amend(self, index: int, jid: str, reason: str | None = None) -> JobRef:
        ref = self.exceptions[index] = JobRef(jid, reason is None, reason, self._tracker)
        return ref

    def __len__(self) -> int:
        return self.size

    @overload
    def __getitem__(self, index: int) -> JobRef: ...
    @overload
    def __getitem__(self, index: slice) -> list[JobRef]: ...
    def __getitem__(self, index: int | slice) -> JobRef | list[JobRef]:
        if not isinstance(position := range(self.size)[index], int):
            return [self[one] for one in position]
        tenant_digits = self._tenant_bits[2 * position : 2 * position + 2].hex()
        return self.exceptions.get(position) or self.ref(
            self._random_digits(position) + tenant_digits
        )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Refs | list) and list(self) == list(other)

    def __add__(self, other: Iterable[JobRef]) -> list[JobRef]:
        return [*self, *other]

    def __radd__(self, other: Iterable[JobRef]) -> list[JobRef]:
        return [*other, *self]

    def __repr__(self) -> str:
        return f"<{self.size:,} JobRefs>" if self.size > 10 else repr(list(self))
