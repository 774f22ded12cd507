"""The little that Faktory lets an operator read and change."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from fairkiq.job.errors import StoreError, StoreUnavailable
from fairkiq.store.faktory.client import FaktoryClient
from fairkiq.store.faktory.clock import INFO, ServerInfo
from fairkiq.store.faktory.features import check_queue, refuse
from fairkiq.store.faktory.protocol import line
from fairkiq.store.protocol import QueueLoad


class FaktoryControls:
    def __init__(self, pool: FaktoryClient) -> None:
        self._run, self._ask = pool.run, pool.ask

    def change(self, tenant: str | None, queue: str | None, changes: Mapping[str, Any]) -> None:
        if tenant is not None or queue is None:
            refuse("tenant controls")
        check_queue(queue)
        for setting, value in changes.items():
            if setting != "paused":
                refuse(setting)
            if value and queue not in self._sizes():  # it would say OK and do nothing
                raise StoreError(f"Faktory cannot pause {queue!r}, which has never had a job.")
            self._run(line(b"QUEUE PAUSE" if value else b"QUEUE RESUME", queue.encode()))

    def settings(self, tenant: str | None, queue: str | None) -> dict[str, Any]:
        refuse("queue status" if tenant is None else "tenant controls")

    def backlog(self, tenant: str, queue: str | None) -> tuple[int, int]:
        refuse("tenant controls")

    def purge(self, tenant: str, queue: str | None, matches: Callable[[bytes], bool]) -> int:
        refuse("tenant controls")

    def loads(self, queues: Collection[str]) -> dict[str, QueueLoad]:
        sizes = self._sizes()
        return {
            queue: QueueLoad(sizes[queue], self._latency(queue))
            if sizes.get(queue)
            else QueueLoad()
            for queue in queues
        }

    def _sizes(self) -> dict[str, int]:
        return self._ask(INFO, ServerInfo).faktory.queues

    def _latency(self, queue: str) -> float:
        try:
            latencies = self._ask(line(b"QUEUE LATENCY", queue.encode()), dict[str, float])
        except StoreUnavailable:
            raise
        except StoreError:  # before 1.9.2, or the oldest job has no time on it
            return 0.0
        return latencies.get(queue, 0.0)
