"""Enqueues calls. Sync and async differ only in how a shipment is pushed."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Protocol

from fairkiq.backends.protocol import Producer, StoreProducer
from fairkiq.client.batch import Batch, entered, surrounding_batch
from fairkiq.client.call import Call
from fairkiq.client.deferral import Action, Deferral, Finder, OnCommit, after_all, sessions
from fairkiq.client.packing import Packer
from fairkiq.client.ref import JobRef
from fairkiq.client.refs import JID_BYTES, Refs
from fairkiq.client.shipment import Shipment, denial_for, denials, first_denial
from fairkiq.client.tracker import Tracker
from fairkiq.core.middleware import Chain
from fairkiq.core.outcome import Parcel, Refusal

if TYPE_CHECKING:
    from fairkiq.policy.engine import Engine


class Sequel(Protocol):
    """What follows each enqueue in the testing kit."""

    def run_new(self) -> None: ...

    async def arun_new(self) -> None: ...


class Client:
    def __init__(
        self,
        packer: Packer,
        middleware: Chain,
        producer: Callable[[], StoreProducer],
        tracker: Tracker,
    ) -> None:
        self.packer = packer
        self.tracker = tracker
        self._middleware = middleware
        self._producer = producer
        self.policy: Engine | None = None
        self.finders: tuple[Finder, ...] = ()
        self.sequel: Sequel | None = None
        self.test_commits: list[Action] = []
        """The testing kit calls these before it looks, for transactions that a test holds open."""

    def enqueue_one(self, call: Call) -> JobRef:
        producer = self._route(None)
        if not (parcels := self._unaccompanied(call, producer)):
            return self.enqueue((call,), True, producer)[0]
        denied = self.policy and self.policy.screen(parcels)
        return self._ref(parcels[0], denials(denied) if denied else producer.push(parcels))

    async def aenqueue_one(self, call: Call) -> JobRef:
        producer = self._route(None)
        if not (parcels := self._unaccompanied(call, producer)):
            return (await self.aenqueue((call,), True, producer))[0]
        denied = self.policy and await self.policy.ascreen(parcels)
        return self._ref(parcels[0], denials(denied) if denied else await producer.apush(parcels))

    def enqueue(
        self, calls: Iterable[Call], strict: bool = False, instead: Producer | None = None
    ) -> Refs:
        """With `strict`, a job that is denied raises."""
        producer, refs = self._route(instead), Refs(self.tracker)
        for shipment in self._shipments(calls, refs, producer):
            with shipment:
                if self.policy:
                    shipment.refuse(denials(self.policy.screen(shipment.parcels)))
                if shipment.parcels:
                    shipment.refuse(producer.push(shipment.parcels))
            if strict and shipment.denial:
                raise shipment.denial
            if shipment.denial and (batch := surrounding_batch(self)):
                batch.note_refusal(shipment.denial)
        if type(producer) is Deferral and producer.waiting:
            producer.refs = refs.pinned()
        if self.sequel:
            self.sequel.run_new()
        return refs

    async def aenqueue(
        self, calls: Iterable[Call], strict: bool = False, instead: Producer | None = None
    ) -> Refs:
        producer, refs = self._route(instead), Refs(self.tracker)
        for shipment in self._shipments(calls, refs, producer):
            with shipment:
                if self.policy:
                    shipment.refuse(denials(await self.policy.ascreen(shipment.parcels)))
                if shipment.parcels:
                    shipment.refuse(await producer.apush(shipment.parcels))
            if strict and shipment.denial:
                raise shipment.denial
            if shipment.denial and (batch := surrounding_batch(self)):
                batch.note_refusal(shipment.denial)
        if type(producer) is Deferral and producer.waiting:
            producer.refs = refs.pinned()
        if self.sequel:
            await self.sequel.arun_new()
        return refs

    def when_committed(self, action: Action, in_sessions: bool = True) -> None:
        """Now, outside a transaction."""
        transactions = self._transactions(in_sessions)
        after_all(transactions, partial(self.act_late, action) if transactions else action)

    def act_late(self, action: Action) -> None:
        action()
        if self.sequel:
            self.sequel.run_new()

    def _transactions(self, in_sessions: bool = False) -> list[OnCommit]:
        found = [on_commit for find in self.finders for on_commit in find()]
        if in_sessions:
            found += (on_commit for one in sessions.get() for on_commit in one.transactions())
        return found

    def _route(self, instead: Producer | None) -> Producer:
        producer = self._producer()  # in any case, since it sets the process up
        if instead is None and (sessions.get() or (self.finders and self._transactions())):
            return Deferral(
                producer, self._on_commit, partial(_tell_of_refusals, surrounding_batch(self))
            )
        return instead or producer

    def _on_commit(self) -> OnCommit | None:
        for batch in entered.get():
            batch.expect_members()
        return self.when_committed if self._transactions(in_sessions=True) else None

    def prepare(self, calls: Iterable[Call], strict: bool = False) -> list[Parcel]:
        """All of an enqueue but the push, for jobs that the store will enqueue itself."""
        self.enqueue(calls, strict, tray := _Tray())
        return tray.parcels

    async def aprepare(self, calls: Iterable[Call], strict: bool = False) -> list[Parcel]:
        await self.aenqueue(calls, strict, tray := _Tray())
        return tray.parcels

    def _shipments(
        self, calls: Iterable[Call], refs: Refs, producer: Producer
    ) -> Iterator[Shipment]:
        batch = found.id if entered.get() and (found := surrounding_batch(self)) else None
        deferral = producer if type(producer) is Deferral else None
        numbered, more = zip(calls, refs.jids(), strict=False), True
        while more:
            shipment = Shipment(self.packer, self._middleware, refs, batch, deferral)
            more = shipment.load(numbered)
            if shipment.parcels:
                yield shipment

    def _unaccompanied(self, call: Call, producer: Producer) -> list[Parcel]:
        """Its parcel, unless middleware, a test, a batch or a transaction needs a shipment."""
        if self._middleware.layers or self.sequel or entered.get() or type(producer) is Deferral:
            return []
        return [self.packer.parcel(call, self.packer.job(call, os.urandom(JID_BYTES).hex()))]

    def _ref(self, parcel: Parcel, refusals: list[Refusal]) -> JobRef:
        if not refusals:
            return JobRef(parcel.jid, True, None, self.tracker)
        if denial := denial_for(refusals[0]):
            raise denial
        return JobRef(refusals[0].jid, False, refusals[0].reason, self.tracker)


def _tell_of_refusals(batch: Batch | None, refusals: list[Refusal]) -> None:
    if batch:
        batch.note_late_refusal(first_denial(refusals))


class _Tray:
    def __init__(self) -> None:
        self.parcels: list[Parcel] = []

    def push(self, parcels: Sequence[Parcel]) -> list[Refusal]:
        self.parcels += parcels
        return []

    async def apush(self, parcels: Sequence[Parcel]) -> list[Refusal]:
        return self.push(parcels)
