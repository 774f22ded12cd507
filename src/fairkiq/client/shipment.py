"""The jobs of one atomic push, each waiting inside its client middleware for the result."""

from collections.abc import Iterator, Sequence
from contextvars import Context, copy_context
from itertools import islice

from fairkiq.backends.protocol import MAX_PUSH_BYTES, MAX_PUSH_JOBS
from fairkiq.client.call import Call
from fairkiq.client.deferral import Deferral, deferring
from fairkiq.client.packing import Packer
from fairkiq.client.ref import JobRef
from fairkiq.client.refs import Refs
from fairkiq.client.stencil import pack_all
from fairkiq.core.errors import Denied
from fairkiq.core.job import Job
from fairkiq.core.middleware import Chain, Passage
from fairkiq.core.outcome import Parcel, Refusal
from fairkiq.core.text import show

_DENIALS = {
    "denied": "The tenant policy denies {} of the tenant {}.",
    "backlog": "max_backlog leaves no room for {} of the tenant {}.",
    "batch": "The batch is over, so {} cannot join it.",
}


def denials(parcels: list[Parcel]) -> list[Refusal]:
    return [Refusal(parcel, "denied", parcel.jid) for parcel in parcels]


def denial_for(refusal: Refusal) -> Denied | None:
    """What a single enqueue raises. A duplicate raises nothing."""
    parcel, reason = refusal.parcel, refusal.reason
    why = _DENIALS.get(reason)
    return Denied(why.format(parcel.name, show(parcel.lane.tenant)), reason) if why else None


def first_denial(refusals: list[Refusal]) -> Denied | None:
    return next(filter(None, map(denial_for, refusals)), None)


class Shipment:
    """Use it as a context manager around the push."""

    def __init__(
        self, packer: Packer, chain: Chain, refs: Refs, batch: str | None, deferral: Deferral | None
    ) -> None:
        self._deferral = deferral
        self._packer = packer
        self._layers = chain.layers
        self._only_watched = chain.layers == chain.watchers
        self._refs = refs
        self._batch = batch
        self._first = refs.size
        self._waiting: list[tuple[int, Context, Passage]] = []
        self._positions: Sequence[int] = ()
        self.parcels: list[Parcel] = []
        self.denial: Denied | None = None

    def load(self, calls: Iterator[tuple[Call, str]]) -> bool:
        """Take calls with their jids. Returns whether any may be left."""
        parcels, room = self.parcels, MAX_PUSH_BYTES
        packed = self._pass(calls) if self._layers else pack_all(self._packer, calls, self._batch)
        try:
            for parcel in islice(packed, MAX_PUSH_JOBS):
                parcels.append(parcel)
                if (room := room - len(parcel.payload)) <= 0:
                    return True
        except BaseException as error:
            # The caller's error ends the enqueue, whatever the middleware makes of it.
            if self._settle(error) is not error:
                self._note(error, self._first)
            raise
        finally:
            self._count(len(parcels))
        return len(parcels) == MAX_PUSH_JOBS

    def _count(self, loaded: int) -> None:
        if self._layers:
            self._positions = [position for position, _, _ in self._waiting]
        else:
            self._refs.size += loaded
            self._positions = range(self._first, self._refs.size)

    def _pass(self, calls: Iterator[tuple[Call, str]]) -> Iterator[Parcel]:
        """Through the middleware, as far as its yields."""
        refs, packer = self._refs, self._packer
        for call, jid in calls:
            job = packer.job(packer.check("enqueue_many", call), jid, self._batch)
            # Many jobs wait at their yield together. None may see what another's layers set.
            context, passage, position = copy_context(), Passage(), refs.size
            parcel = context.run(self._descend, passage, call, job)
            refs.size += 1
            if parcel is None:
                refs.amend(position, job.jid, "stopped")
            else:
                is_renamed = parcel.jid != jid
                passage.result = refs.amend(position, parcel.jid) if is_renamed else refs.ref(jid)
                self._waiting.append((position, context, passage))
                yield parcel

    def _descend(self, passage: Passage, call: Call, job: Job) -> Parcel | None:
        if self._deferral:
            deferring.set(self._deferral)
        if not self._only_watched:
            self._packer.unpack(call, job)
        tenant = job.tenant
        try:
            if passage.enter(self._layers, job):
                if self._only_watched:
                    return self._packer.parcel(call, job)
                return self._packer.repack(call, job, tenant)
            passage.result = JobRef(job.jid, False, "stopped")
        except BaseException as error:
            passage.fail(error)
        passage.leave()
        if passage.error is not None:
            raise passage.error
        return None

    def refuse(self, refusals: list[Refusal]) -> None:
        if not refusals:
            return
        aboard = dict(zip(map(id, self.parcels), self._positions, strict=True))
        for refusal in refusals:
            self._refs.amend(aboard.pop(id(refusal.parcel)), refusal.jid, refusal.reason)
        self.parcels = [parcel for parcel in self.parcels if id(parcel) in aboard]
        self._positions = list(aboard.values())
        self.denial = first_denial(refusals) or self.denial

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        if error is None and not self._waiting:
            return False
        if (escaped := self._settle(error)) and escaped is not error:
            raise escaped
        return escaped is None

    def _note(self, error: BaseException, handled: int) -> None:
        if handled:
            error.add_note(f"The first {handled:,} calls were handled, and their jobs stored.")

    def _settle(self, error: BaseException | None) -> BaseException | None:
        """Resume the middleware, and return the first error that it lets through."""
        escaped = None if self._waiting else error
        for index, context, passage in self._waiting:
            passage.result = self._refs.exceptions.get(index, passage.result)
            if error:
                passage.fail(error)
                self._refs.amend(index, passage.result.jid, "stopped")
            context.run(passage.leave)
            escaped = escaped or passage.error
        if escaped:
            self._note(escaped, self._first if error else len(self._refs))
        return escaped
