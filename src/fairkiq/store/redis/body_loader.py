"""Reads the bodies of claimed jobs on threads, so that a worker's other jobs need not wait."""

import asyncio
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import attrgetter

from fairkiq.job.errors import StoreError
from fairkiq.job.outcome import Claim
from fairkiq.store.reconnect import MAX_PAUSE
from fairkiq.store.redis.address import RedisAddress
from fairkiq.store.redis.bodies import in_reads, with_bodies
from fairkiq.store.redis.client import RedisClient

THREADS = 2  # so that Redis sends one body while another is being read


class BodyLoader:
    def __init__(self, address: RedisAddress) -> None:
        self._redis = RedisClient(address)
        self._threads = ThreadPoolExecutor(THREADS, "fairkiq-bodies")
        self._tasks: set[asyncio.Task[None]] = set()

    def load(self, claims: list[Claim]) -> None:
        """Those that have a body get their `loading`. If that fails, they should go back: after a
        failover, they may well have been claimed by another worker."""
        for group in in_reads(claims, attrgetter("payload")):
            task = asyncio.create_task(self._load(group), name="fairkiq-bodies")
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
            for claim in group:
                claim.loading = task

    async def _load(self, claims: list[Claim]) -> None:
        stubs, run = [claim.payload for claim in claims], partial(self._redis.run, retry=False)
        reading = self._threads.submit(with_bodies, stubs, self._redis.address.keys, run)
        try:
            payloads = await asyncio.wrap_future(reading)
        except StoreError:
            await asyncio.sleep(MAX_PAUSE)  # or they could be claimed and put back without a rest
            raise
        for claim, payload in zip(claims, payloads, strict=True):
            claim.payload, claim.stub = payload, claim.payload

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._threads.shutdown(wait=False)
        self._redis.close()
