from collections.abc import Iterable

from fairkiq.backends.protocol import Listener, Terms
from fairkiq.backends.redis.address import Address
from fairkiq.backends.redis.batches import RedisBatches
from fairkiq.backends.redis.clock import Clock
from fairkiq.backends.redis.connection import AsyncLink
from fairkiq.backends.redis.consumer import RedisConsumer
from fairkiq.backends.redis.controls import RedisControls
from fairkiq.backends.redis.history import RedisHistory
from fairkiq.backends.redis.holds import RedisHolds, RedisPolicyFeed
from fairkiq.backends.redis.inspection.inspection import Inspection
from fairkiq.backends.redis.leases import RedisLeases
from fairkiq.backends.redis.pool import Pool
from fairkiq.backends.redis.producer import RedisProducer
from fairkiq.backends.redis.records import RedisRecords
from fairkiq.backends.redis.schedules import RedisSchedules
from fairkiq.backends.redis.scripts import Scripts
from fairkiq.core.registry import JobSpec


class RedisBackend:
    def __init__(self, url: str) -> None:
        self._address = Address(url)
        self._scripts = Scripts(self._address.keys)
        self.url = self._address.url
        self.name = self._address.name
        self._pool = Pool(self._address)
        self.now = Clock(self._pool).now
        self.producer = RedisProducer(self._address, self._pool, self._scripts)
        self.policy_feed = RedisPolicyFeed(self._pool, self._scripts)
        self.controls = RedisControls(self._pool, self._scripts)
        self.records = RedisRecords(self._address, self._pool, self._scripts)
        self.batches = RedisBatches(self._pool, self._scripts)
        self.history = RedisHistory(self._pool, self._scripts)
        self.inspection = Inspection(self._pool, self._scripts)
        self.schedules = RedisSchedules(self._pool, self._scripts)

    def vet(self, terms: Terms, jobs: Iterable[JobSpec]) -> None:
        """Redis can do everything."""

    def require(self, feature: str) -> None:
        pass

    def holds(self, terms: Terms) -> RedisHolds:
        return RedisHolds(AsyncLink(self._address), self._scripts, terms.queues)

    def consumer(self, terms: Terms, listener: Listener) -> RedisConsumer:
        return RedisConsumer(self._address, self._scripts, terms, listener)

    def leases(self) -> RedisLeases:
        return RedisLeases(self._address, self._scripts)

    def close(self) -> None:
        self.producer.close()
        self._pool.close()
        self._address.close()
