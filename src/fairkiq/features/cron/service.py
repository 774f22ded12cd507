"""Enqueues cron ticks. Every worker does, with no leader: the store lets each tick happen once."""

import asyncio
from collections.abc import Callable
from time import monotonic

from msgspec import structs

from fairkiq.client.builder import Call
from fairkiq.features.cron.schedule import DeclaredSchedules, read_entry
from fairkiq.features.cron.store import CronStore, DueSchedules
from fairkiq.job.catalog import Catalog
from fairkiq.job.errors import StoreError, StoreUnavailable
from fairkiq.job.logger import log
from fairkiq.job.outcome import EncodedJob
from fairkiq.job.retry import NEVER
from fairkiq.worker.services import Service
from fairkiq.worker.threads import InThread

POLL = 0.5
DECLARE_EVERY = 10.0  # so the store follows the newest code, and gets over losing its data
FORGET_AFTER = 600.0  # until then, a rollback finds a schedule as it was
MAX_WAIT = 1.0  # less than the gap between looks that the store takes for an absence
MAX_SLOW = 20
STAND_BACK = 30.0  # for a worker that has the job, and so knows its options


class CronService(Service):
    """Its work is done on threads, since it runs client middleware and the policy."""

    def __init__(
        self,
        catalog: Catalog,
        declared: DeclaredSchedules,
        store: CronStore,
        prepare: Callable[[list[Call]], list[EncodedJob]],
        in_thread: InThread,
    ) -> None:
        self._catalog = catalog
        self._declared = declared
        self._prepare = prepare
        self._name = catalog.name or ""
        self._mine = declared.schedules
        self._store = store
        self._in_thread = in_thread
        self._declare_at = 0.0
        self._failing: set[str] = set()
        self._strange: set[str] = set()
        """CronStore whose job this code does not have."""
        self._firing: dict[str, asyncio.Task[None]] = {}

    async def run(self) -> None:
        async with asyncio.TaskGroup() as group:
            while True:
                # What is stuck here is left to other workers.
                grace = dict.fromkeys(self._strange, STAND_BACK) | dict.fromkeys(
                    self._firing, NEVER
                )
                due = await self._in_thread(self._look, grace)
                if due and due.schedules:
                    await self._fire_all(due, group)
                else:
                    await asyncio.sleep(min(POLL, due.next_tick - due.now) if due else POLL)

    async def _fire_all(self, due: DueSchedules, group: asyncio.TaskGroup) -> None:
        """One by one, until that takes long: a policy that hangs must not stop every schedule."""
        deadline = monotonic() + MAX_WAIT
        for name, tick, entry in due.schedules:
            self._firing[name] = task = group.create_task(self._fire_aside(name, tick, entry, due))
            await asyncio.wait([task], timeout=max(0, deadline - monotonic()))
            if len(self._firing) >= MAX_SLOW:
                await asyncio.wait(self._firing.values(), return_when=asyncio.FIRST_COMPLETED)

    def _look(self, grace: dict[str, float]) -> DueSchedules | None:
        try:
            if monotonic() >= self._declare_at:
                entries = self._declared.entries()
                self._store.declare(self._name, entries, not self._declare_at, FORGET_AFTER)
                self._declare_at = monotonic() + DECLARE_EVERY
            due = self._store.due(self._name, self._mine, grace)
        except StoreError as error:
            if not isinstance(error, StoreUnavailable) and "" not in self._failing:
                log.error("Cron schedules cannot be read: %s", error)
            self._failing.add("")
            return None  # the claim loop reports an outage
        self._failing.discard("")
        return due

    async def _fire_aside(self, name: str, tick: float, entry: bytes, due: DueSchedules) -> None:
        slow = "The schedule %r is slow to enqueue its job. The others go on."
        warning = asyncio.get_running_loop().call_later(MAX_WAIT, log.warning, slow, name)
        try:
            await self._in_thread(self._try_to_fire, name, tick, entry, due)
        finally:
            warning.cancel()
        del self._firing[name]

    def _try_to_fire(self, name: str, tick: float, entry: bytes, due: DueSchedules) -> None:
        try:
            self._fire(name, tick, entry, due)
            self._failing.discard(name)
        except BaseException as error:
            if name not in self._failing and not isinstance(error, StoreUnavailable):
                log.exception("The schedule %r cannot enqueue its job, and keeps trying.", name)
                self._failing.add(name)

    def _fire(self, name: str, due_tick: float, entry: bytes, due: DueSchedules) -> None:
        catalog = self._catalog
        timing, stored = read_entry(entry)
        mine = self._mine.get(name)
        if mine or stored.remote or stored.job in catalog.jobs:
            self._strange.discard(name)
        elif due.now < due_tick + STAND_BACK:
            self._strange.add(name)
            return
        call = mine.call if mine else stored.call(catalog)
        ticks, next_tick = timing.plan(due_tick, due.now, due.watched_since)
        calls = [structs.replace(call, tick=timing.moment(tick)) for tick in ticks]
        jobs = self._prepare(calls)
        marks = self._declared.marks.get(name, ())
        rejections = self._store.fire(self._name, name, marks, due_tick, next_tick, jobs)
        if rejections is not None and (lost := len(ticks) - len(jobs) + len(rejections)):
            why = rejections[0].reason if rejections else "stopped or denied"
            log.info("The schedule %r enqueued no job for %d ticks: %s.", name, lost, why)
