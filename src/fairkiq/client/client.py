"""Enqueues calls. Sync and async differ only in how a shipment is pushed."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from fairkiq.backends.protocol import Producer
from fairkiq.client.call import Call
from fairkiq.client.packing import Packer
from fairkiq.client.ref import JobRef
from fairkiq.client.shipment import Shipment
from fairkiq.core.errors import ArgumentError
from fairkiq.core.middleware import Chain
from fairkiq.core.text import show

if TYPE_CHECKING:
    from fairkiq.policy.engine import Engine


class Client:
    def __init__(self, packer: Packer, middleware: Chain, producer: Callable[[], Producer]) -> None:
        self.packer = packer
        self._middleware = middleware
        self._producer = producer
        self.policy: Engine | None = None

    def enqueue(self, calls: Iterable[Call], strict: bool = False) -> list[JobRef]:
        """With `strict`, a job that is denied raises."""
        producer = self._producer()
        refs: list[JobRef] = []
        for shipment in self._shipments(calls, refs):
            with shipment:
                if self.policy:
                    shipment.refuse(self.policy.screen(shipment.parcels), "denied")
                if shipment.parcels:
                    shipment.refuse(producer.push(shipment.parcels), "backlog")
            if strict and shipment.denial:
                raise shipment.denial
        return refs

    async def aenqueue(self, calls: Iterable[Call], strict: bool = False) -> list[JobRef]:
        producer = self._producer()
        refs: list[JobRef] = []
        for shipment in self._shipments(calls, refs):
            with shipment:
                if self.policy:
                    shipment.refuse(await self.policy.ascreen(shipment.parcels), "denied")
                if shipment.parcels:
                    shipment.refuse(await producer.apush(shipment.parcels), "backlog")
            if strict and shipment.denial:
                raise shipment.denial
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
            shipment.abort(error)
            raise
        if shipment.parcels:
            yield shipment
