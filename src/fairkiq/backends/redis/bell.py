"""Wakes an idle worker when a queue gets work.

A queue's bell is a list of one item, so a push wakes one worker and not the whole fleet. That
worker names the queue in its next exchange, which rings again if work is left.
"""

import asyncio
from collections.abc import Callable, Iterable

from fairkiq.backends.patience import MAX_PAUSE
from fairkiq.backends.redis.connection import AsyncLink
from fairkiq.backends.redis.keys import Keys
from fairkiq.backends.redis.scripts import Command
from fairkiq.core.errors import StoreError

BLOCK = 2
MIN_ALARM = 0.005


class Bell:
    def __init__(
        self, link: AsyncLink, keys: Keys, queues: Iterable[str], wake: Callable[[], None]
    ) -> None:
        self._link = link
        self._wait = Command("BLPOP", *(keys.bell + queue for queue in queues), BLOCK)
        self._prefix = keys.bell
        self._wake = wake
        self._wanted = asyncio.Event()
        self._rung: str | None = None
        self._alarm: asyncio.TimerHandle | None = None

    def listen(self) -> None:
        self._wanted.set()

    def set_alarm(self, seconds: float) -> None:
        """Wake the worker when a rate limit opens, for which nobody rings."""
        if self._alarm:
            self._alarm.cancel()
        self._alarm = asyncio.get_running_loop().call_later(max(seconds, MIN_ALARM), self._wake)

    def answer(self) -> str | None:
        """The queue whose bell this worker took, if it has not yet said so."""
        rung, self._rung = self._rung, None
        return rung

    async def run(self) -> None:
        try:
            while await self._wanted.wait():
                try:
                    reply = await self._link.run(self._wait, blocks_for=BLOCK)
                except StoreError:
                    await asyncio.sleep(MAX_PAUSE)  # the exchange reports the outage
                    continue
                if reply:
                    self._wanted.clear()
                    self._rung = reply[0].decode().removeprefix(self._prefix)
                    self._wake()
        finally:
            await self._link.close()
