from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from fairkiq.backends.redis import rules
from fairkiq.backends.redis.inspection.fleet import Fleet
from fairkiq.backends.redis.inspection.shelves import Shelves
from fairkiq.backends.redis.keys import FORMAT
from fairkiq.backends.redis.pool import Pool
from fairkiq.backends.redis.preflight import parse_info
from fairkiq.backends.redis.scripts import Command, Scripts
from fairkiq.backends.redis.survey import Survey, survey
from fairkiq.core.errors import StoreError, StoreUnavailable
from fairkiq.core.text import escape, unescape


class Actions:
    """Operators' actions, so that none is done twice; see lua/once.lua."""

    def __init__(self, pool: Pool, scripts: Scripts) -> None:
        self._run = pool.run
        self._scripts = scripts

    def begin(self, id: str) -> str | None:
        return _text(self._run(self._scripts.once(id)))

    def end(self, id: str, outcome: str) -> None:
        self._run(self._scripts.once(id, outcome))

    def outcome(self, id: str) -> str | None:
        return _text(self._run(Command("GET", self._scripts.keys.done + id)))

    def forget(self, id: str) -> None:
        self._run(Command("DEL", self._scripts.keys.done + id))


def _text(value: bytes | None) -> str | None:
    return None if value is None else value.decode()


class Inspection:
    def __init__(self, pool: Pool, scripts: Scripts) -> None:
        self._run = pool.run
        self._scripts = scripts
        self._keys = scripts.keys
        self.now = pool.now
        self.shelves = Shelves(pool, scripts)
        self.fleet = Fleet(pool, scripts)
        self.actions = Actions(pool, scripts)

    def survey(self) -> Survey:
        return survey(self._run, self._scripts)

    def forget_survey(self) -> None:
        """So that an operator sees what they have just done."""
        self._run(Command("DEL", self._keys.survey))

    def try_a_write(self) -> None:
        """It raises where an enqueue would: for want of a primary, rights, room or replicas."""
        write = Command("SET", f"{self._keys.sent}doctor", "", "PX", 1000)
        self._run(write, replicated=True, patient=False)

    def counts(self) -> dict[str, int]:
        names = ("processed", "failed", "scheduled", "retrying", "dead")
        return dict(zip(names, self._run(self._scripts.totals()), strict=True))

    def scopes(self) -> dict[str | None, list[str | None]]:
        """Where there are rules: for each tenant its queues, and None for all of either."""
        scopes = defaultdict(list)
        for scope in sorted(self._run(Command("HKEYS", self._keys.rules))):
            tenant, queue, *_ = scope.decode().split("|")
            scopes[None if tenant == "*" else unescape(tenant)].append(queue or None)
        return dict(scopes)

    def rules_of(self, scopes: Iterable[tuple[str | None, str | None]]) -> list[dict[str, Any]]:
        names = [rules.scope(tenant, queue) for tenant, queue in scopes]
        found = self._run(Command("HMGET", self._keys.rules, *names)) if names else []
        return list(map(rules.load, found))

    def plain_queues(self) -> set[str]:
        return set(_texts(self._run(Command("SMEMBERS", self._keys.queues))))

    def apps(self) -> list[str]:
        """Those that have schedules."""
        return sorted(map(unescape, _texts(self._run(Command("SMEMBERS", self._keys.apps)))))

    def schedule_count(self, app: str) -> int:
        return int(self._run(Command("ZCARD", self._keys.ticks + escape(app))))

    def batches(self, skip: int, count: int) -> tuple[list[str], int]:
        """Those that are not over, the latest first, and how many there are."""
        ids = self._run(Command("ZRANGE", self._keys.batches, skip, skip + count - 1, "REV"))
        return _texts(ids), self._run(Command("ZCARD", self._keys.batches))

    def server(self) -> dict[str, str]:
        """Its INFO, which is empty where that is denied."""
        try:
            return parse_info(self._run(Command("INFO")))
        except StoreUnavailable:
            raise
        except StoreError:
            return {}

    def has_newer_format(self) -> bool:
        return int(self._run(Command("GET", self._keys.format)) or 0) > FORMAT


def _texts(values: Sequence[bytes]) -> list[str]:
    return [value.decode(errors="replace") for value in values]
