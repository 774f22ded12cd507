"""The connections on which threads run commands."""

from functools import partial
from typing import Any

from fairkiq.job.errors import StoreError
from fairkiq.store.pool import ConnectionPool
from fairkiq.store.reconnect import Resends
from fairkiq.store.redis.address import RedisAddress
from fairkiq.store.redis.connection import AsyncRedisConnection, RedisConnection
from fairkiq.store.redis.preflight import parse_info
from fairkiq.store.redis.scripts import RedisCommand, Scripts


class RedisClient(ConnectionPool[RedisConnection]):
    """What a feature gets: it runs commands and scripts, from any thread."""

    feature = "Sidekiq"

    def __init__(self, address: RedisAddress) -> None:
        self.address = address
        self.scripts = Scripts(address.keys)
        super().__init__(lambda: RedisConnection(address), address.max_connections)
        self._failover_timeout = address.failover_timeout

    def run(self, command: RedisCommand, replicated: bool = False, retry: bool = True) -> Any:
        """For a command that may run twice."""
        connection = self.take()
        try:
            return connection.run(command, replicated)
        except StoreError as error:
            resends = Resends(self._failover_timeout if retry else 0)
            return resends.persist(error, partial(connection.run, command, replicated))
        finally:
            self.give_back(connection)

    def async_connection(self) -> AsyncRedisConnection:
        """A new one, for a service on a worker's event loop."""
        return AsyncRedisConnection(self.address)

    def info(self) -> dict[str, str]:
        return parse_info(self.run(RedisCommand("INFO")))

    def now(self, retry: bool = True) -> float:
        seconds, microseconds = self.run(RedisCommand("TIME"), retry=retry)
        return int(seconds) + int(microseconds) / 1e6
