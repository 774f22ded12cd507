"""Enqueues that wait for a database transaction to commit."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from functools import partial
from typing import Protocol

from fairkiq.backends.protocol import StoreProducer
from fairkiq.client.ref import JobRef
from fairkiq.core.logger import log
from fairkiq.core.outcome import Parcel, Refusal

Action = Callable[[], None]
OnCommit = Callable[[Action], None]
"""Keeps an action until its transaction commits, and drops it at a rollback."""
Finder = Callable[[], Sequence[OnCommit]]
"""Gives the transactions that its caller is in."""


class Session(Protocol):
    """A series of transactions, which a block of the user's has told enqueues to follow."""

    def transactions(self) -> Sequence[OnCommit]: ...

    def when_settled(self, action: Callable[[bool], None]) -> None:
        """Call it once nothing waits here, with whether all that waited was done."""


sessions: ContextVar[tuple[Session, ...]] = ContextVar("fairkiq.sessions", default=())


def after_all(transactions: Sequence[OnCommit], action: Action) -> None:
    """Now, if there are none."""
    if not (left := len(transactions)):
        action()

    def one_has_committed() -> None:
        nonlocal left
        if not (left := left - 1):
            action()

    for on_commit in transactions:
        on_commit(one_has_committed)


class Deferral:
    """Stands in for the producer. All but the push has happened when its `push` returns."""

    def __init__(
        self,
        producer: StoreProducer,
        find: Callable[[], OnCommit | None],
        on_refusals: Callable[[list[Refusal]], None],
    ) -> None:
        self._on_refusals = on_refusals
        self._producer = producer
        self._find = find
        self.waiting: dict[str, Action | None] = {}
        """By jid, with what is to follow if the job is stored."""
        self.refs: dict[str, JobRef] = {}
        """By jid, for what the store will say of each."""

    def push(self, parcels: Sequence[Parcel]) -> list[Refusal]:
        at_once = self._defer(parcels)
        return self._producer.push(at_once) if at_once else []

    async def apush(self, parcels: Sequence[Parcel]) -> list[Refusal]:
        at_once = self._defer(parcels)
        return await self._producer.apush(at_once) if at_once else []

    def _defer(self, parcels: Sequence[Parcel]) -> Sequence[Parcel]:
        """Returns those that go at once. The caller's generator may have committed meanwhile."""
        if (on_commit := self._find()) is None:
            return parcels
        if waiting := [parcel for parcel in parcels if parcel.on_commit]:
            self._producer.vet_jobs(waiting)  # while its error can still roll the transaction back
            self.waiting |= {parcel.jid: None for parcel in waiting}
            on_commit(partial(self._commit, waiting))
        return [parcel for parcel in parcels if not parcel.on_commit]

    def _commit(self, parcels: list[Parcel]) -> None:
        try:
            refusals = self._producer.push(parcels)
        except Exception as error:
            error.add_note(
                f"The transaction has committed. Its enqueues from {parcels[0].name} "
                f"{parcels[0].jid} on were to follow."
            )
            raise
        for refusal in refusals:
            parcel = refusal.parcel
            self.waiting[parcel.jid] = None
            if ref := self.refs.get(parcel.jid):
                ref.jid, ref.enqueued, ref.reason = refusal.jid, False, refusal.reason
            if refusal.reason != "duplicate":
                log.warning(
                    "%s %s was refused at the commit: %s.", parcel.name, parcel.jid, refusal.reason
                )
        self._on_refusals(refusals)
        for parcel in parcels:
            if action := self.waiting[parcel.jid]:
                action()


deferring: ContextVar[Deferral | None] = ContextVar("fairkiq.deferring", default=None)
"""For client middleware, to which a job that waits for a commit looks enqueued."""
