"""Opens, closes and reads batches; see lua/lib/tied/batches.lua."""

from collections.abc import Mapping

import msgspec

from fairkiq.backends.redis.groups import destination_of
from fairkiq.backends.redis.pool import Pool
from fairkiq.backends.redis.scripts import Scripts
from fairkiq.core.outcome import Parcel
from fairkiq.core.status import BatchStatus


class RedisBatches:
    def __init__(self, pool: Pool, scripts: Scripts) -> None:
        self._run = pool.run
        self._scripts = scripts

    def open(
        self, batch: str, description: str, parent: str | None, callbacks: Mapping[str, Parcel]
    ) -> bool:
        request = self._scripts.batch_open.request(
            *map(_callback, callbacks.values()),
            batch=batch,
            description=description,
            events=list(callbacks),
            **({"parent": parent} if parent else {}),
        )
        return bool(self._run(request, replicated=True))

    def close(self, batch: str, aborted: bool, parent: str | None) -> None:
        joins = {"parent": parent} if parent else {}
        close = self._scripts.batch_close.request(
            batch=batch, closes=True, aborted=aborted, **joins
        )
        self._run(close, replicated=True)

    def abort(self, batch: str) -> None:
        self._run(self._scripts.batch_close.request(batch=batch, closes=False, aborted=True))

    def status(self, batch: str) -> BatchStatus | None:
        fields = self._run(self._scripts.batch_status(batch))
        return msgspec.json.decode(fields, type=BatchStatus, strict=False) if fields else None


def _callback(parcel: Parcel) -> bytes:
    return f"{parcel.delay or 0:f} {destination_of(parcel)}\n".encode() + parcel.payload
