"""Pushes jobs. Each connection numbers its pushes, so Redis can tell a resend from a new one."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from copy import copy
from functools import partial

from fairkiq.backends.protocol import MAX_PUSH_BYTES, MAX_PUSH_JOBS
from fairkiq.backends.redis.address import Address
from fairkiq.backends.redis.connection import AsyncLink, Serial
from fairkiq.backends.redis.groups import groups_of, refusals_in
from fairkiq.backends.redis.pool import Pool
from fairkiq.backends.redis.resends import Resends
from fairkiq.backends.redis.scripts import Command, Script, Scripts
from fairkiq.backends.replies import uncertain
from fairkiq.core.errors import StoreError
from fairkiq.core.forks import PerProcess
from fairkiq.core.outcome import Parcel, Refusal


class RedisProducer:
    def __init__(self, address: Address, pool: Pool, scripts: Scripts) -> None:
        self._address = address
        self._pool = pool
        self._script = scripts.push
        self._combiners = PerProcess(dict[asyncio.AbstractEventLoop, _Combiner])

    def push(self, parcels: Sequence[Parcel]) -> list[Refusal]:
        link = self._pool.take()
        try:
            command = _command(self._script, link.serial, parcels)
            try:
                reply = link.run(command, True)
            except StoreError as first:
                resends = Resends(self._address.failover_timeout)
                try:
                    reply = resends.persist(first, partial(link.run, command, True))
                except StoreError as error:
                    raise uncertain(error, parcels) if resends.in_doubt else error from None
        finally:
            self._pool.give_back(link)
        return refusals_in(reply, parcels) if reply else []

    async def apush(self, parcels: Sequence[Parcel]) -> list[Refusal]:
        combiners, loop = self._combiners.get(), asyncio.get_running_loop()
        if (combiner := combiners.get(loop)) is None:
            for closed in [old for old in list(combiners) if old.is_closed()]:
                combiners.pop(closed, None)
            combiner = combiners[loop] = _Combiner(self._address, self._script)
            await anext(combiner.lifetime)
        return await combiner.push(parcels)

    def vet_jobs(self, parcels: Sequence[Parcel]) -> None:
        pass

    def close(self) -> None:
        self._combiners.get().clear()


def _command(script: Script, serial: Serial, parcels: Sequence[Parcel]) -> Command:
    return script(*serial.next(), *groups_of(parcels))


async def _close_with_loop(link: AsyncLink) -> AsyncGenerator[None]:
    """A loop finalises an async generator that is dropped, or as it ends. It has no other hook."""
    try:
        yield
    finally:
        await link.close()


_Push = tuple[Sequence[Parcel], asyncio.Future[list[Refusal]]]


class _Combiner:
    """One event loop's pushes. Those that arrive during a round trip share the next one."""

    def __init__(self, address: Address, script: Script) -> None:
        self._link = link = AsyncLink(address)
        self._failover_timeout = address.failover_timeout
        self._script = script
        self._serial = Serial()
        self._waiting: deque[_Push] = deque()
        self._flusher: asyncio.Task[None] | None = None
        self.lifetime = _close_with_loop(link)

    def push(self, parcels: Sequence[Parcel]) -> asyncio.Future[list[Refusal]]:
        loop = asyncio.get_running_loop()
        refused = loop.create_future()
        self._waiting.append((parcels, refused))
        if self._flusher is None or self._flusher.done():
            self._flusher = loop.create_task(self._flush(), name="fairkiq-push")
        return refused

    async def _flush(self) -> None:
        while pushes := self._next():
            try:
                await self._send(pushes)
            except asyncio.CancelledError:
                for _, refused in (*pushes, *self._waiting):
                    refused.cancel()
                raise

    async def _send(self, pushes: list[_Push]) -> None:
        everything = [parcel for parcels, _ in pushes for parcel in parcels]
        resends = None
        try:
            command = _command(self._script, self._serial, everything)
            send = partial(self._link.run, command, replicated=True)
            try:
                reply = await send()
            except StoreError as first:
                resends = Resends(self._failover_timeout)
                reply = await resends.apersist(first, send)
        except Exception as error:
            lost = resends and resends.in_doubt
            for parcels, refused in pushes:
                if not refused.done():
                    refused.set_exception(uncertain(error, parcels) if lost else copy(error))
            return
        over = {id(refusal.parcel): refusal for refusal in refusals_in(reply, everything)}
        for parcels, refused in pushes:
            if not refused.done():
                refused.set_result([over[id(parcel)] for parcel in parcels if id(parcel) in over])

    def _next(self) -> list[_Push]:
        pushes, jobs, size = [], 0, 0
        while self._waiting and jobs < MAX_PUSH_JOBS and size < MAX_PUSH_BYTES:
            parcels, refused = self._waiting.popleft()
            if not refused.cancelled():
                pushes.append((parcels, refused))
                jobs += len(parcels)
                size += sum(len(parcel.payload) for parcel in parcels)
        return pushes
