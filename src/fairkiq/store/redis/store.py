"""Redis as a store. Each feature brings its own calls and scripts."""

from collections.abc import Callable, Collection, Iterable
from typing import Any, cast

from fairkiq.job.definition import JobSpec
from fairkiq.store.protocol import ConsumerConfig, ConsumerEvents, QueueLoad
from fairkiq.store.redis.address import RedisAddress
from fairkiq.store.redis.claim import RedisConsumer
from fairkiq.store.redis.client import RedisClient
from fairkiq.store.redis.clock import RedisClock
from fairkiq.store.redis.leases import RedisLeases
from fairkiq.store.redis.push import RedisProducer
from fairkiq.store.redis.queue_stats import queue_stats


class RedisStore:
    def __init__(self, url: str) -> None:
        self._redis = redis = RedisClient(RedisAddress(url))
        self._features: dict[Any, Any] = {RedisClient: redis}
        self.url, self.name = redis.address.url, redis.address.name
        self.now = RedisClock(redis).now
        self.producer = RedisProducer(redis)

    def feature[T](self, kind: Callable[..., T]) -> T:
        if kind not in self._features:
            self._features.setdefault(kind, kind(self._redis))
        return cast(T, self._features[kind])

    def require(self, feature: str) -> None:
        """Redis can do everything."""

    def check_worker(self, config: ConsumerConfig, jobs: Iterable[JobSpec]) -> None:
        pass

    def queue_loads(self, queues: Collection[str]) -> dict[str, QueueLoad]:
        loads = queue_stats(self._redis.run, self._redis.scripts).queues
        return {queue: loads.get(queue) or QueueLoad() for queue in queues}

    def consumer(self, config: ConsumerConfig, events: ConsumerEvents) -> RedisConsumer:
        return RedisConsumer(self._redis.address, self._redis.scripts, config, events)

    def leases(self) -> RedisLeases:
        return RedisLeases(self._redis.address, self._redis.scripts)

    def close(self) -> None:
        self.producer.close()
        self._redis.close()
        self._redis.address.close()
