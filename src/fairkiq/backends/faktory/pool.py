"""The connections on which threads run commands."""

from fairkiq.backends.faktory.address import Address
from fairkiq.backends.faktory.connection import Link
from fairkiq.backends.faktory.dialect import Refusal, read
from fairkiq.backends.pool import LinkPool
from fairkiq.core.errors import StoreError


class Pool(LinkPool[Link]):
    def __init__(self, address: Address) -> None:
        super().__init__(lambda: Link(address))
        self.name = address.name

    def ask[T](self, command: bytes, kind: type[T]) -> T:
        return read(self.run(command), kind, self.name)

    def run(self, command: bytes) -> bytes:
        link = self.take()
        try:
            reply = link.run(command)
        finally:
            self.give_back(link)
        if isinstance(reply, Refusal):
            raise StoreError(f"Faktory at {self.name} refused a command: {reply}.")
        return reply or b""
