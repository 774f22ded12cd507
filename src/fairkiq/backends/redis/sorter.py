"""Moves jobs into their lanes: those that came due, and those that Ruby left in an inbox.

Every worker does this, with no leader. Python reads and decides; a script moves what is still
there. A worker that another has beaten to a batch stands back until its next look.
"""

import asyncio
import time
from contextlib import suppress

from fairkiq.backends.patience import MAX_PAUSE
from fairkiq.backends.protocol import Listener, Terms
from fairkiq.backends.redis.connection import AsyncLink
from fairkiq.backends.redis.keys import lane_id
from fairkiq.backends.redis.scripts import Scripts
from fairkiq.core.errors import BadPayload, StoreError, StoreUnavailable
from fairkiq.core.logger import log
from fairkiq.core.wire import Fields, with_ties_first

INTERVAL = 0.04  # the most that a short delay, or a job from Ruby, waits to be seen
CATCH_UP = 1.0
MAX_JOBS = 500
MAX_BYTES = 1_000_000
DEAD = ""  # as a destination


class Sorter:
    def __init__(self, link: AsyncLink, scripts: Scripts, terms: Terms, listener: Listener) -> None:
        self._link = link
        self._scripts = scripts
        self._queues = terms.queues
        self._dead = (terms.dead_max_jobs, terms.dead_timeout)
        self._listener = listener
        self._peek = scripts.peek(MAX_JOBS, MAX_BYTES, *terms.queues)

    async def catch_up(self) -> None:
        deadline = time.monotonic() + CATCH_UP
        while not await self._sweep() and time.monotonic() < deadline:
            pass

    async def run(self) -> None:
        complaint = ""
        while True:
            try:
                pause = await self._sweep()
            except StoreError as error:
                pause = MAX_PAUSE
                # The exchange reports an outage.
                if not isinstance(error, StoreUnavailable) and str(error) != complaint:
                    log.error("Cannot move due jobs: %s", complaint := str(error))
            await asyncio.sleep(pause)

    async def close(self) -> None:
        await self._link.close()

    async def _sweep(self) -> float:
        """Move one batch from each source. Returns how long to wait before the next."""
        wait_ms, due, inboxes = await self._link.run(self._peek)
        moved = 0
        for source, *payloads in due:
            moved += await self._promote(source.decode(), payloads)
        for queue, *payloads in inboxes:
            moved += await self._sort(queue.decode(), payloads)
        if moved:
            return 0.0
        return min(INTERVAL, wait_ms / 1000) if wait_ms > 0 else INTERVAL

    async def _sort(self, queue: str, payloads: list[bytes]) -> int:
        lanes = await self._listener.lanes([(payload, queue) for payload in payloads])
        destinations = [lane_id(lane) if lane else DEAD for lane in lanes]
        if (replacements := list(map(with_ties_first, payloads))) == payloads:
            replacements = []
        command = self._scripts.sort.request(
            *payloads, *replacements, queue=queue, destinations=destinations, dead=self._dead
        )
        moved: int = await self._link.run(command)
        _report_dead(destinations[:moved].count(DEAD), f"the queue {queue!r}")
        return moved

    async def _promote(self, source: str, payloads: list[bytes]) -> int:
        jobs = [_made_due(payload) for payload in payloads]
        ours = [(payload, queue) for payload, queue in jobs if queue in self._queues]
        lanes = iter(await self._listener.lanes(ours))
        destinations, rewritten = [], []
        for original, (payload, queue) in zip(payloads, jobs, strict=True):
            # Any other queue may be Ruby's. Its inbox is right for whoever serves it.
            destination = queue
            if queue in self._queues:
                destination = lane_id(lane) if (lane := next(lanes)) else DEAD
            destinations.append(destination)
            rewritten.append(original if destination == DEAD else payload)
        command = self._scripts.promote.request(
            *payloads, *rewritten, source=source, destinations=destinations, dead=self._dead
        )
        moved, dead = await self._link.run(command)
        _report_dead(dead, f"the {source} set")
        return int(moved)


def _made_due(payload: bytes) -> tuple[bytes, str]:
    """The payload as it joins its queue, and that queue's name."""
    with suppress(BadPayload):
        fields = Fields(payload)
        if isinstance(queue := fields.get("queue") or "default", str):
            return fields.rewritten({"enqueued_at": time.time()}), queue
    return payload, DEAD


def _report_dead(count: int, source: str) -> None:
    if count:
        log.error(
            "%d payloads in %s are not jobs. They are in the dead set, intact.", count, source
        )
