"""Enqueues calls. Sync and async differ only in how a shipment is pushed."""

from collections.abc import Callable, Iterable, Iterator

from fairkiq.backends.protocol import Producer
from fairkiq.client.call import Call
from fairkiq.client.packing import Packer
from fairkiq.client.ref import JobRef
from fairkiq.client.shipment import Shipment
from fairkiq.core.errors import ArgumentError
from fairkiq.core.middleware import Chain
from fairkiq.core.text import show


class Client:
    def __init__(self, packer: Packer, middleware: Chain, producer: Callable[[], Producer]) -> None:
        self.packer = packer
        self._middleware = middleware
        self._producer = producer

    def enqueue(self, calls: Iterable[Call]) -> list[JobRef]:
        producer = self._producer()
        refs: list[JobRef] = []
        for shipment in self._shipments(calls, refs):
            with shipment:
                producer.push(shipment.parcels)
        return refs

    async def aenqueue(self, calls: Iterable[Call]) -> list[JobRef]:
        producer = self._producer()
        refs: list[JobRef] = []
        for shipment in self._shipments(calls, refs):
            with shipment:
                await producer.apush(shipment.parcels)
        return refs

    def _shipments(self, calls: Iterable[Call], refs: list[JobRef]) -> Iterator[Shipment]:
        shipment = Shipment(self.packer, self._middleware.layers, refs)
        try:
            for call in calls:
                if type(call) is not Call or call.packer is not self.packer:
                    raise ArgumentError(
                        f"enqueue_many takes job.bind(...) of this app's jobs, not {show(call)}."
                    )
                if shipment.add(call):
                    full, shipment = shipment, Shipment(self.packer, self._middleware.layers, refs)
                    yield full
        except GeneratorExit:
            raise
        except BaseException as error:
            shipment.settle(error)
            raise
        if shipment.parcels:
            yield shipment
