"""Migrates a format 1 store in short steps, while jobs run.

Format 2 reads all that format 1 holds, and 0.2 producers may go on adding to it. So nothing waits
for this. It moves tenants' jobs out of Sidekiq's shared sets, and builds the tenants' indexes.
A step that is done leaves nothing to do, so after a kill the next worker simply starts again.

Each worker sees to the queues that it serves. A job in any other may be Ruby's, and must stay where
Ruby looks.
"""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Collection
from contextlib import AsyncExitStack, suppress
from itertools import batched
from typing import Any

from fairkiq.features.cron.schedule import read_entry
from fairkiq.job.errors import BadPayload, StoreError
from fairkiq.job.logger import log
from fairkiq.job.payload import RawFields
from fairkiq.job.routing import Router
from fairkiq.job.util.text import escape
from fairkiq.store.redis.client import RedisClient
from fairkiq.store.redis.keys import FORMAT, lane_id
from fairkiq.store.redis.scripts import RedisCommand
from fairkiq.worker.services import Service
from fairkiq.worker.threads import InThread

PAGE = 250
PAGE_BYTES = 500_000
TURN = 3
INDEXES = "*"  # a part of the work, as each queue is
STAYS_OPEN = 30 * 86_400  # for the workers of other queues
REPORT_EVERY = 5.0


class Migration(Service):
    def __init__(
        self, redis: RedisClient, queues: Collection[str], router: Router, in_thread: InThread
    ) -> None:
        self._connection = redis.async_connection()
        self._run = self._connection.run
        self._scripts = redis.scripts
        self._keys = redis.scripts.keys
        self._take_turn = redis.scripts.migration_turn.request(
            who=os.urandom(8).hex(), ms=TURN * 1000, parts=[INDEXES, *queues]
        )
        self._router = router
        self._in_thread = in_thread
        self._moved = 0
        self._report_at = 0.0

    async def start(self, stack: AsyncExitStack) -> None:
        stack.push_async_callback(self._connection.close)

    async def run(self) -> None:
        complaint = ""
        while True:
            try:
                if parts := await self._run(self._take_turn):
                    await self._migrate({part.decode() for part in parts})
                if parts is not None:
                    return await self._connection.close()
            except StoreError as error:
                if str(error) != complaint:
                    log.warning("The migration has to wait: %s", complaint := str(error))
            await asyncio.sleep(TURN / 3)

    async def _migrate(self, parts: set[str]) -> None:
        log.info("Migrating the store to format %d. Jobs run meanwhile.", FORMAT)
        self._report_at = time.monotonic() + REPORT_EVERY
        for name in ("dead", "retry", "schedule"):
            async for page in self._pages("ZSCAN", getattr(self._keys, name)):
                await self._move(name, page[::2], parts - {INDEXES})
        if INDEXES in parts:
            ours = ("MATCH", self._keys.format.removesuffix("format") + "*", "TYPE", "hash")
            async for page in self._pages("SCAN", options=ours):
                await self._index([key.decode(errors="replace") for key in page])
        await self._run(RedisCommand("SADD", self._keys.migration, *parts))
        await self._run(RedisCommand("EXPIRE", self._keys.migration, STAYS_OPEN, "NX"))
        await self._run(RedisCommand("DEL", self._keys.migrator))
        log.info("The migration is done. This worker moved %s jobs.", f"{self._moved:,}")

    async def _pages(self, *command: str, options: tuple[str, ...] = ()) -> AsyncIterator[Any]:
        """Pages start small, and grow only while what they hold is small."""
        cursor, count = None, 1
        while cursor != b"0":
            scan = RedisCommand(*command, cursor or 0, "COUNT", count, *options)
            cursor, page = await self._run(scan)
            yield page
            count = max(1, min(2 * count, PAGE, count * PAGE_BYTES // (1 + sum(map(len, page)))))
            await self._run(self._take_turn)
            if time.monotonic() > self._report_at:
                self._report_at = time.monotonic() + REPORT_EVERY
                log.info("Migrating: %s jobs moved so far.", f"{self._moved:,}")

    async def _move(self, name: str, payloads: list[bytes], queues: set[str]) -> None:
        ours = [(one, queue) for one in payloads if (queue := _queue_of(one)) in queues]
        lanes = await self._in_thread(self._router.lanes, ours)  # a priority function may block
        jobs = [
            (payload, lane_id(lane))
            for (payload, _), lane in zip(ours, lanes, strict=True)
            if lane and lane.tenant
        ]
        largest = max((len(payload) for payload, _ in jobs), default=1)
        for some in batched(jobs, max(1, PAGE_BYTES // largest), strict=False):
            members, ids = zip(*some, strict=True)
            command = self._scripts.migrate_jobs.request(*members, set=name, lanes=ids)
            self._moved += await self._run(command)

    async def _index(self, keys: list[str]) -> None:
        def named(prefix: str) -> list[str]:
            return [key.removeprefix(prefix) for key in keys if key.startswith(prefix)]

        jids, batches = named(self._keys.job), named(self._keys.batch)
        await self._run(self._scripts.migrate_owners.request(jids=jids, batches=batches))
        for app in named(self._keys.cron):
            async for page in self._pages("HSCAN", self._keys.cron + app):
                tenants = {
                    name.decode(): escape(read_entry(entry)[1].tenant or "")
                    for name, entry in batched(page, 2, strict=True)
                }
                await self._run(self._scripts.migrate_schedules.request(app=app, tenants=tenants))


def _queue_of(payload: bytes) -> str:
    with suppress(BadPayload):
        if isinstance(queue := RawFields(payload).get("queue"), str):
            return queue
    return ""
