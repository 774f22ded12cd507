"""A consumer with no worker around it, so that a test decides every exchange."""

from contextlib import asynccontextmanager

from fairkiq.core.outcome import Parcel
from fairkiq.core.registry import QueueSpec
from fairkiq.worker.settings import Settings


class Hand:
    def __init__(self, app, queues):
        self.terms = Settings(lease=600).terms(queues)
        self.consumer = app.store.backend().consumer(self.terms, self)
        self.exchange = self.consumer.exchange
        self.woken = False
        self.cancelled = []

    def joining(self, identity):
        self.identity = identity

    def wake(self):
        self.woken = True

    def cancel(self, tokens):
        self.cancelled += tokens

    async def lanes(self, payloads):
        return [None] * len(payloads)


@asynccontextmanager
async def consumer_of(app, **queues):
    hand = Hand(app, queues or {"a": QueueSpec(), "b": QueueSpec()})
    try:
        await hand.consumer.open()
        yield hand
    finally:
        await hand.consumer.close()
        async with leases_of(app) as leases:
            await leases.release(hand.identity, crashed=False)


@asynccontextmanager
async def leases_of(app):
    leases = app.store.backend().leases()
    try:
        yield leases
    finally:
        await leases.close()


def push(app, *lanes):
    """A job for each lane, whose payload is its position."""
    parcels = [Parcel(str(n), "job", str(n).encode(), lane) for n, lane in enumerate(lanes)]
    app.store.backend().producer.push(parcels)
