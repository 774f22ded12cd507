"""Enqueues cron ticks. Every worker does, with no leader: the store lets each tick happen once."""

import asyncio
import logging
from time import monotonic
from typing import TYPE_CHECKING

from msgspec import structs

from fairkiq.backends.protocol import DueSchedules, Schedules
from fairkiq.client.schedule import read_entry
from fairkiq.core.errors import StoreError, StoreUnavailable
from fairkiq.worker.threads import InThread

if TYPE_CHECKING:
    from fairkiq.app import App

log = logging.getLogger("fairkiq")

POLL = 0.5
DECLARE_EVERY = 10.0  # so the store follows the newest code, and gets over losing its data
FORGET_AFTER = 600.0  # until then, a rollback finds a schedule as it was


class Scheduler:
    """Its work is done on a thread, since it runs client middleware and the policy."""

    def __init__(self, app: "App", store: Schedules, in_thread: InThread) -> None:
        self._app = app
        self._name = app.name or ""
        self._mine = app.declared.schedules
        self._store = store
        self._in_thread = in_thread
        self._started = monotonic()
        self._declare_at = 0.0
        self._failing: set[str] = set()

    async def run(self) -> None:
        while True:
            await asyncio.sleep(await self._in_thread(self._look))

    def _look(self) -> float:
        """Returns how long to wait before the next."""
        try:
            if monotonic() >= self._declare_at:
                self._declare()
            due = self._store.due(self._name, self._mine)
            for name, tick, entry in due.schedules:
                self._try_to_fire(name, tick, entry, due)
        except StoreError as error:
            if not isinstance(error, StoreUnavailable) and "" not in self._failing:
                log.error("Cron schedules cannot be read: %s", error)
            self._failing.add("")
            return POLL  # the exchange reports an outage
        self._failing.discard("")
        return 0.0 if due.schedules else min(POLL, due.next_tick - due.now)

    def _declare(self) -> None:
        # A worker that has just started cannot know that no other will declare a schedule.
        settled = monotonic() - self._started >= FORGET_AFTER
        if self._mine or settled:
            entries = {name: (mine.entry(), mine.timing) for name, mine in self._mine.items()}
            starting = not self._declare_at
            self._store.declare(self._name, entries, starting, FORGET_AFTER if settled else None)
        self._declare_at = monotonic() + DECLARE_EVERY

    def _try_to_fire(self, name: str, tick: float, entry: bytes, due: DueSchedules) -> None:
        try:
            self._fire(name, tick, entry, due)
            self._failing.discard(name)
        except StoreUnavailable:
            raise
        except BaseException:
            if name not in self._failing:
                log.exception("The schedule %r cannot enqueue its job, and keeps trying.", name)
            self._failing.add(name)

    def _fire(self, name: str, due_tick: float, entry: bytes, due: DueSchedules) -> None:
        client = self._app.client
        timing, stored = read_entry(entry)
        mine = self._mine.get(name)
        call = mine.call if mine else stored.call(client.packer, self._app.registry)
        ticks, next_tick = timing.plan(due_tick, due.now, due.watched_since)
        parcels = client.prepare(
            [structs.replace(call, tick=timing.moment(tick)) for tick in ticks]
        )
        refusals = self._store.fire(self._name, name, due_tick, next_tick, parcels)
        if refusals is not None and (lost := len(ticks) - len(parcels) + len(refusals)):
            why = refusals[0].reason if refusals else "stopped or denied"
            log.info("The schedule %r enqueued no job for %d ticks: %s.", name, lost, why)
