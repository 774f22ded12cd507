"""A consumer with no worker around it, so that a test decides every ack and claim."""

from contextlib import asynccontextmanager

from fairkiq.job.catalog import QueueSpec
from fairkiq.job.outcome import EncodedJob
from fairkiq.worker.settings import Settings


class ManualWorker:
    def __init__(self, app, queues, slots, spare):
        self.config = Settings(concurrency=slots, spare_slots=spare, lease=600).config(queues)
        self.consumer = app.store.get().consumer(self.config, self)
        self.ack_and_claim = self.consumer.ack_and_claim
        self.woken = False
        self.cancelled = []

    def joining(self, identity):
        self.identity = identity

    def wake(self):
        self.woken = True

    def cancel(self, tokens):
        self.cancelled += tokens


@asynccontextmanager
async def consumer_of(app, slots=10, spare=0, **queues):
    worker = ManualWorker(app, queues or {"a": QueueSpec(), "b": QueueSpec()}, slots, spare)
    try:
        await worker.consumer.open()
        yield worker
    finally:
        await worker.consumer.close()
        async with leases_of(app) as leases:
            await leases.release(worker.identity, crashed=False)


@asynccontextmanager
async def leases_of(app):
    leases = app.store.get().leases()
    try:
        yield leases
    finally:
        await leases.close()


def push(app, *lanes):
    """A job for each lane, whose payload is its position."""
    jobs = [EncodedJob(str(n), "job", str(n).encode(), lane) for n, lane in enumerate(lanes)]
    app.store.get().producer.push(jobs)
