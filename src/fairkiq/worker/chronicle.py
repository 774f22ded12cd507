"""Tells the store, every few seconds, what this worker has run and for whom."""

import asyncio
from collections import Counter, defaultdict
from typing import TYPE_CHECKING

from fairkiq.core import history
from fairkiq.core.errors import StoreError
from fairkiq.worker.threads import InThread

if TYPE_CHECKING:
    from fairkiq.app import App
    from fairkiq.backends.protocol import History

EVERY = history.PULSE / 2  # exactly, or a steady rate would chart as a sawtooth
UNKNOWN = "(unknown)"  # for every name that this worker has no job for


class Chronicle:
    """Its books are kept on the loop. What an outage keeps from the store is lost."""

    def __init__(self, app: App, store: History | None, in_thread: InThread) -> None:
        self._jobs = app.registry.jobs
        self._tenant_key = app.wire.tenant_key
        self._store = store
        self._in_thread = in_thread
        self._introduced = False
        self._open_books()

    def _open_books(self) -> None:
        self.lengths: dict[str, list[float]] = defaultdict(list)
        self.failures: Counter[str] = Counter()
        self.failing: Counter[str] = Counter()
        """By tenant, as `usage` is."""
        self.usage: dict[str, float] = defaultdict(float)
        self.waits: list[float] = []

    async def run(self) -> None:
        clock = asyncio.get_running_loop().time
        started = clock()
        while True:
            await self.report()
            await asyncio.sleep(EVERY - (clock() - started) % EVERY)

    async def report(self) -> None:
        books = self.lengths, self.failures, self.failing, self.usage, self.waits
        self._open_books()
        if self._store and (books[0] or not self._introduced):
            await self._in_thread(self._send, self._store, *books)

    def _send(
        self,
        store: History,
        lengths: dict[str, list[float]],
        failures: Counter[str],
        failing: Counter[str],
        usage: dict[str, float],
        waits: list[float],
    ) -> None:
        jobs: dict[str, history.Figures] = {}
        for name, times in lengths.items():
            counts = {"n": len(times), "f": failures[name], "ms": round(1000 * sum(times))}
            shown = name if name in self._jobs else UNKNOWN
            jobs[shown] = history.total([counts, history.bands("r", times), jobs.get(shown, {})])
        if jobs:
            jobs[history.ALL] = history.total([*jobs.values(), history.bands("w", waits)])
        try:
            if not self._introduced:
                labels = {name: job.signature.labels for name, job in self._jobs.items()}
                store.introduce(labels, self._tenant_key)
                self._introduced = True
            store.record(jobs, {tenant: 1000 * time for tenant, time in usage.items()}, failing)
        except StoreError:  # the exchange reports an outage
            self._introduced = False  # the store may come back empty
