"""Locks, records and batches for recorded jobs. With no clock and no retries, little is left."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future

from msgspec import Struct, field, structs

from fairkiq.features.batches.status import BatchStatus
from fairkiq.job.header import Header
from fairkiq.job.outcome import EncodedJob, Rejection
from fairkiq.job.payload import RawFields
from fairkiq.job.status import ENDINGS, Ending, Record, State


def header_in(payload: bytes) -> Header:
    return Header.parse(RawFields(payload).get("fairkiq")["ties"])


class _Batch(Struct):
    status: BatchStatus
    parent: str | None
    callbacks: dict[str, EncodedJob] = field(default_factory=dict)

    def count(self, **changes: int) -> None:
        sums = {name: getattr(self.status, name) + change for name, change in changes.items()}
        self.status = structs.replace(self.status, **sums)


class FakeState:
    """`enqueue` records a callback, and `withdraw` takes a job out by its jid, if it waits."""

    def __init__(
        self, enqueue: Callable[[EncodedJob], object], withdraw: Callable[[str], EncodedJob | None]
    ) -> None:
        self._enqueue = enqueue
        self._withdraw = withdraw
        self._locks: dict[str, str] = {}
        self._records: dict[str, Record] = {}
        self._batches: dict[str, _Batch] = {}

    def admit(self, encoded: EncodedJob, is_full: bool) -> Rejection | None:
        header = header_in(encoded.payload) if encoded.has_header else Header(encoded.jid)
        if header.batch and not self._is_joinable(header.batch):
            return Rejection(encoded, "batch", encoded.jid)
        owner = self._locks.get(header.lock)
        if owner and header.until != "last":
            return Rejection(encoded, "duplicate", owner)
        if is_full and not owner:
            return Rejection(encoded, "backlog", encoded.jid)
        if header.lock:
            self._locks[header.lock] = header.jid
        if header.track:
            state: State = "scheduled" if encoded.delay or encoded.at else "waiting"
            self._records[header.jid] = Record(state, encoded.lane.tenant)
        if header.batch:
            self._batches[header.batch].count(total=1, unrun=1)
        if owner and (replaced := self._withdraw(owner)):
            self.finish(replaced, "replaced")
        return None

    def move(self, encoded: EncodedJob, state: State) -> None:
        header = header_in(encoded.payload)
        if state == "running" and header.until != "done":
            self._unlock(header)
        elif state == "held" and header.until == "start":
            self._locks.setdefault(header.lock, header.jid)
        self.amend(header.jid, state=state)

    def amend(self, jid: str, **changes: object) -> None:
        if jid in self._records:
            self._records[jid] = structs.replace(self._records[jid], **changes)

    def finish(self, encoded: EncodedJob, ending: Ending, report: bytes | None = None) -> None:
        self._unlock(header := header_in(encoded.payload))
        self.amend(header.jid, state=ending, report=report)
        if header.batch:
            self._member_ended(header.batch, ending)

    def _unlock(self, header: Header) -> None:
        if self._locks.get(header.lock) == header.jid:
            del self._locks[header.lock]

    # As a store's records.

    def read(self, jid: str) -> Record:
        return self._records.get(jid, Record())

    def expect(self, jid: str) -> Future[None]:
        return Future()

    def watch(self, jid: str) -> Record:
        if (record := self.read(jid)).state not in {*ENDINGS, "unknown"}:
            raise AssertionError(f"Job {jid} is {record.state}. Run it before you wait for it.")
        return record

    def note(self, jid: str, name: str, value: bytes) -> None:
        self.amend(jid, notes={**self.read(jid).notes, name: value})

    def cancel(self, jid: str) -> State:
        if jid in self._records and (encoded := self._withdraw(jid)):
            self.finish(encoded, "cancelled")
        return self.read(jid).state

    # As a store's batches.

    def open(
        self,
        batch: str,
        description: str,
        parent: str | None,
        callbacks: Mapping[str, EncodedJob],
        tenant: str | None,
    ) -> bool:
        if parent and not self._is_joinable(parent):
            return False
        self._batches[batch] = _Batch(BatchStatus(0, description=description), None, {**callbacks})
        return True

    def close(self, batch: str, aborted: bool, parent: str | None) -> None:
        if aborted:
            self.abort(batch)
        if (found := self._batches.get(batch)) and not found.status.closed:
            found.status = structs.replace(found.status, closed=True)
            if parent and self._is_joinable(parent):
                found.parent = parent
                self._batches[parent].count(total=1, unrun=1)
            self._advance(found)

    def abort(self, batch: str) -> None:
        if self._is_joinable(batch):
            self._batches[batch].status = structs.replace(self._batches[batch].status, aborted=True)

    def status(self, batch: str) -> BatchStatus | None:
        return found.status if (found := self._batches.get(batch)) else None

    def _is_joinable(self, batch: str) -> bool:
        return batch in self._batches and not self._batches[batch].status.complete

    def _member_ended(self, batch: str, ending: Ending) -> None:
        count = {"failed": "dead", "cancelled": "cancelled"}.get(ending, "succeeded")
        self._batches[batch].count(unrun=-1, **{count: 1})
        self._advance(self._batches[batch])

    def _advance(self, batch: _Batch) -> None:
        if not batch.status.closed:
            return
        batch.status = status = structs.replace(batch.status, complete=not batch.status.unrun)
        due = {
            "on_death": status.dead or status.cancelled,
            "on_complete": status.complete,
            "on_success": status.successful,
        }
        for event, is_due in due.items():
            if is_due and event in batch.callbacks:
                self._enqueue(batch.callbacks.pop(event))
        if status.complete and batch.parent:
            bad: Ending = "failed" if status.dead else "cancelled"
            self._member_ended(batch.parent, "done" if status.successful else bad)
