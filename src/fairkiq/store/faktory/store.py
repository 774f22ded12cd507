"""Faktory as a store."""

import time
from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from fairkiq.job.definition import JobSpec
from fairkiq.store.faktory import features
from fairkiq.store.faktory.address import FaktoryAddress
from fairkiq.store.faktory.client import FaktoryClient
from fairkiq.store.faktory.consumer import FaktoryConsumer
from fairkiq.store.faktory.controls import FaktoryControls
from fairkiq.store.faktory.leases import FaktoryLeases
from fairkiq.store.faktory.producer import FaktoryProducer
from fairkiq.store.protocol import ConsumerConfig, ConsumerEvents, StoreProducer


class FaktoryStore:
    now = staticmethod(time.time)

    def __init__(self, url: str, tenant_key: str) -> None:
        self._address = FaktoryAddress(url)
        self._tenant_key = tenant_key
        self._pool = FaktoryClient(self._address)
        self.url = url
        self.name = self._address.name
        self.producer: StoreProducer = FaktoryProducer(self._pool, tenant_key)
        controls = FaktoryControls(self._pool)
        self.queue_loads = controls.loads
        self._features: dict[str, Any] = {"limits": controls, "policy": _LocalPolicy()}

    def feature(self, kind: Any) -> Any:
        return self._features.get(kind.feature) or features.refuse(kind.feature)

    def require(self, feature: str) -> None:
        features.require(feature)

    def check_worker(self, config: ConsumerConfig, jobs: Iterable[JobSpec]) -> None:
        features.check_worker(config, jobs)

    def consumer(self, config: ConsumerConfig, events: ConsumerEvents) -> FaktoryConsumer:
        return FaktoryConsumer(self._address, self._tenant_key, config, events)

    def leases(self) -> FaktoryLeases:
        return FaktoryLeases(self._address)

    def close(self) -> None:
        self._pool.close()


class _LocalPolicy:
    """Each process's policy is on its own, and its decisions last for their ttl."""

    def sync(self, version: int, counts: Mapping[str, int]) -> tuple[int, set[str] | None]:
        return version, set()

    def invalidate(self, tenant: str | None) -> None:
        features.refuse("invalidate")

    def counts(self) -> NoReturn:
        features.refuse("policy_stats")

    def held_jobs(self, queues: Iterable[str]) -> None:
        """There are none: a denied job is put off, and comes back by itself."""
