"""When a command was sent and its reply never came."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable, Sequence
from time import monotonic
from typing import Any

from fairkiq.job.errors import EnqueueUncertain, StoreError, StoreUnavailable
from fairkiq.job.logger import log
from fairkiq.job.outcome import EncodedJob


class ReplyLost(StoreUnavailable):
    """The command may have run."""


def uncertain(error: BaseException, jobs: Sequence[EncodedJob]) -> EnqueueUncertain:
    """Once a reply is lost, no later error can tell whether the jobs were stored."""
    jids = [encoded.jid for encoded in jobs]
    which = f"job {jids[0]} was" if len(jids) == 1 else f"the {len(jids)} jobs in .jids were"
    return EnqueueUncertain(f"{error} It is unknown whether {which} stored.", jids)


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


PAUSE = 0.1


class Resends:
    """Once at once, since an idle connection is often stale, and then while a failover may last."""

    def __init__(self, failover_timeout: float) -> None:
        self._deadline = monotonic() + failover_timeout
        self._count = 0
        self.in_doubt = False
        """The command may have run."""

    def persist(self, error: StoreError, send: Callable[[], Any]) -> Any:
        while True:
            time.sleep(self._pause_or_raise(error))  # looked up now, since gevent replaces it
            try:
                return send()
            except StoreError as another:
                error = another

    async def apersist(self, error: StoreError, send: Callable[[], Awaitable[Any]]) -> Any:
        while True:
            await asyncio.sleep(self._pause_or_raise(error))
            try:
                return await send()
            except StoreError as another:
                error = another

    def _pause_or_raise(self, error: StoreError) -> float:
        self._count += 1
        self.in_doubt |= isinstance(error, ReplyLost)
        if self._count == 1 and isinstance(error, ReplyLost | NotNow):
            return 0.0
        if isinstance(error, StoreUnavailable) and monotonic() + PAUSE < self._deadline:
            return PAUSE
        raise error from None


class NotNow(StoreUnavailable):
    """This server has refused the command, and another may be the primary by now."""
