"""Two thin ways to send commands, which raise fairkiq's errors and never resend on their own."""

import asyncio
import select
import socket
from collections.abc import Iterator
from contextlib import contextmanager

from fairkiq.backends.faktory import dialect
from fairkiq.backends.faktory.address import Address
from fairkiq.backends.faktory.dialect import HungUp, Reply

CHUNK = 1 << 16


class Link:
    """One connection, for one thread at a time."""

    def __init__(self, address: Address) -> None:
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
            if isinstance(error, dialect.FAILURES):
                raise dialect.translate(error, self._address, sent) from None
            raise

    def _connect(self) -> None:
        address = self._address
        self._socket = link = socket.create_connection(
            (address.host, address.port), address.timeout
        )
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if address.tls:
            self._socket = link = address.tls.wrap_socket(link, server_hostname=address.host)
        self._reader = dialect.new_reader()
        self._news = select.poll()
        self._news.register(link, select.POLLIN)
        link.sendall(dialect.hello(self._read(link), address, None))
        dialect.check_welcome(self._read(link), address)

    def _read(self, link: socket.socket) -> Reply:
        while (reply := self._reader.gets()) is False:
            if not (data := link.recv(CHUNK)):
                raise HungUp
            self._reader.feed(data)
        return dialect.checked(reply)

    def close(self) -> None:
        if self._socket:
            self._socket.close()
            self._socket = None


class AsyncLink:
    """One connection of a worker, for one task at a time. It can have many commands under way."""

    def __init__(self, address: Address, worker: tuple[str, int, str]) -> None:
        self._address = address
        self._worker = worker
        self._stream: _Stream | None = None

    async def run(self, command: bytes) -> Reply:
        await self.send(command)
        return await self.read()

    async def send(self, commands: bytes) -> None:
        if self._stream is None or self._stream.failure:
            with self._translating(sent=False):
                await self._connect()
        assert self._stream
        self._stream.transport.write(commands)

    async def read(self) -> Reply:
        """The reply to the oldest command that has had none."""
        assert self._stream
        with self._translating(sent=True):
            return await self._stream.read(self._address.timeout + dialect.FETCH_WAITS)

    async def _connect(self) -> None:
        self.close()
        address, loop = self._address, asyncio.get_running_loop()
        async with asyncio.timeout(address.timeout):
            _, stream = await loop.create_connection(
                _Stream, address.host, address.port, ssl=address.tls
            )
        self._stream = stream
        greeting = await stream.read(address.timeout)
        stream.transport.write(dialect.hello(greeting, address, self._worker))
        dialect.check_welcome(await stream.read(address.timeout), address)

    @contextmanager
    def _translating(self, sent: bool) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.close()
            if isinstance(error, dialect.FAILURES):
                raise dialect.translate(error, self._address, sent) from None
            raise

    def close(self) -> None:
        if self._stream:
            self._stream.transport.abort()
            self._stream = None


class _Stream(asyncio.Protocol):
    def __init__(self) -> None:
        self._reader = dialect.new_reader()
        self._loop = asyncio.get_running_loop()
        self._waiter: asyncio.Future[bool] | None = None
        self.failure: Exception | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport: asyncio.Transport = transport  # type: ignore[assignment]

    def data_received(self, data: bytes) -> None:
        self._reader.feed(data)
        self._wake(True)

    def connection_lost(self, error: Exception | None) -> None:
        self.failure = error or HungUp()
        self._wake(True)

    def _wake(self, in_time: bool) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(in_time)

    async def read(self, timeout: float) -> Reply:
        # Two halves: after a job has blocked the loop, the timer can fire ahead of the reply that
        # came meanwhile, and giving up on that reply would strand its job.
        silences = 0
        while (reply := self._reader.gets()) is False:
            if self.failure:
                raise self.failure
            if silences == 2:
                raise TimeoutError
            self._waiter = self._loop.create_future()
            timer = self._loop.call_later(timeout / 2, self._wake, False)
            try:
                silences = 0 if await self._waiter else silences + 1
            finally:
                timer.cancel()
        return dialect.checked(reply)
