"""A backend that keeps what is pushed in a list."""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, NoReturn, cast

from msgspec import Struct

from fairkiq.backends.locate import is_faktory
from fairkiq.core.errors import ConfigError, Unsupported
from fairkiq.core.outcome import Outcome, Parcel, Refusal
from fairkiq.core.status import BatchStatus
from fairkiq.testing.books import Books, ties_in
from fairkiq.testing.runner import Ran, Runner, generation
from fairkiq.worker.loops import LoopThread, run_on_a_thread
from fairkiq.worker.threads import InThread

if TYPE_CHECKING:
    from fairkiq.app import App

MAX_INLINE_DEPTH = 25


class Entry(Struct, eq=False):
    parcel: Parcel
    due: float
    """By the recorder's clock."""
    parents: int
    state: Literal["waiting", "held", "ran"] = "waiting"


_just_recorded: ContextVar[list[Entry] | None] = ContextVar("fairkiq.testing.new", default=None)


class Recorder:
    url = name = "the testing kit"
    now = staticmethod(time.time)

    def __init__(self, app: App, at_once: bool) -> None:
        self.app = app
        self.loop = LoopThread()
        self.runner = Runner(app, self._note, self.require, self._vet_worker)
        self.producer = self.policy_feed = self
        self.clock = 0.0
        """It jumps to the due time of each job that runs."""
        self.top_priority = -math.inf
        """Of the jobs that have come since someone reset it."""
        self._at_once = at_once
        self._books = Books(lambda parcel: self._record([parcel]), self._withdraw)
        self._entries: dict[Entry, None] = {}  # a set that keeps its order
        self._lock = threading.RLock()
        self._on_faktory = False
        with suppress(ConfigError):  # a test needs no sound URL
            self._on_faktory = is_faktory(app.store.configured_url() or "")

    def catch_up(self) -> None:
        """With the commits that a test's own transaction hides."""
        for commit in self.app.client.test_commits:
            commit()

    def entries(self) -> list[Entry]:
        self.catch_up()
        with self._lock:
            return list(self._entries)

    def delete(self, entry: Entry) -> None:
        with self._lock:
            if (
                self._entries.pop(entry, False) is None
                and entry.parcel.tied
                and entry.state != "ran"
            ):
                self._books.finish(entry.parcel, "cancelled")

    async def run(self, entry: Entry, in_thread: InThread) -> Ran | None:
        """None if it waits no longer."""
        parcel = entry.parcel
        with self._lock:
            if entry not in self._entries or entry.state != "waiting":
                return None
            entry.state, self.clock = "ran", max(self.clock, entry.due)
            if not self._at_once:  # inline, what has run is all that there is to assert on
                del self._entries[entry]
            if parcel.tied:
                self._books.move(parcel, "running")
        ran = await self.runner.run(parcel, entry.parents, in_thread)
        if self.app.client.test_commits:
            await in_thread(self.catch_up)
        with self._lock:
            if (
                ran.outcome is None
                and self.app.policy
                and self.app.policy.options.on_deny == "hold"
            ):
                entry.state, self._entries[entry] = "held", None
                if parcel.tied:
                    self._books.move(parcel, "held")
            elif parcel.tied and ran.outcome:
                self._books.finish(parcel, ran.outcome.how_it_ends(), ran.outcome.report)
            elif parcel.tied:
                self._books.finish(parcel, "cancelled")
        return ran

    # Inline. Jobs run once their enqueue is over, so that client middleware sees none of it.

    def run_new(self) -> None:
        if entries := self._take_new():
            for ran in self.loop.run(partial(self._run_all, entries)):
                ran.unwrap()

    async def arun_new(self) -> None:
        for ran in await self._run_all(self._take_new(), run_on_a_thread):
            ran.unwrap()

    def _take_new(self) -> list[Entry]:
        entries = _just_recorded.get() or []
        _just_recorded.set(None)
        if entries and generation.get() >= MAX_INLINE_DEPTH:
            raise AssertionError(
                f"Jobs have enqueued jobs {MAX_INLINE_DEPTH} deep, down to "
                f"{entries[0].parcel.name}. For one that enqueues itself, use fake() and run_one()."
            )
        return entries

    async def _run_all(self, entries: list[Entry], in_thread: InThread) -> list[Ran]:
        runs = []
        for entry in entries:
            runs.append(await self.run(entry, in_thread) or Ran())
            entries += self._take_new()  # a batch's callbacks
        return runs

    # As a store.

    def push(self, parcels: Sequence[Parcel]) -> list[Refusal]:
        self.vet_jobs(parcels)
        return self._record(parcels)

    def vet_jobs(self, parcels: Sequence[Parcel]) -> None:
        if self._on_faktory:
            from fairkiq.backends.faktory.translation import to_faktory

            for parcel in parcels:
                to_faktory(parcel, self.app.wire.tenant_key)
            if self.app.store.namespace:
                self.require("namespace")

    def _vet_worker(self) -> None:
        if self._on_faktory:
            from fairkiq.backends.faktory.features import check_jobs

            check_jobs(self.app.registry.jobs.values())
            if self.app.declared.schedules:
                self.require("cron")

    async def apush(self, parcels: Sequence[Parcel]) -> list[Refusal]:
        return self.push(parcels)

    def _record(self, parcels: Sequence[Parcel]) -> list[Refusal]:
        refusals, new = [], []
        with self._lock:
            for parcel in parcels:
                if parcel.tied and (refusal := self._books.admit(parcel)):
                    refusals.append(refusal)
                    continue
                delay = parcel.delay or max(0.0, (parcel.at or 0) - time.time())
                self._entries[entry := Entry(parcel, self.clock + delay, generation.get())] = None
                self.top_priority = max(self.top_priority, parcel.lane.priority)
                if self._at_once and not parcel.remote:
                    new.append(entry)
        if new:
            _just_recorded.set([*(_just_recorded.get() or ()), *new])
        return refusals

    def _withdraw(self, jid: str) -> Parcel | None:
        with self._lock:
            for entry in self._entries:
                if entry.parcel.jid == jid and entry.state != "ran":
                    del self._entries[entry]
                    return entry.parcel
        return None

    def _note(self, progress: Outcome) -> None:
        self._books.amend(ties_in(progress.claim.payload).jid, progress=progress.report)

    def sync(self, version: int, counts: Mapping[str, int]) -> tuple[int, set[str] | None]:
        return version, set()

    def invalidate(self, tenant: str | None) -> None:
        self.require("invalidate")
        for entry in self.entries():
            if entry.state == "held" and tenant in (None, entry.parcel.lane.tenant):
                entry.state = "waiting"

    @property
    def records(self) -> Books:
        self.require("track")
        self.catch_up()
        return self._books

    @property
    def batches(self) -> _Batches:
        self.require("batch")
        self.catch_up()
        return _Batches(self, self._books)

    def require(self, feature: str) -> None:
        if self._on_faktory:
            from fairkiq.backends.faktory.features import require

            require(feature)

    def _needs_a_store(self, *args: object, **kwargs: object) -> NoReturn:
        raise Unsupported(
            "fake() and inline() have no store, which app.admin and workers need. "
            "Use fairkiq.testing.live().",
            "store",
        )

    vet = holds = consumer = leases = _needs_a_store

    controls = schedules = history = inspection = cast(Any, property(_needs_a_store))

    def close(self) -> None:
        self.loop.close()


class _Batches:
    """Inline, closing a batch runs its callbacks."""

    def __init__(self, recorder: Recorder, books: Books) -> None:
        self._recorder = recorder
        self._books = books
        self.open = books.open
        self.abort = books.abort

    def status(self, batch: str) -> BatchStatus | None:
        return self._books.status(batch)

    def close(self, batch: str, aborted: bool, parent: str | None) -> None:
        self._books.close(batch, aborted, parent)
        self._recorder.run_new()
