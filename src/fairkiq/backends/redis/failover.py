"""Asks Sentinel, or a cluster's nodes, which server is the primary."""

import random
from contextlib import ExitStack, suppress
from time import monotonic
from typing import Any

import redis
from redis.crc import key_slot

from fairkiq.backends.redis.url import Node, RedisUrl
from fairkiq.core.errors import ConfigError, StoreUnavailable

ASK_FOR = 2.0  # seconds, of one node
SHUN_FOR = 30.0
CHECK_EVERY = 1.0


class PrimaryFinder:
    """It asks nodes at random, since one that is cut off from the rest would mislead for ever."""

    def __init__(self, url: RedisUrl, key: str, name: str) -> None:
        self._url = url
        self._slot = key_slot(key.encode())
        self._name = name
        self._nodes = set(url.nodes)
        self._failed_at: dict[Node, float] = {}
        self._check_at = 0.0
        self.primary: Node | None = None
        """The latest that was found."""

    def find(self) -> Node:
        ask = self._ask_sentinel if self._url.kind == "sentinel" else self._ask_cluster
        now, problems = monotonic(), list[str]()

        def turn(node: Node) -> tuple[float, float]:
            return max(self._failed_at.get(node, -SHUN_FOR), now - SHUN_FOR), random.random()

        for node in sorted(self._nodes, key=turn):
            try:
                self.primary, self._check_at = ask(node), monotonic() + CHECK_EVERY
                return self.primary
            except (redis.RedisError, OSError, UnicodeError) as error:
                if any(word in str(error) for word in ("unknown command", "support disabled")):
                    raise ConfigError(
                        f"{self._name} leads to no {self._url.kind}. Use redis:// for one server, "
                        "redis+sentinel:// for Sentinels, and redis+cluster:// for a cluster."
                    ) from None
                self._failed_at[node] = monotonic()
                problems.append(f"{node[0]}:{node[1]} gave: {str(error).rstrip('.')}.")
                if isinstance(error, redis.AuthenticationError) and self._url.kind == "sentinel":
                    problems.append("Its own password goes in ?sentinel_password=.")
        raise StoreUnavailable(f"Cannot find the primary of {self._name}. {' '.join(problems)}")

    def is_due(self) -> bool:
        """After a planned failover the old primary takes writes, and loses them, for some 10 s."""
        return self._url.kind == "sentinel" and monotonic() > self._check_at

    def check(self) -> None:
        self._check_at = monotonic() + SHUN_FOR  # unless it gets an answer
        with suppress(StoreUnavailable, ConfigError):
            self.find()

    def _ask_sentinel(self, node: Node) -> Node:
        service, login = self._url.service, self._url.sentinel_login
        reply = self._run(node, "SENTINEL", "GET-MASTER-ADDR-BY-NAME", service, db=0, **login)
        if not reply:
            raise redis.ResponseError(f"no service is named {service!r}")
        return reply[0].decode(), int(reply[1])

    def _ask_cluster(self, node: Node) -> Node:
        def named(server: list[Any]) -> Node:
            return (server[0] or b"").decode() or node[0], server[1]

        spans = self._run(node, "CLUSTER", "SLOTS")
        for first, last, primary, *_ in spans:
            if first <= self._slot <= last:
                # The URL may name only the node that is about to fail.
                self._nodes = {*self._url.nodes, *(named(s) for span in spans for s in span[2:])}
                return named(primary)
        raise redis.ResponseError(f"no node serves slot {self._slot}")

    def _run(self, node: Node, *command: str, **changes: Any) -> Any:
        timeout = min(self._url.timeout, ASK_FOR)
        options: dict[str, Any] = self._url.options | changes | {"host": node[0], "port": node[1]}
        options |= {"socket_timeout": timeout, "socket_connect_timeout": timeout}
        with ExitStack() as stack:
            connection = options.pop("connection_class", redis.Connection)(**options)
            stack.callback(connection.disconnect)
            connection.send_command(*command)
            return connection.read_response()
