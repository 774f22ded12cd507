"""Opens, closes and reads batches; see lua/lib/batches.lua."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import msgspec

from fairkiq.features.batches.status import BatchStatus
from fairkiq.job.outcome import EncodedJob
from fairkiq.job.util.text import escape
from fairkiq.store.redis.admission import destination_of

if TYPE_CHECKING:  # redis is slow to import
    from fairkiq.store.redis.client import RedisClient


class BatchStore:
    feature = "batch"

    def __init__(self, redis: RedisClient) -> None:
        self._run = redis.run
        self._scripts = redis.scripts

    def open(
        self,
        batch: str,
        description: str,
        parent: str | None,
        callbacks: Mapping[str, EncodedJob],
        tenant: str | None,
    ) -> bool:
        tenants = {tenant, *(encoded.lane.tenant for encoded in callbacks.values())}
        request = self._scripts.batch_open.request(
            *map(_callback, callbacks.values()),
            batch=batch,
            description=description,
            tenants=" ".join(map(escape, filter(None, tenants))),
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


def _callback(encoded: EncodedJob) -> bytes:
    return f"{encoded.delay or 0:f} {destination_of(encoded)}\n".encode() + encoded.payload
