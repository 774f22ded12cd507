"""The jobs of one atomic push, each waiting inside its client middleware for the result."""

from contextvars import Context, copy_context

from fairkiq.backends.protocol import MAX_PUSH_BYTES, MAX_PUSH_JOBS
from fairkiq.client.call import Call
from fairkiq.client.packing import Packer
from fairkiq.client.ref import JobRef
from fairkiq.client.refs import Refs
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


class Shipment:
    """Use it as a context manager around the push."""

    def __init__(self, packer: Packer, chain: Chain, refs: Refs, batch: str | None) -> None:
        self._packer = packer
        self._layers = chain.layers
        self._only_watched = chain.layers == chain.watchers
        self._refs = refs
        self._batch = batch
        self._first = refs.size
        self._size = 0
        self._waiting: list[tuple[int, Context, Passage]] = []
        self._positions: list[int] = []
        self.parcels: list[Parcel] = []
        self.denial: Denied | None = None

    def add(self, call: Call) -> bool:
        """Returns whether the shipment is now full."""
        refs, position = self._refs, self._refs.size
        job = self._packer.job(call, jid := refs.jid(position))
        job.batch = call.callback_for or self._batch
        if not self._layers:
            parcel = self._packer.parcel(call, job)
        else:
            # Many jobs wait at their yield together. None may see what another's layers set.
            context, passage = copy_context(), Passage()
            passed = context.run(self._descend, passage, call, job)
            if passed is None or passed.jid != jid:
                refs.amend(position, job.jid, None if passed else "stopped")
            if passed is None:
                refs.size += 1
                return False
            parcel = passed
            self._waiting.append((position, context, passage))
        refs.size += 1
        self._positions.append(position)
        self.parcels.append(parcel)
        self._size += len(parcel.payload)
        return len(self.parcels) >= MAX_PUSH_JOBS or self._size >= MAX_PUSH_BYTES

    def _descend(self, passage: Passage, call: Call, job: Job) -> Parcel | None:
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
        if passage.error:
            raise passage.error
        return None

    def deny(self, parcels: list[Parcel]) -> None:
        self.refuse([Refusal(parcel, "denied", parcel.jid) for parcel in parcels])

    def refuse(self, refusals: list[Refusal]) -> None:
        if not refusals:
            return
        aboard = dict(zip(map(id, self.parcels), self._positions, strict=True))
        for refusal in refusals:
            self._refs.amend(aboard.pop(id(refusal.parcel)), refusal.jid, refusal.reason)
        self.parcels = [parcel for parcel in self.parcels if id(parcel) in aboard]
        self._positions = list(aboard.values())
        parcel, reason = refusals[0].parcel, refusals[0].reason
        if why := _DENIALS.get(reason):
            self.denial = Denied(why.format(parcel.name, show(parcel.lane.tenant)), reason)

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
                self._refs.amend(index, passage.result.jid, "stopped")
            context.run(passage.leave)
            escaped = escaped or passage.error
        if escaped:
            self._note(escaped, self._first if error else len(self._refs))
        return escaped
