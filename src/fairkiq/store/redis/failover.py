"""Asks Sentinel, or a cluster's nodes, which server is the primary."""

import random
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from time import monotonic
from typing import Any

import redis
from redis.crc import key_slot

from fairkiq.job.errors import ConfigError, StoreUnavailable
from fairkiq.store.redis.url import Node, RedisUrl

ASK_FOR = 2.0  # seconds, of one node
SHUN_FOR = 30.0
CHECK_EVERY = {
    "sentinel": 1.0,
    "cluster": 5.0,
}  # a cluster redirects, so only its replicas need watching
WITNESSES = 5
UNKNOWN_REPLICAS = 1  # where Sentinel may not be asked: a failover needs one


class PrimaryFinder:
    """It asks nodes at random, since one that is cut off from the rest would mislead for ever."""

    def __init__(self, url: RedisUrl, key: str, name: str) -> None:
        self._url = url
        self._slot = key_slot(key.encode())
        self._name = name
        self._nodes = set(url.nodes)
        self._failed_at: dict[Node, float] = {}
        self._check_at = 0.0
        self.is_sentinel = url.kind == "sentinel"
        self.primary: Node | None = None
        """The latest that was found."""
        self.replicas = 0
        """How many it has that are not known to be down."""

    def find(self) -> Node:
        ask = self._ask_sentinel if self._url.kind == "sentinel" else self._ask_cluster
        problems = list[str]()
        for node in self._in_turn():
            try:
                self.primary, self.replicas = ask(node)
                self._check_at = monotonic() + CHECK_EVERY[self._url.kind]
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

    def stays(self, primary: Node | None, if_nobody_answers: bool) -> bool:
        """Whether no node knows of a failover. As one begins, only a single node may."""
        opinions = list[bool]()
        for node in self._in_turn()[:WITNESSES]:
            if opinions and monotonic() < self._failed_at.get(node, -SHUN_FOR) + SHUN_FOR:
                break
            try:
                if self._url.kind == "cluster":
                    opinions.append(self._ask_cluster(node)[0] == primary)
                else:
                    is_leaving = self._is_failing_over(node, primary)
                    opinions.append(not is_leaving and self._ask_sentinel(node)[0] == primary)
            except redis.RedisError, OSError, UnicodeError:
                self._failed_at[node] = monotonic()
        return all(opinions) if opinions else if_nobody_answers

    def _in_turn(self) -> list[Node]:
        long_ago = monotonic() - SHUN_FOR

        def turn(node: Node) -> tuple[float, float]:
            return max(self._failed_at.get(node, long_ago), long_ago), random.random()

        return sorted(self._nodes, key=turn)

    def is_due(self) -> bool:
        """After a planned failover the old primary takes writes, and loses them, for some 10 s."""
        return monotonic() > self._check_at

    def check(self) -> None:
        self._check_at = monotonic() + SHUN_FOR  # unless it gets an answer
        with suppress(StoreUnavailable, ConfigError):
            self.find()

    def _ask_sentinel(self, node: Node) -> tuple[Node, int]:
        reply, replicas = self._tell_sentinel(node, "GET-MASTER-ADDR-BY-NAME", "REPLICAS")
        if not reply:
            raise redis.ResponseError(f"no service is named {self._url.service!r}")
        if replicas is None:
            return (reply[0].decode(), int(reply[1])), UNKNOWN_REPLICAS
        others = [one for one in map(_fields, replicas) if [one[b"ip"], one[b"port"]] != reply]
        count = sum(b"s_down" not in one[b"flags"] for one in others)
        return (reply[0].decode(), int(reply[1])), count

    def _is_failing_over(self, node: Node, primary: Node | None) -> bool:
        _, reply = self._tell_sentinel(node, "GET-MASTER-ADDR-BY-NAME", "MASTER")
        state = _fields(reply or [])
        is_busy = b"failover_in_progress" in state.get(b"flags", b"")
        return is_busy and (state[b"ip"].decode(), int(state[b"port"])) == primary

    def _tell_sentinel(self, node: Node, *questions: str) -> list[Any]:
        commands = [("SENTINEL", question, self._url.service) for question in questions]
        return self._run(node, commands, db=0, **self._url.sentinel_login)

    def _ask_cluster(self, node: Node) -> tuple[Node, int]:
        def named(server: list[Any]) -> Node:
            return (server[0] or b"").decode() or node[0], server[1]

        # SLOTS leaves out a replica that has had nothing to copy yet.
        spans, nodes = self._run(node, [("CLUSTER", "SLOTS"), ("CLUSTER", "NODES")])
        for first, last, primary, *listed in spans:
            if first <= self._slot <= last:
                # The URL may name only the node that is about to fail.
                self._nodes = {*self._url.nodes, *(named(s) for span in spans for s in span[2:])}
                rows = (line.split() for line in (nodes or b"").splitlines())
                alive = sum(r[3] == primary[2] and b"fail" not in r[2].split(b",") for r in rows)
                return named(primary), max(alive, len(listed))
        raise redis.ResponseError(f"no node serves slot {self._slot}")

    def _run(self, node: Node, commands: Sequence[tuple[str, ...]], **changes: Any) -> list[Any]:
        """Only the first must succeed. Any other that is refused gives None."""
        timeout = min(self._url.timeout, ASK_FOR)
        options: dict[str, Any] = self._url.options | changes | {"host": node[0], "port": node[1]}
        options |= {"socket_timeout": timeout, "socket_connect_timeout": timeout}
        with ExitStack() as stack:
            connection = options.pop("connection_class", redis.Connection)(**options)
            stack.callback(connection.disconnect)
            connection.send_packed_command(connection.pack_commands(commands))
            replies = [connection.read_response(), *(None for _ in commands[1:])]
            for index in range(1, len(commands)):
                with suppress(redis.ResponseError):
                    replies[index] = connection.read_response()
            return replies


def _fields(flat: list[bytes]) -> dict[bytes, bytes]:
    return dict(zip(flat[::2], flat[1::2], strict=True))
