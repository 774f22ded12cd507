"""Pushes jobs, always with PUSHB: a PUSH would change the server's default `retry`."""

import asyncio
from collections.abc import Sequence

from fairkiq.job.errors import StoreError
from fairkiq.job.outcome import EncodedJob, Rejection
from fairkiq.job.util.text import printable, show
from fairkiq.store.faktory.client import FaktoryClient
from fairkiq.store.faktory.clock import INFO, FaktoryClock, ServerInfo, format_time
from fairkiq.store.faktory.protocol import line
from fairkiq.store.faktory.translation import to_faktory
from fairkiq.store.reconnect import ReplyLost, uncertain


class FaktoryProducer:
    def __init__(self, pool: FaktoryClient, tenant_key: str) -> None:
        self._pool = pool
        self._tenant_key = tenant_key
        self._clock = FaktoryClock()

    def push(self, jobs: Sequence[EncodedJob]) -> list[Rejection]:
        translated = [to_faktory(encoded, self._tenant_key) for encoded in jobs]
        for job, encoded in zip(translated, jobs, strict=True):
            if encoded.delay:
                if self._clock.stale:
                    self._clock.set(self._pool.ask(INFO, ServerInfo))
                job.at = self._clock.after(encoded.delay)
            elif encoded.at is not None:
                job.at = format_time(encoded.at)
        try:
            refused = self._pool.ask(line(b"PUSHB", translated), dict[str, str])
        except ReplyLost as error:  # a resend would store them twice
            raise uncertain(error, jobs) from None
        if refused:
            raise StoreError(
                f"Faktory at {self._pool.name} stored {len(jobs) - len(refused)} of {len(jobs)} "
                f"jobs. It refused {printable(', '.join(refused))}: "
                f"{show(next(iter(refused.values())))}."
            )
        return []

    async def apush(self, jobs: Sequence[EncodedJob]) -> list[Rejection]:
        # The server takes far longer over a job than a thread does.
        return await asyncio.to_thread(self.push, jobs)

    def check_jobs(self, jobs: Sequence[EncodedJob]) -> None:
        for encoded in jobs:
            to_faktory(encoded, self._tenant_key)
