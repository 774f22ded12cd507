import time
from collections.abc import Iterable, Mapping
from typing import NoReturn

from fairkiq.backends.faktory import features
from fairkiq.backends.faktory.address import Address
from fairkiq.backends.faktory.consumer import FaktoryConsumer
from fairkiq.backends.faktory.controls import FaktoryControls
from fairkiq.backends.faktory.leases import FaktoryLeases
from fairkiq.backends.faktory.pool import Pool
from fairkiq.backends.faktory.producer import FaktoryProducer
from fairkiq.backends.protocol import Listener, Terms
from fairkiq.core.registry import JobSpec


class FaktoryBackend:
    now = staticmethod(time.time)

    def __init__(self, url: str, tenant_key: str) -> None:
        self._address = Address(url)
        self._tenant_key = tenant_key
        self._pool = Pool(self._address)
        self.url = url
        self.name = self._address.name
        self.producer = FaktoryProducer(self._pool, tenant_key)
        self.policy_feed = _NoFeed()
        self.controls = FaktoryControls(self._pool)

    @property
    def records(self) -> NoReturn:
        features.refuse("track")

    @property
    def batches(self) -> NoReturn:
        features.refuse("batch")

    @property
    def schedules(self) -> NoReturn:
        features.refuse("cron")

    @property
    def history(self) -> NoReturn:
        features.refuse("listings")

    @property
    def inspection(self) -> NoReturn:
        features.refuse("listings")

    def require(self, feature: str) -> None:
        features.require(feature)

    def vet(self, terms: Terms, jobs: Iterable[JobSpec]) -> None:
        features.check_worker(terms, jobs)

    def holds(self, terms: Terms) -> None:
        return None

    def consumer(self, terms: Terms, listener: Listener) -> FaktoryConsumer:
        return FaktoryConsumer(self._address, self._tenant_key, terms, listener)

    def leases(self) -> FaktoryLeases:
        return FaktoryLeases(self._address)

    def close(self) -> None:
        self._pool.close()


class _NoFeed:
    """Each process's policy is on its own, and its decisions last for their ttl."""

    def sync(self, version: int, counts: Mapping[str, int]) -> tuple[int, set[str] | None]:
        return version, set()

    def invalidate(self, tenant: str | None) -> None:
        features.refuse("invalidate")
