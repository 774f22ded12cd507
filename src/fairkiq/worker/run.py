"""One attempt at a job, and what the job can ask of it."""

import asyncio
from concurrent.futures import Future
from time import monotonic
from typing import Any, Protocol

import msgspec

from fairkiq.job.arguments.codec import Codec, encode
from fairkiq.job.context import open_batches
from fairkiq.job.definition import JobSpec
from fairkiq.job.errors import ConfigError, Interrupted, JobTimeout
from fairkiq.job.header import is_tracked
from fairkiq.job.job import Job
from fairkiq.job.middleware import MiddlewareStack
from fairkiq.job.options import Options
from fairkiq.job.outcome import Claim, Outcome
from fairkiq.job.payload import DecodedJob, RawFields
from fairkiq.job.status import Progress
from fairkiq.job.util.platform import running_loop

_CURSOR = Codec("The cursor")


class Host(Protocol):
    """Whatever runs jobs. Each method may be called on any thread."""

    def wants_stopped(self, claim: Claim) -> bool: ...

    def note(self, progress: Outcome) -> None: ...

    def save(self, checkpoint: Outcome) -> Future[None]:
        """Done once the store has it, or once it is too late for that."""


class Run(MiddlewareStack):
    """When it is over, `error` says how it went."""

    __slots__ = (
        "claim",
        "deadline",
        "decoded",
        "host",
        "is_cleared",
        "job",
        "length",
        "offloaded",
        "options",
        "outcome",
        "saved",
        "spec",
        "started",
    )
    claim: Claim
    decoded: DecodedJob
    job: Job
    options: Options
    spec: JobSpec | None
    host: Host
    started: bool
    length: float
    outcome: Outcome
    # Most runs never set these.
    deadline: float
    saved: Any
    offloaded: set[Future[Any]]
    is_cleared: bool

    @property
    def cursor(self) -> Any:
        return getattr(self, "saved", self.decoded.meta.cursor)

    def reason_to_stop(self) -> BaseException | None:
        if monotonic() > getattr(self, "deadline", float("inf")):
            return self.timeout_error()
        return Interrupted() if self.host.wants_stopped(self.claim) else None

    def timeout_error(self) -> JobTimeout:
        return JobTimeout(
            f"{self.job.name} ran past its timeout of {self.options.timeout or 0:g} s."
        )

    async def outwait_threads(self) -> None:
        """A cancel does not end them, and nothing must overlap them."""
        calls = list(self.offloaded)
        await asyncio.gather(*map(asyncio.wrap_future, calls), return_exceptions=True)

    def report_progress(self, progress: Progress) -> None:
        if is_tracked(self.decoded.meta.header):
            self.host.note(Outcome(self.claim, "progress", report=encode(progress)))

    def checkpoint(self, cursor: Any) -> None:
        if running_loop():
            raise ConfigError(
                "checkpoint() would block the event loop. Write `await acheckpoint()`."
            )
        self._save(cursor).result()
        if reason := self.reason_to_stop():
            raise reason

    async def acheckpoint(self, cursor: Any) -> None:
        await asyncio.wrap_future(self._save(cursor))
        if reason := self.reason_to_stop():
            raise reason

    def _save(self, cursor: Any) -> Future[None]:
        """It goes into the payload, which takes it along through any crash, retry or deploy."""
        if any(batch.is_new for batch in open_batches.get()):
            raise ConfigError(
                "A job cannot resume inside the block that opens a batch: it would open another, "
                "which lacks the earlier members. Enqueue this job as a member of the batch, and "
                "add to it `with fairkiq.current_batch():`."
            )
        assert self.spec
        meta: dict[str, Any] = {"cursor": _CURSOR.dump(cursor, self.spec.signature.max_size)}
        if self.decoded.meta.crashes and cursor != self.cursor:
            meta |= {"crashes": 0, "crashes_alone": 0}  # it gets further, so it is no suspect
            self.is_cleared = True
        self.saved = msgspec.json.decode(meta["cursor"])
        payload = RawFields(self.claim.payload).rewritten({}, meta)
        saving = self.host.save(Outcome(self.claim, "checkpoint", payload))
        self.claim.payload = payload
        return saving
