"""Cron schedules and their ticks; see lua/lib/schedules.lua."""

from collections.abc import Collection, Mapping, Sequence

from fairkiq.backends.protocol import Declaration, DueSchedules
from fairkiq.backends.redis.groups import groups_of, refusals_in
from fairkiq.backends.redis.pool import Pool
from fairkiq.backends.redis.scripts import Command, Scripts
from fairkiq.core.cron import Timing
from fairkiq.core.outcome import Parcel, Refusal
from fairkiq.core.text import escape
from fairkiq.core.values import encode


class RedisSchedules:
    def __init__(self, pool: Pool, scripts: Scripts) -> None:
        self._run = pool.run
        self._now = pool.now
        self._scripts = scripts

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

    def change(self, app: str, name: str, new: tuple[bytes, Timing] | None) -> bool | None:
        script, which = self._scripts.cron_change, {"app": escape(app), "name": name}
        done = 0 if new else self._run(script.request(**which))
        while new and not done:
            first_tick = new[1].next_after(self._now())
            done = self._run(script.request(new[0], first_tick=first_tick, **which))
        return None if done < 0 else bool(done)

    def page(self, app: str, skip: int, count: int) -> list[tuple[str, bytes, float, bool]]:
        keys, app = self._scripts.keys, escape(app)
        ticks = self._run(
            Command(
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
        entries = self._run(Command("HMGET", keys.cron + app, *names))
        declared = self._run(Command("ZMSCORE", keys.declared + app, *names))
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
        parcels: Sequence[Parcel],
    ) -> list[Refusal] | None:
        request = {"app": escape(app), "name": name, "tick": tick, "next_tick": next_tick}
        reply = self._run(
            self._scripts.cron_fire(encode(request | {"marks": marks}), *groups_of(parcels))
        )
        return None if reply is None else refusals_in(reply, parcels)
