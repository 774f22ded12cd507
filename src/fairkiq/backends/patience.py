"""Rides out an outage."""

import asyncio
import random
from collections.abc import Awaitable, Callable

from fairkiq.core.errors import StoreError
from fairkiq.core.logger import log

MAX_PAUSE = 0.5


class Outage:
    """Says each new thing about a store's trouble once, and how long to leave it alone."""

    def __init__(self) -> None:
        self._failures = 0
        self._complaint = ""

    def pause_after(self, error: StoreError) -> float:
        self._failures += 1
        if self._failures > 1 and str(error) != self._complaint:  # one is a stale connection
            self._complaint = str(error)
            log.warning("%s Trying again until it answers.", self._complaint)
        return random.uniform(0.5, 1) * min(MAX_PAUSE, 0.05 * (self._failures - 1))

    def end(self) -> None:
        if self._complaint:
            log.info("The store answers again.")
        self._failures, self._complaint = 0, ""


async def persist[T](run: Callable[..., Awaitable[T]], command: object) -> T:
    """Send `command` until the store answers it. It must be one that is safe to repeat."""
    outage = None
    while True:
        try:
            reply = await run(command)
        except StoreError as error:
            outage = outage or Outage()
            await asyncio.sleep(outage.pause_after(error))
        else:
            if outage:
                outage.end()
            return reply
