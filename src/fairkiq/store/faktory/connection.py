"""Two thin ways to send commands, which raise fairkiq's errors and never resend on their own."""

import asyncio
import select
import socket
from collections.abc import Callable, Sequence

from fairkiq.store.faktory import protocol
from fairkiq.store.faktory.address import FaktoryAddress
from fairkiq.store.faktory.protocol import HungUp, Reply

CHUNK = 1 << 16

Hear = Callable[[Reply], object]


class FaktoryConnection:
    """One connection, for one thread at a time."""

    def __init__(self, address: FaktoryAddress) -> None:
        self._address = address
        self._socket: socket.socket | None = None

    def run(self, command: bytes) -> Reply:
        sent = False
        try:
            # A push cannot be repeated, so find out first if the server has hung up.
            if self._socket is None or self._news.poll(0):
                self.close()
                self._connect()
            assert self._socket
            sent = True
            self._socket.sendall(command)
            return self._read(self._socket)
        except BaseException as error:
            self.close()  # a reply may still be on its way
            if isinstance(error, protocol.FAILURES):
                raise protocol.translate(error, self._address, sent) from None
            raise

    def _connect(self) -> None:
        address = self._address
        self._socket = connection = socket.create_connection(
            (address.host, address.port), address.timeout
        )
        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if address.tls:
            self._socket = connection = address.tls.wrap_socket(
                connection, server_hostname=address.host
            )
        self._reader = protocol.new_reader()
        self._news = select.poll()
        self._news.register(connection, select.POLLIN)
        connection.sendall(protocol.hello(self._read(connection), address, None))
        protocol.check_welcome(self._read(connection), address)

    def _read(self, connection: socket.socket) -> Reply:
        while (reply := self._reader.gets()) is False:
            if not (data := connection.recv(CHUNK)):
                raise HungUp
            self._reader.feed(data)
        return protocol.checked(reply)

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None


class AsyncFaktoryConnection:
    """One connection of a worker, for one task at a time."""

    def __init__(self, address: FaktoryAddress, worker: tuple[str, int, str]) -> None:
        self._address = address
        self._worker = worker
        self._stream: _Stream | None = None

    async def run(self, command: bytes) -> Reply:
        replies: list[Reply] = []
        await self.run_many([command], replies.append)
        return replies[0]

    async def run_many(self, commands: Sequence[bytes], hear: Hear) -> None:
        """Send them in one write. `hear` gets each reply as it comes."""
        sent = False
        try:
            if self._stream is None or self._stream.failure:
                await self._connect()
            assert self._stream
            sent = True
            await self._stream.ask(commands, hear, self._address.timeout + protocol.FETCH_WAITS)
        except BaseException as error:
            self.close()
            if isinstance(error, protocol.FAILURES):
                raise protocol.translate(error, self._address, sent) from None
            raise

    async def _connect(self) -> None:
        self.close()
        address, loop = self._address, asyncio.get_running_loop()
        async with asyncio.timeout(address.timeout):
            _, stream = await loop.create_connection(
                _Stream, address.host, address.port, ssl=address.tls
            )
        self._stream = stream
        replies: list[Reply] = []
        await stream.ask([b""], replies.append, address.timeout)  # the server speaks first
        hello = protocol.hello(replies.pop(), address, self._worker)
        await stream.ask([hello], replies.append, address.timeout)
        protocol.check_welcome(replies.pop(), address)

    def close(self) -> None:
        if self._stream:
            self._stream.transport.abort()
            self._stream = None


class _Stream(asyncio.Protocol):
    """Replies come in several pieces, so its task is woken only when all of them are in."""

    def __init__(self) -> None:
        self._reader = protocol.new_reader()
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[None] | None = None
        self._owed = 0
        self.failure: Exception | None = None

    async def ask(self, commands: Sequence[bytes], hear: Hear, timeout: float) -> None:
        self._owed, self._check_reply = len(commands), hear
        if not self.failure:
            self.transport.write(b"".join(commands))
        self.data_received(b"")  # the greeting may be here already
        # Two halves: after a job has blocked the loop, the timer can fire ahead of the reply that
        # came meanwhile, and giving up on that reply would strand its job.
        silences = 0
        while owed := self._owed:
            if self.failure or silences == 2:
                raise self.failure or TimeoutError
            self._waiter = self._loop.create_future()
            timer = self._loop.call_later(timeout / 2, self._wake)
            try:
                await self._waiter
            finally:
                timer.cancel()
            silences = silences + 1 if self._owed == owed else 0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport: asyncio.Transport = transport  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        try:
            self._reader.feed(data)
            while self._owed and (reply := self._reader.gets()) is not False:
                self._check_reply(protocol.checked(reply))
                self._owed -= 1
        except Exception as error:
            self.failure = error
        if self.failure or not self._owed:
            self._wake()

    def connection_lost(self, error: Exception | None) -> None:
        self.failure = self.failure or error or HungUp()
        self._wake()

    def _wake(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)
