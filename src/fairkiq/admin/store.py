"""What `app.admin` reads and writes in Redis, apart from what belongs to a feature."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from fairkiq.admin.job_search import JobSearch
from fairkiq.features.plans.store import PlanStore
from fairkiq.job.errors import StoreError, StoreUnavailable
from fairkiq.job.limit import load_rule
from fairkiq.job.util.text import escape, unescape
from fairkiq.sidekiq.processes import ProcessList
from fairkiq.store.redis.keys import FORMAT, scope
from fairkiq.store.redis.queue_stats import QueueStats, queue_stats
from fairkiq.store.redis.scripts import RedisCommand

if TYPE_CHECKING:  # redis is slow to import
    from fairkiq.store.redis.client import RedisClient


class Actions:
    """Operators' actions, so that none is done twice; see lua/once.lua."""

    def __init__(self, redis: RedisClient) -> None:
        self._run = redis.run
        self._scripts = redis.scripts

    def begin(self, id: str) -> str | None:
        return _text(self._run(self._scripts.once(id)))

    def end(self, id: str, outcome: str) -> None:
        self._run(self._scripts.once(id, outcome))

    def outcome(self, id: str) -> str | None:
        return _text(self._run(RedisCommand("GET", self._scripts.keys.done + id)))

    def forget(self, id: str) -> None:
        self._run(RedisCommand("DEL", self._scripts.keys.done + id))


def _text(value: bytes | None) -> str | None:
    return None if value is None else value.decode()


class AdminStore:
    feature = "listings"

    def __init__(self, redis: RedisClient) -> None:
        self._run = redis.run
        self._scripts = redis.scripts
        self._keys = redis.scripts.keys
        self._info = redis.info
        self.now = redis.now
        self.job_search = JobSearch(redis)
        self.fleet = ProcessList(redis)
        self.actions = Actions(redis)
        self.plans_of = PlanStore(redis).plans_of

    def queue_stats(self) -> QueueStats:
        return queue_stats(self._run, self._scripts)

    def forget_queue_stats(self) -> None:
        """So that an operator sees what they have just done."""
        self._run(RedisCommand("DEL", self._keys.queue_stats))

    def has_jobs_on_the_way(self, queues: Collection[str]) -> bool:
        """Whether any is due, waits to be staged, or is held and about to be asked about."""
        _, due, from_ruby = self._run(self._scripts.peek(1, 1, *queues))
        held = (RedisCommand("ZCOUNT", self._keys.reviews + queue, "-inf", 0) for queue in queues)
        return bool(due or from_ruby or any(map(self._run, held)))

    def try_a_write(self) -> None:
        """It raises where an enqueue would: for want of a primary, rights, room or replicas."""
        write = RedisCommand("SET", f"{self._keys.sent}doctor", "", "PX", 1000)
        self._run(write, replicated=True, retry=False)

    def counts(self) -> dict[str, int]:
        names = ("processed", "failed", "scheduled", "retrying", "dead")
        return dict(zip(names, self._run(self._scripts.totals()), strict=True))

    def scopes(self) -> dict[str | None, list[str | None]]:
        """Where there are rules: for each tenant its queues, and None for all of either."""
        scopes = defaultdict(list)
        for name in sorted(self._run(RedisCommand("HKEYS", self._keys.rules))):
            tenant, queue, *_ = name.decode().split("|")
            scopes[None if tenant == "*" else unescape(tenant)].append(queue or None)
        return dict(scopes)

    def rules_of(self, scopes: Iterable[tuple[str | None, str | None]]) -> list[dict[str, Any]]:
        names = [scope(tenant, queue) for tenant, queue in scopes]
        found = self._run(RedisCommand("HMGET", self._keys.rules, *names)) if names else []
        return list(map(load_rule, found))

    def sidekiq_lists(self) -> set[str]:
        return set(_texts(self._run(RedisCommand("SMEMBERS", self._keys.queues))))

    def apps(self) -> list[str]:
        """Those that have schedules."""
        return sorted(map(unescape, _texts(self._run(RedisCommand("SMEMBERS", self._keys.apps)))))

    def schedule_count(self, app: str) -> int:
        return int(self._run(RedisCommand("ZCARD", self._keys.ticks + escape(app))))

    def batches(self, skip: int, count: int) -> tuple[list[str], int]:
        """Those that are not over, the latest first, and how many there are."""
        ids = self._run(RedisCommand("ZRANGE", self._keys.batches, skip, skip + count - 1, "REV"))
        return _texts(ids), self._run(RedisCommand("ZCARD", self._keys.batches))

    def server(self) -> dict[str, str]:
        """Its INFO, which is empty where that is denied."""
        try:
            return self._info()
        except StoreUnavailable:
            raise
        except StoreError:
            return {}

    def has_newer_format(self) -> bool:
        return int(self._run(RedisCommand("GET", self._keys.format)) or 0) > FORMAT


def _texts(values: Sequence[bytes]) -> list[str]:
    return [value.decode(errors="replace") for value in values]
