"""Cron schedules and their ticks; see lua/lib/schedules.lua."""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct

from fairkiq.features.cron.timing import Timing
from fairkiq.job.arguments.codec import encode
from fairkiq.job.outcome import EncodedJob, Rejection
from fairkiq.job.util.text import escape
from fairkiq.store.redis.admission import groups_of, rejections_in
from fairkiq.store.redis.scripts import RedisCommand

if TYPE_CHECKING:  # redis is slow to import
    from fairkiq.store.redis.client import RedisClient


class Declaration(Struct):
    name: str
    entry: bytes
    timing: Timing
    former_names: Sequence[str]
    """Those that earlier code may have given it."""


class DueSchedules(Struct):
    """By the store's clock."""

    now: float
    watched_since: float
    """Since when some worker has kept looking. An earlier tick was missed."""
    next_tick: float
    schedules: list[tuple[str, float, bytes]]
    """Name, tick and entry."""


class CronStore:
    feature = "cron"

    def __init__(self, redis: RedisClient) -> None:
        self._run = redis.run
        self._now = redis.now
        self._scripts = redis.scripts

    def declare(
        self,
        app: str,
        schedules: Sequence[Declaration],
        starting: bool,
        forget_after: float,
    ) -> None:
        now = self._now()
        request = self._scripts.cron_declare.request(
            *(one.entry for one in schedules),
            app=escape(app),
            starting=starting,
            schedules=[
                (one.name, one.timing.next_after(now), one.former_names) for one in schedules
            ],
            forget_after=forget_after,
        )
        self._run(request)

    def change(
        self, app: str, name: str, new: tuple[bytes, Timing, str | None] | None
    ) -> bool | None:
        """`new` has its entry, its timing and its tenant."""
        script, which = self._scripts.cron_change, {"app": escape(app), "name": name}
        done = 0 if new else self._run(script.request(**which))
        while new and not done:
            entry, timing, tenant = new
            first_tick, owner = timing.next_after(self._now()), escape(tenant or "")
            done = self._run(script.request(entry, first_tick=first_tick, tenant=owner, **which))
        return None if done < 0 else bool(done)

    def page(self, app: str, skip: int, count: int) -> list[tuple[str, bytes, float, bool]]:
        keys, app = self._scripts.keys, escape(app)
        ticks = self._run(
            RedisCommand(
                "ZRANGE",
                keys.ticks + app,
                "-inf",
                "+inf",
                "BYSCORE",
                "LIMIT",
                skip,
                count,
                "WITHSCORES",
            )
        )
        if not (names := ticks[::2]):
            return []
        entries = self._run(RedisCommand("HMGET", keys.cron + app, *names))
        declared = self._run(RedisCommand("ZMSCORE", keys.declared + app, *names))
        return [
            (name.decode(), entry, float(tick), seen is not None)
            for name, entry, tick, seen in zip(names, entries, ticks[1::2], declared, strict=True)
            if entry
        ]

    def due(self, app: str, mine: Collection[str], grace: Mapping[str, float]) -> DueSchedules:
        request = self._scripts.cron_due.request(app=escape(app), mine=list(mine), grace=grace)
        now, since, upcoming, due = self._run(request)
        schedules = [(name.decode(), float(tick), entry) for name, tick, entry in due]
        return DueSchedules(float(now), float(since), float(upcoming or "inf"), schedules)

    def fire(
        self,
        app: str,
        name: str,
        marks: Sequence[str],
        tick: float,
        next_tick: float,
        jobs: Sequence[EncodedJob],
    ) -> list[Rejection] | None:
        request = {"app": escape(app), "name": name, "tick": tick, "next_tick": next_tick}
        reply = self._run(
            self._scripts.cron_fire(encode(request | {"marks": marks}), *groups_of(jobs))
        )
        return None if reply is None else rejections_in(reply, jobs)
