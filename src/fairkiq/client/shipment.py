"""The jobs of one atomic push, each waiting inside its client middleware for the result."""

from collections.abc import Sequence
from contextvars import Context, copy_context
from typing import Literal

from fairkiq.backends.protocol import MAX_PUSH_BYTES, MAX_PUSH_JOBS
from fairkiq.client.call import Call
from fairkiq.client.packing import Packer
from fairkiq.client.ref import JobRef
from fairkiq.core.errors import Denied
from fairkiq.core.job import Job
from fairkiq.core.middleware import Layer, Passage
from fairkiq.core.outcome import Parcel
from fairkiq.core.text import show


class Shipment:
    """Use it as a context manager around the push."""

    def __init__(self, packer: Packer, layers: Sequence[Layer], refs: list[JobRef]) -> None:
        self._packer = packer
        self._layers = layers
        self._refs = refs
        self._first = len(refs)
        self._size = 0
        self._waiting: list[tuple[int, Context, Passage]] = []
        self.parcels: list[Parcel] = []
        self.denial: Denied | None = None

    def add(self, call: Call) -> bool:
        """Returns whether the shipment is now full."""
        job = self._packer.job(call)
        if not self._layers:
            parcel = self._packer.parcel(call, job)
        else:
            # Many jobs wait at their yield together. None may see what another's layers set.
            context, passage = copy_context(), Passage()
            if (passed := context.run(self._descend, passage, call, job)) is None:
                self._refs.append(JobRef(job.jid, False, "stopped"))
                return False
            parcel = passed
            self._waiting.append((len(self._refs), context, passage))
        self._refs.append(JobRef(parcel.jid))
        self.parcels.append(parcel)
        self._size += len(parcel.payload)
        return len(self.parcels) >= MAX_PUSH_JOBS or self._size >= MAX_PUSH_BYTES

    def _descend(self, passage: Passage, call: Call, job: Job) -> Parcel | None:
        self._packer.unpack(call, job)
        tenant = job.tenant
        try:
            if passage.enter(self._layers, job):
                return self._packer.repack(call, job, tenant)
            passage.result = JobRef(job.jid, False, "stopped")
        except BaseException as error:
            passage.fail(error)
        passage.leave()
        if passage.error:
            raise passage.error
        return None

    def refuse(self, parcels: list[Parcel], reason: Literal["denied", "backlog"]) -> None:
        if not parcels:
            return
        jids = {parcel.jid for parcel in parcels}
        self.parcels = [parcel for parcel in self.parcels if parcel.jid not in jids]
        self._refs[self._first :] = [
            JobRef(ref.jid, False, reason) if ref.jid in jids else ref
            for ref in self._refs[self._first :]
        ]
        why = "The tenant policy denies" if reason == "denied" else "max_backlog leaves no room for"
        job, tenant = parcels[0].name, show(parcels[0].lane.tenant)
        self.denial = Denied(f"{why} {job} of the tenant {tenant}.", reason)

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is None and not self._waiting:
            return False
        if (escaped := self._settle(error)) and escaped is not error:
            raise escaped
        return escaped is None

    def abort(self, error: BaseException) -> None:
        """The caller's error ends the enqueue, whatever the middleware makes of it."""
        if self._settle(error) is not error:
            self._note(error, self._first)

    def _note(self, error: BaseException, handled: int) -> None:
        if handled:
            error.add_note(f"The first {handled:,} calls were handled, and their jobs stored.")

    def _settle(self, error: BaseException | None) -> BaseException | None:
        """Resume the middleware, and return the first error that it lets through."""
        escaped = None if self._waiting else error
        for index, context, passage in self._waiting:
            passage.result = self._refs[index]
            if error:
                passage.fail(error)
                self._refs[index] = JobRef(passage.result.jid, False, "stopped")
            context.run(passage.leave)
            escaped = escaped or passage.error
        if escaped:
            self._note(escaped, self._first if error else len(self._refs))
        return escaped
