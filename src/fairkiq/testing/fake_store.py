"""A store that keeps what is pushed in a list."""

import math
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal, NoReturn

from msgspec import Struct

from fairkiq.app import App
from fairkiq.features.batches.status import BatchStatus
from fairkiq.features.plans.plan import Plan
from fairkiq.job.errors import ConfigError, Unsupported
from fairkiq.job.outcome import EncodedJob, Outcome, Rejection
from fairkiq.store.urls import is_faktory
from fairkiq.testing.fake_state import FakeState, header_in
from fairkiq.testing.runner import Runner, RunResult, generation
from fairkiq.worker.loops import LoopThread, run_on_a_thread
from fairkiq.worker.threads import InThread

MAX_INLINE_DEPTH = 25


class Entry(Struct, eq=False):
    encoded: EncodedJob
    due: float
    """By the fake store's clock."""
    parents: int
    state: Literal["waiting", "held", "ran"] = "waiting"


_just_recorded: ContextVar[list[Entry] | None] = ContextVar("fairkiq.testing.new", default=None)


class FakeStore:
    url = name = "the testing kit"
    now = staticmethod(time.time)

    def __init__(self, app: App, at_once: bool) -> None:
        self.app = app
        self.loop = LoopThread()
        self.runner = Runner(app, self._note, self.require, self._check_worker)
        self.producer = self
        self.clock = 0.0
        """It jumps to the due time of each job that runs."""
        self.top_priority = -math.inf
        """Of the jobs that have come since someone reset it."""
        self._at_once = at_once
        self._state = FakeState(lambda encoded: self._record([encoded]), self._withdraw)
        self._entries: dict[Entry, None] = {}  # a set that keeps its order
        self._max_backlogs: dict[str | None, int | None] = {}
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
                and entry.encoded.has_header
                and entry.state != "ran"
            ):
                self._state.finish(entry.encoded, "cancelled")

    async def run(self, entry: Entry, in_thread: InThread) -> RunResult | None:
        """None if it waits no longer."""
        encoded = entry.encoded
        with self._lock:
            if entry not in self._entries or entry.state != "waiting":
                return None
            entry.state, self.clock = "ran", max(self.clock, entry.due)
            if not self._at_once:  # inline, what has run is all that there is to assert on
                del self._entries[entry]
            if encoded.has_header:
                self._state.move(encoded, "running")
        ran = await self.runner.run(encoded, entry.parents, in_thread)
        if self.app.client.test_commits:
            await in_thread(self.catch_up)
        with self._lock:
            if (
                ran.outcome is None
                and self.app.policy
                and self.app.policy.options.on_deny == "hold"
            ):
                entry.state, self._entries[entry] = "held", None
                if encoded.has_header:
                    self._state.move(encoded, "held")
            elif encoded.has_header and ran.outcome:
                self._state.finish(encoded, ran.outcome.how_it_ends(), ran.outcome.report)
            elif encoded.has_header:
                self._state.finish(encoded, "cancelled")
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
                f"{entries[0].encoded.name}. For one that enqueues itself, use fake() and "
                "run_one()."
            )
        return entries

    async def _run_all(self, entries: list[Entry], in_thread: InThread) -> list[RunResult]:
        runs = []
        for entry in entries:
            runs.append(await self.run(entry, in_thread) or RunResult())
            entries += self._take_new()  # a batch's callbacks
        return runs

    # As a store.

    def push(self, jobs: Sequence[EncodedJob]) -> list[Rejection]:
        self.check_jobs(jobs)
        return self._record(jobs, may_refuse=True)

    def check_jobs(self, jobs: Sequence[EncodedJob]) -> None:
        if self._on_faktory:
            from fairkiq.store.faktory.translation import to_faktory

            for encoded in jobs:
                to_faktory(encoded, self.app.catalog.serializer.tenant_key)
            if self.app.store.namespace:
                self.require("namespace")

    def _check_worker(self) -> None:
        if self._on_faktory:
            from fairkiq.store.faktory.features import check_jobs

            check_jobs(self.app.catalog.jobs.values())
            if self.app.declared.schedules:
                self.require("cron")

    async def apush(self, jobs: Sequence[EncodedJob]) -> list[Rejection]:
        return self.push(jobs)

    def _record(self, jobs: Sequence[EncodedJob], may_refuse: bool = False) -> list[Rejection]:
        rejections, new = [], []
        with self._lock:
            for encoded in jobs:
                is_full = may_refuse and not encoded.remote and self._is_full(encoded.lane.tenant)
                if rejection := self._state.admit(encoded, is_full):
                    rejections.append(rejection)
                    continue
                delay = encoded.delay or max(0.0, (encoded.at or 0) - time.time())
                self._entries[entry := Entry(encoded, self.clock + delay, generation.get())] = None
                self.top_priority = max(self.top_priority, encoded.lane.priority)
                if self._at_once and not encoded.remote:
                    new.append(entry)
        if new:
            _just_recorded.set([*(_just_recorded.get() or ()), *new])
        return rejections

    def _withdraw(self, jid: str) -> EncodedJob | None:
        with self._lock:
            for entry in self._entries:
                if entry.encoded.jid == jid and entry.state != "ran":
                    del self._entries[entry]
                    return entry.encoded
        return None

    def _note(self, progress: Outcome) -> None:
        self._state.amend(header_in(progress.claim.payload).jid, progress=progress.report)

    def sync(self, version: int, counts: Mapping[str, int]) -> tuple[int, set[str] | None]:
        return version, set()

    def set_plan(self, tenant: str, plan: Plan, version: int) -> bool:
        self._max_backlogs[tenant] = plan.max_backlog
        return True

    def _is_full(self, tenant: str | None) -> bool:
        if not (most := self._max_backlogs.get(tenant)):
            return False
        own = (one for one in self._entries if one.encoded.lane.tenant == tenant)
        return sum(one.state != "ran" and not one.encoded.remote for one in own) >= most

    def invalidate(self, tenant: str | None) -> None:
        self.require("invalidate")
        for entry in self.entries():
            if entry.state == "held" and tenant in (None, entry.encoded.lane.tenant):
                entry.state = "waiting"

    def feature(self, kind: Any) -> Any:
        if kind.feature in ("policy", "tenant_plan"):
            return self
        if kind.feature not in ("track", "batch"):
            self._needs_a_store()
        self.require(kind.feature)
        self.catch_up()
        return self._state if kind.feature == "track" else _Batches(self, self._state)

    def require(self, feature: str) -> None:
        if self._on_faktory:
            from fairkiq.store.faktory.features import require

            require(feature)

    def _needs_a_store(self, *args: object, **kwargs: object) -> NoReturn:
        raise Unsupported(
            "fake() and inline() have no store, which app.admin and workers need. "
            "Use fairkiq.testing.live().",
            "store",
        )

    check_worker = consumer = leases = queue_loads = held_jobs = counts = forget_plans = (
        _needs_a_store
    )

    def close(self) -> None:
        self.loop.close()


class _Batches:
    """Inline, closing a batch runs its callbacks."""

    def __init__(self, fake: FakeStore, state: FakeState) -> None:
        self._fake = fake
        self._state = state
        self.open = state.open
        self.abort = state.abort

    def status(self, batch: str) -> BatchStatus | None:
        return self._state.status(batch)

    def close(self, batch: str, aborted: bool, parent: str | None) -> None:
        self._state.close(batch, aborted, parent)
        self._fake.run_new()
