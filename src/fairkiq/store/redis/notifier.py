"""Wakes an idle worker when a queue gets work.

A notification is a list of one item, so a push wakes one worker and not the whole fleet. That
worker names the queue in its next claim, which notifies another if work is left.
"""

import asyncio
from collections.abc import Callable, Iterable

from fairkiq.job.errors import StoreError
from fairkiq.store.reconnect import MAX_PAUSE
from fairkiq.store.redis.connection import AsyncRedisConnection
from fairkiq.store.redis.keys import Keys
from fairkiq.store.redis.scripts import RedisCommand

BLOCK = 2
MIN_ALARM = 0.005


class Notifier:
    def __init__(
        self,
        connection: AsyncRedisConnection,
        keys: Keys,
        queues: Iterable[str],
        wake: Callable[[], None],
    ) -> None:
        self._connection = connection
        self._wait = RedisCommand("BLPOP", *(keys.notify + queue for queue in queues), BLOCK)
        self._prefix = keys.notify
        self._wake = wake
        self._wanted = asyncio.Event()
        self._notified: tuple[str, int] | None = None
        self._alarm: asyncio.TimerHandle | None = None

    def listen(self) -> None:
        self._wanted.set()

    def set_alarm(self, seconds: float) -> None:
        """Wake the worker when a rate limit opens, of which nobody is notified."""
        if self._alarm:
            self._alarm.cancel()
        self._alarm = asyncio.get_running_loop().call_later(max(seconds, MIN_ALARM), self._wake)

    def take(self) -> tuple[str, int] | None:
        """The latest notification's queue, and how many workers have had it."""
        notified, self._notified = self._notified, None
        return notified

    async def run(self) -> None:
        try:
            while await self._wanted.wait():
                try:
                    reply = await self._connection.run(self._wait, blocks_for=BLOCK)
                except StoreError:
                    await asyncio.sleep(MAX_PAUSE)  # the claim loop reports the outage
                    continue
                if reply:
                    self._wanted.clear()
                    self._notified = reply[0].decode().removeprefix(self._prefix), int(reply[1])
                    self._wake()
        finally:
            await self._connection.close()
