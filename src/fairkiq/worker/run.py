"""One attempt at a job, and what the job can ask of it."""

import asyncio
from concurrent.futures import Future
from time import monotonic
from typing import Any, Protocol

import msgspec

from fairkiq.client.batch import entered
from fairkiq.core.errors import ConfigError, Interrupted, JobTimeout
from fairkiq.core.job import Job
from fairkiq.core.middleware import Passage
from fairkiq.core.options import Options
from fairkiq.core.outcome import Claim, Outcome
from fairkiq.core.registry import JobSpec
from fairkiq.core.status import Progress
from fairkiq.core.ties import is_tracked
from fairkiq.core.values import Codec, encode
from fairkiq.core.wire import Envelope, Fields
from fairkiq.policy.asker import running_loop

_CURSOR = Codec("The cursor")


class Host(Protocol):
    """Whatever runs jobs. Each method may be called on any thread."""

    def wants_stopped(self, claim: Claim) -> bool: ...

    def note(self, progress: Outcome) -> None: ...

    def save(self, checkpoint: Outcome) -> Future[None]:
        """Done once the store has it, or once it is too late for that."""


class Run(Passage):
    """When it is over, `error` says how it went."""

    __slots__ = (
        "claim",
        "deadline",
        "envelope",
        "host",
        "is_cleared",
        "job",
        "length",
        "offloaded",
        "options",
        "saved",
        "spec",
        "started",
    )
    claim: Claim
    envelope: Envelope
    job: Job
    options: Options
    spec: JobSpec | None
    host: Host
    started: bool
    length: float
    # Most runs never set these.
    deadline: float
    saved: Any
    offloaded: set[Future[Any]]
    is_cleared: bool

    @property
    def cursor(self) -> Any:
        return getattr(self, "saved", self.envelope.ours.cursor)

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
        if is_tracked(self.envelope.ours.ties):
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
        if any(batch.is_new for batch in entered.get()):
            raise ConfigError(
                "A job cannot resume inside the block that opens a batch: it would open another, "
                "which lacks the earlier members. Enqueue this job as a member of the batch, and "
                "add to it `with fairkiq.current_batch():`."
            )
        ours: dict[str, Any] = {"cursor": _CURSOR.dump(cursor, self.job.app.wire.max_size)}
        if self.envelope.ours.crashes and cursor != self.cursor:
            ours |= {"crashes": 0, "crashes_alone": 0}  # it gets further, so it is no suspect
            self.is_cleared = True
        self.saved = msgspec.json.decode(ours["cursor"])
        payload = Fields(self.claim.payload).rewritten({}, ours)
        saving = self.host.save(Outcome(self.claim, "checkpoint", payload))
        self.claim.payload = payload
        return saving
