"""Pauses, weights and limits as Redis keeps them; see lua/lib/rules.lua."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from fairkiq.job.limit import dump_rule, load_rule
from fairkiq.job.util.text import escape
from fairkiq.store.redis.keys import scope
from fairkiq.store.redis.scripts import RedisCommand

if TYPE_CHECKING:  # redis is slow to import
    from fairkiq.store.redis.client import RedisClient

SCAN_PAGE = 200


class LimitStore:
    feature = "limits"

    def __init__(self, redis: RedisClient) -> None:
        self._run = redis.run
        self._scripts = redis.scripts
        self._keys = redis.scripts.keys

    def change(self, tenant: str | None, queue: str | None, changes: Mapping[str, Any]) -> None:
        request = {scope(tenant, queue): dump_rule(changes)}
        self._run(self._scripts.configure.request(changes=request))

    def settings(self, tenant: str | None, queue: str | None) -> dict[str, Any]:
        return load_rule(self._run(RedisCommand("HGET", self._keys.rules, scope(tenant, queue))))

    def backlog(self, tenant: str, queue: str | None) -> tuple[int, int]:
        """Its jobs that wait, and those that are held."""
        return self._count(scope(tenant, queue), False), self._count(scope(tenant, queue), True)

    def _count(self, scope: str, held: bool) -> int:
        total, more = 0, [b""]
        while more:
            request = self._scripts.count_backlog.request(
                scope=scope, held=held, after=more[0].decode()
            )
            jobs, *more = self._run(request)
            total += jobs
        return total

    def purge(self, tenant: str, queue: str | None, matches: Callable[[bytes], bool]) -> int:
        """`matches` picks its jobs from Sidekiq's sets, where other producers leave them."""

        def is_in_scope(id: bytes) -> bool:
            return id.rpartition(b" ")[2].startswith(scope(tenant, queue).encode())

        # The sets first, so that a job which comes due meanwhile is caught in its lane.
        deleted, more = 0, True
        for name in ("schedule", "retry"):
            deleted += self._purge_set(
                name, f"{self._keys.set}{name}:{escape(tenant)}", is_in_scope
            )
            deleted += self._purge_set(name, getattr(self._keys, name), matches)
        while more:
            count, more = self._run(self._scripts.purge.request(scope=scope(tenant, queue)))
            deleted += count
        self._run(RedisCommand("DEL", self._keys.queue_stats))
        return deleted

    def _purge_set(self, name: str, key: str, matches: Callable[[bytes], bool]) -> int:
        deleted, cursor = 0, b"0"
        while True:
            cursor, entries = self._run(RedisCommand("ZSCAN", key, cursor, "COUNT", SCAN_PAGE))
            doomed = list(filter(matches, entries[::2]))
            take = self._scripts.take.request(*doomed, kind="set", name=name)
            goal = deleted + len(doomed)
            while deleted < goal and (count := self._run(take)):  # large ones go a few at a time
                deleted += count
            if cursor == b"0":
                return deleted
