"""Moves jobs into their lanes: those that came due, and those that Ruby left in a Sidekiq list.

Every worker does this, with no leader. Python reads and decides; a script moves what is still
there. A worker that another has beaten to a batch stands back until its next look.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import AsyncExitStack, suppress

from fairkiq.job.errors import BadPayload, StoreError, StoreUnavailable
from fairkiq.job.logger import log
from fairkiq.job.outcome import Lane
from fairkiq.job.payload import RawFields, with_header_first
from fairkiq.job.routing import Router
from fairkiq.store.protocol import ConsumerConfig
from fairkiq.store.reconnect import MAX_PAUSE
from fairkiq.store.redis.bodies import NewBodies
from fairkiq.store.redis.client import RedisClient
from fairkiq.store.redis.keys import lane_id
from fairkiq.store.redis.sets import SetEntry
from fairkiq.worker.services import Service
from fairkiq.worker.threads import InThread

INTERVAL = 0.04  # the most that a short delay, or a job from Ruby, waits to be seen
CATCH_UP = 1.0
MAX_JOBS = 500
MAX_BYTES = 1_000_000
DEAD = ""  # as a destination


class Stager(Service):
    def __init__(
        self,
        redis: RedisClient,
        config: ConsumerConfig,
        router: Router,
        in_thread: InThread,
        before_staging: Callable[[Iterable[str | None]], Awaitable[None]] | None = None,
    ) -> None:
        self._before_staging = before_staging
        self._connection = redis.async_connection()
        self._scripts = redis.scripts
        self._queues = config.queues
        self._dead = (config.dead_max_jobs, config.dead_timeout)
        self._router = router
        self._in_thread = in_thread
        self._peek = redis.scripts.peek(MAX_JOBS, MAX_BYTES, *config.queues)

    async def start(self, stack: AsyncExitStack) -> None:
        stack.push_async_callback(self._connection.close)

    async def catch_up(self) -> None:
        # Otherwise the first claims would pass over whatever piled up while no worker ran.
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
                # The claim loop reports an outage.
                if not isinstance(error, StoreUnavailable) and str(error) != complaint:
                    log.error("Cannot move due jobs: %s", complaint := str(error))
            await asyncio.sleep(pause)

    async def _lanes(self, payloads: list[tuple[bytes, str]]) -> list[Lane | None]:
        # On a thread, since a priority function is the user's and may block.
        lanes = await self._in_thread(self._router.lanes, payloads) if payloads else []
        if lanes and self._before_staging:
            await self._before_staging(lane.tenant for lane in lanes if lane)
        return lanes

    async def _sweep(self) -> float:
        """Move one batch from each source. Returns how long to wait before the next."""
        wait_ms, due, sidekiq_lists = await self._connection.run(self._peek)
        moved = 0
        for source, *entries in due:
            moved += await self._promote(source.decode(), list(map(SetEntry.parse, entries)))
        for queue, *payloads in sidekiq_lists:
            moved += await self._stage(queue.decode(), payloads)
        if moved:
            return 0.0
        return min(INTERVAL, wait_ms / 1000) if wait_ms > 0 else INTERVAL

    async def _stage(self, queue: str, payloads: list[bytes]) -> int:
        lanes = await self._lanes([(payload, queue) for payload in payloads])
        destinations = [lane_id(lane) if lane else DEAD for lane in lanes]
        bodies = NewBodies()
        replacements = [
            bodies.split(payload) if lane else payload
            for payload, lane in zip(map(with_header_first, payloads), lanes, strict=True)
        ]
        command = self._scripts.stage.request(
            *payloads,
            *(() if replacements == payloads else replacements),
            *bodies.values(),
            queue=queue,
            destinations=destinations,
            dead=self._dead,
            bodies=list(bodies),
        )
        moved: int = await self._connection.run(command)
        _report_dead(destinations[:moved].count(DEAD), f"the queue {queue!r}")
        return moved

    async def _promote(self, source: str, entries: list[SetEntry]) -> int:
        jobs = [(entry, *_made_due(entry.payload)) for entry in entries]
        to_route = [
            (payload, queue)
            for entry, payload, queue in jobs
            if not entry.lane_id and queue in self._queues
        ]
        lanes, bodies = iter(await self._lanes(to_route)), NewBodies()
        destinations, payloads = [], []
        for entry, payload, queue in jobs:
            if entry.lane_id:
                destination, payload = entry.lane_id, bodies.split(payload)
            elif queue not in self._queues:
                destination = queue  # it may be Ruby's, and its Sidekiq list is right for anyone
            elif lane := next(lanes):
                destination, payload = lane_id(lane), bodies.split(payload)
            else:
                destination, payload = DEAD, entry.payload
            destinations.append(destination)
            payloads.append(payload)
        command = self._scripts.promote.request(
            *(entry.member for entry in entries),
            *payloads,
            *bodies.values(),
            set=source,
            destinations=destinations,
            dead=self._dead,
            bodies=list(bodies),
        )
        moved, dead = await self._connection.run(command)
        _report_dead(dead, f"the {source} set")
        return int(moved)


def _made_due(payload: bytes) -> tuple[bytes, str]:
    """The payload as it joins its queue, and that queue's name."""
    with suppress(BadPayload):
        fields = RawFields(payload)
        if isinstance(queue := fields.get("queue") or "default", str):
            return fields.rewritten({"enqueued_at": time.time()}), queue
    return payload, DEAD


def _report_dead(count: int, source: str) -> None:
    if count:
        log.error(
            "%d payloads in %s are not jobs. They are in the dead set, intact.", count, source
        )
