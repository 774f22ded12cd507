"""What an operator reads and changes in Redis."""

from collections.abc import Callable, Collection, Mapping
from typing import Any

from fairkiq.backends.redis import rules
from fairkiq.backends.redis.pool import Pool
from fairkiq.backends.redis.scripts import Command, Scripts
from fairkiq.backends.redis.survey import survey
from fairkiq.core.stats import QueueLoad

SCAN_PAGE = 200


class RedisControls:
    def __init__(self, pool: Pool, scripts: Scripts) -> None:
        self._run = pool.run
        self._scripts = scripts
        self._keys = scripts.keys

    def change(self, tenant: str | None, queue: str | None, changes: Mapping[str, Any]) -> None:
        request = {rules.scope(tenant, queue): rules.dump(changes)}
        self._run(self._scripts.configure.request(changes=request))

    def settings(self, tenant: str | None, queue: str | None) -> dict[str, Any]:
        return rules.load(self._run(Command("HGET", self._keys.rules, rules.scope(tenant, queue))))

    def backlog(self, tenant: str, queue: str | None) -> tuple[int, int]:
        waiting, held = self._run(self._scripts.backlog.request(scope=rules.scope(tenant, queue)))
        return waiting, held

    def purge(self, tenant: str, queue: str | None, matches: Callable[[bytes], bool]) -> int:
        # The sets first, so that a job which comes due meanwhile is caught in its lane.
        deleted = sum(
            self._purge_set(key, matches) for key in (self._keys.schedule, self._keys.retry)
        )
        more = True
        while more:
            count, more = self._run(self._scripts.purge.request(scope=rules.scope(tenant, queue)))
            deleted += count
        self._run(Command("DEL", self._keys.survey))
        return deleted

    def policy_counts(self) -> dict[str, int]:
        fields = self._run(Command("HGETALL", self._keys.policy))
        return {name.decode(): int(n) for name, n in zip(fields[::2], fields[1::2], strict=True)}

    def loads(self, queues: Collection[str]) -> dict[str, QueueLoad]:
        loads = survey(self._run, self._scripts).queues
        return {queue: loads.get(queue) or QueueLoad() for queue in queues}

    def has_jobs_on_the_way(self, queues: Collection[str]) -> bool:
        """Whether any is due, waits to be sorted, or is held and about to be asked about."""
        _, due, inboxes = self._run(self._scripts.peek(1, 1, *queues))
        reviews = (Command("ZCOUNT", self._keys.reviews + queue, "-inf", 0) for queue in queues)
        return bool(due or inboxes or any(map(self._run, reviews)))

    def _purge_set(self, key: str, matches: Callable[[bytes], bool]) -> int:
        deleted, cursor = 0, b"0"
        while True:
            cursor, entries = self._run(Command("ZSCAN", key, cursor, "COUNT", SCAN_PAGE))
            if doomed := list(filter(matches, entries[::2])):
                deleted += self._run(self._scripts.take.request(*doomed, kind="set", name=key))
            if cursor == b"0":
                return deleted
