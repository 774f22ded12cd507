"""Where a store is just now, and connections to it."""

from typing import Any

import redis
import redis.asyncio

from fairkiq.job.util.platform import require_unix
from fairkiq.store.redis.failover import PrimaryFinder
from fairkiq.store.redis.keys import Keys
from fairkiq.store.redis.replicas import Replicas
from fairkiq.store.redis.url import Node, read_url
from fairkiq.store.urls import redacted, split_embedded


class RedisAddress:
    def __init__(self, url: str) -> None:
        self._embedded = None
        self.url, self.name = url, redacted(url)
        if url.startswith("embedded://"):
            require_unix("The embedded store")
            from fairkiq.store.redis.embedded import EmbeddedServer

            folder, query = split_embedded(url)
            self._embedded = EmbeddedServer(folder)
            self.name = f"embedded://{self._embedded.folder}"
            self.url, url = self.name + query, self._embedded.socket_url + query
        parsed = read_url(url)
        self._options = parsed.options
        self.timeout = parsed.timeout
        self.failover_timeout = parsed.failover_timeout
        self.max_connections = parsed.max_connections
        self.is_cluster = parsed.kind == "cluster"
        self.keys = Keys.under(parsed.namespace, one_slot=self.is_cluster)
        self.finder = PrimaryFinder(parsed, self.keys.slot, self.name) if parsed.kind else None
        self.replicas = Replicas(parsed.replicas, self.finder, parsed.timeout, self.name)
        self.must_be_found = bool(self._embedded or self.finder)

    def find(self) -> Node | None:
        """Call it for each connection. It blocks where `must_be_found`."""
        if self._embedded:
            self._embedded.join()
        return self.finder.find() if self.finder else None

    def connection(self, found: Node | None) -> redis.Connection:
        return self._make(redis, self.timeout, found)  # type: ignore[no-any-return]

    def async_connection(self, found: Node | None) -> redis.asyncio.Connection:
        # The link times a whole round trip; the library would start a task for each write.
        return self._make(redis.asyncio, None, found)  # type: ignore[no-any-return]

    def close(self) -> None:
        if self._embedded:
            self._embedded.leave()

    def _make(self, library: Any, timeout: float | None, found: Node | None) -> Any:
        options = {"socket_connect_timeout": timeout, **self._options}
        if found:
            options["host"], options["port"] = found
        kind = getattr(library, options.pop("connection_class", redis.Connection).__name__)
        return kind(socket_timeout=timeout, **options)
