"""Pushes jobs. Each connection numbers its pushes, so Redis can tell a resend from a new one."""

import asyncio
import os
from collections import deque
from collections.abc import AsyncGenerator, Sequence
from copy import copy
from itertools import groupby
from operator import attrgetter
from queue import SimpleQueue

from fairkiq.backends.redis.address import Address
from fairkiq.backends.redis.connection import AsyncLink, Link, ReplyLost
from fairkiq.backends.redis.keys import lane_id
from fairkiq.backends.redis.scripts import Argument, Command, Script, Scripts
from fairkiq.core.errors import EnqueueUncertain, StoreError
from fairkiq.core.outcome import Parcel

MAX_CONNECTIONS = 64
MAX_COMBINED_JOBS = 1000
MAX_COMBINED_BYTES = 1_000_000

_destination = attrgetter("lane", "remote", "delay", "at")


class RedisProducer:
    def __init__(self, address: Address, scripts: Scripts) -> None:
        self._address = address
        self._script = scripts.push
        self._reset()

    def _reset(self) -> None:
        self._pid = os.getpid()
        self._idle: list[tuple[Link, _Sender]] = []
        self._permits: SimpleQueue[None] = SimpleQueue()
        for _ in range(MAX_CONNECTIONS):
            self._permits.put(None)
        self._combiners: dict[asyncio.AbstractEventLoop, _Combiner] = {}

    def push(self, parcels: Sequence[Parcel]) -> None:
        if self._pid != os.getpid():
            self._reset()  # a forked child would read its parent's replies
        self._permits.get()
        try:
            link, sender = self._take()
            command = sender.command(parcels)
            try:
                link.run(command)
            except ReplyLost:
                try:
                    link.run(command)
                except StoreError as error:
                    raise _uncertain(error, parcels) from None
            finally:
                self._idle.append((link, sender))
        finally:
            self._permits.put(None)

    def _take(self) -> "tuple[Link, _Sender]":
        try:
            return self._idle.pop()
        except IndexError:
            return Link(self._address), _Sender(self._script)

    async def apush(self, parcels: Sequence[Parcel]) -> None:
        if self._pid != os.getpid():
            self._reset()
        loop = asyncio.get_running_loop()
        if (combiner := self._combiners.get(loop)) is None:
            for closed in [old for old in list(self._combiners) if old.is_closed()]:
                self._combiners.pop(closed, None)
            combiner = _Combiner(AsyncLink(self._address), _Sender(self._script))
            self._combiners[loop] = combiner
            await anext(combiner.lifetime)
        await combiner.push(parcels)

    def close(self) -> None:
        idle = self._idle if self._pid == os.getpid() else []
        self._reset()
        for link, _ in idle:
            link.close()


class _Sender:
    def __init__(self, script: Script) -> None:
        self._script = script
        self._name = os.urandom(8).hex()
        self._number = 0

    def command(self, parcels: Sequence[Parcel]) -> Command:
        self._number += 1
        args: list[Argument] = [self._name, self._number]
        for (lane, remote, delay, at), group in groupby(parcels, _destination):
            payloads = [parcel.payload for parcel in group]
            due = f"+{delay:f}" if delay else "" if at is None else f"{at:f}"
            args += (lane.queue if remote else lane_id(lane), due, len(payloads), *payloads)
        return self._script(*args)


def _uncertain(error: BaseException, parcels: Sequence[Parcel]) -> EnqueueUncertain:
    """Once a reply is lost, no later error can tell whether the jobs were stored."""
    jids = [parcel.jid for parcel in parcels]
    which = f"job {jids[0]} was" if len(jids) == 1 else f"the {len(jids)} jobs in .jids were"
    return EnqueueUncertain(f"{error} It is unknown whether {which} stored.", jids)


async def _close_with_loop(link: AsyncLink) -> AsyncGenerator[None, None]:
    """A loop finalises an async generator that is dropped, or as it ends. It has no other hook."""
    try:
        yield
    finally:
        await link.close()


class _Combiner:
    """One event loop's pushes. Those that arrive during a round trip share the next one."""

    def __init__(self, link: AsyncLink, sender: _Sender) -> None:
        self._link = link
        self._sender = sender
        self._waiting: deque[tuple[Sequence[Parcel], asyncio.Future[None]]] = deque()
        self._flusher: asyncio.Task[None] | None = None
        self.lifetime = _close_with_loop(link)

    def push(self, parcels: Sequence[Parcel]) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        stored = loop.create_future()
        self._waiting.append((parcels, stored))
        if self._flusher is None or self._flusher.done():
            self._flusher = loop.create_task(self._flush(), name="fairkiq-push")
        return stored

    async def _flush(self) -> None:
        while pushes := self._next():
            command = self._sender.command([parcel for parcels, _ in pushes for parcel in parcels])
            failure, lost = None, False
            try:
                try:
                    await self._link.run(command)
                except ReplyLost:
                    lost = True
                    await self._link.run(command)
            except asyncio.CancelledError:
                for _, stored in (*pushes, *self._waiting):
                    stored.cancel()
                raise
            except Exception as error:
                failure = error
            for parcels, stored in pushes:
                if stored.done():
                    continue
                if failure is None:
                    stored.set_result(None)
                else:
                    stored.set_exception(_uncertain(failure, parcels) if lost else copy(failure))

    def _next(self) -> list[tuple[Sequence[Parcel], asyncio.Future[None]]]:
        pushes, jobs, size = [], 0, 0
        while self._waiting and jobs < MAX_COMBINED_JOBS and size < MAX_COMBINED_BYTES:
            parcels, stored = self._waiting.popleft()
            if not stored.cancelled():
                pushes.append((parcels, stored))
                jobs += len(parcels)
                size += sum(len(parcel.payload) for parcel in parcels)
        return pushes
