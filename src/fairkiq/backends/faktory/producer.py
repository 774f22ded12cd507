"""Pushes jobs, always with PUSHB: a PUSH would change the server's default `retry`."""

import asyncio
from collections.abc import Sequence

from fairkiq.backends.faktory.clock import INFO, Clock, Info, format_time
from fairkiq.backends.faktory.dialect import line
from fairkiq.backends.faktory.pool import Pool
from fairkiq.backends.faktory.translation import to_faktory
from fairkiq.backends.replies import ReplyLost, uncertain
from fairkiq.core.errors import StoreError
from fairkiq.core.outcome import Parcel, Refusal
from fairkiq.core.text import printable, show


class FaktoryProducer:
    def __init__(self, pool: Pool, tenant_key: str) -> None:
        self._pool = pool
        self._tenant_key = tenant_key
        self._clock = Clock()

    def push(self, parcels: Sequence[Parcel]) -> list[Refusal]:
        jobs = [to_faktory(parcel, self._tenant_key) for parcel in parcels]
        for job, parcel in zip(jobs, parcels, strict=True):
            if parcel.delay:
                if self._clock.stale:
                    self._clock.set(self._pool.ask(INFO, Info))
                job.at = self._clock.after(parcel.delay)
            elif parcel.at is not None:
                job.at = format_time(parcel.at)
        try:
            refused = self._pool.ask(line(b"PUSHB", jobs), dict[str, str])
        except ReplyLost as error:  # a resend would store them twice
            raise uncertain(error, parcels) from None
        if refused:
            raise StoreError(
                f"Faktory at {self._pool.name} stored {len(jobs) - len(refused)} of {len(jobs)} "
                f"jobs. It refused {printable(', '.join(refused))}: "
                f"{show(next(iter(refused.values())))}."
            )
        return []

    async def apush(self, parcels: Sequence[Parcel]) -> list[Refusal]:
        # The server takes far longer over a job than a thread does.
        return await asyncio.to_thread(self.push, parcels)

    def vet_jobs(self, parcels: Sequence[Parcel]) -> None:
        for parcel in parcels:
            to_faktory(parcel, self._tenant_key)
