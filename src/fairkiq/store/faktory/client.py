"""The connections on which threads run commands."""

from fairkiq.job.errors import StoreError
from fairkiq.store.faktory.address import FaktoryAddress
from fairkiq.store.faktory.connection import FaktoryConnection
from fairkiq.store.faktory.protocol import ErrorReply, read
from fairkiq.store.pool import ConnectionPool


class FaktoryClient(ConnectionPool[FaktoryConnection]):
    def __init__(self, address: FaktoryAddress) -> None:
        super().__init__(lambda: FaktoryConnection(address))
        self.name = address.name

    def ask[T](self, command: bytes, kind: type[T]) -> T:
        return read(self.run(command), kind, self.name)

    def run(self, command: bytes) -> bytes:
        connection = self.take()
        try:
            reply = connection.run(command)
        finally:
            self.give_back(connection)
        if isinstance(reply, ErrorReply):
            raise StoreError(f"Faktory at {self.name} refused a command: {reply}.")
        return reply or b""
