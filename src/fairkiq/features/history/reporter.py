"""Tells the store, every few seconds, what this worker has run and for whom."""

import asyncio
import time
from collections import Counter, defaultdict

from fairkiq.features.history.figures import ALL, PULSE, USAGE_WINDOW, Figures, bands, total
from fairkiq.features.history.store import HistoryStore
from fairkiq.job.catalog import Catalog
from fairkiq.job.errors import StoreError
from fairkiq.worker.run import Run
from fairkiq.worker.services import Service
from fairkiq.worker.threads import InThread

EVERY = PULSE / 2  # exactly, or a steady rate would chart as a sawtooth
UNKNOWN = "(unknown)"  # for every name that this worker has no job for


class _Tally:
    """Since the last report."""

    def __init__(self) -> None:
        self.lengths: dict[str, list[float]] = defaultdict(list)
        self.failures: Counter[str] = Counter()
        self.waits: list[float] = []
        # By tenant
        self.usage: dict[str, float] = defaultdict(float)
        self.failing: Counter[str] = Counter()


class HistoryReporter(Service):
    """What an outage keeps from the store is lost."""

    def __init__(self, catalog: Catalog, store: HistoryStore, in_thread: InThread) -> None:
        self._catalog = catalog
        self._store = store
        self._in_thread = in_thread
        self._introduced = False
        self._tally = _Tally()

    def observe(self, runs: list[Run]) -> None:
        tally = self._tally
        lengths, usage = tally.lengths, tally.usage
        if enqueued_at := runs[0].job.enqueued_at:  # one wait of each round trip is enough
            tally.waits.append(time.time() - runs[0].length - enqueued_at)
        for run in runs:
            job, length = run.job, run.length
            lengths[job.name].append(length)
            usage[job.tenant or ""] += length if length < USAGE_WINDOW else USAGE_WINDOW
            if run.outcome.failed:
                tally.failures[job.name] += 1
                tally.failing[job.tenant or ""] += 1

    async def run(self) -> None:
        clock = asyncio.get_running_loop().time
        started = clock()
        while True:
            await self.flush()
            await asyncio.sleep(EVERY - (clock() - started) % EVERY)

    async def flush(self) -> None:
        tally, self._tally = self._tally, _Tally()
        if tally.lengths or not self._introduced:
            await self._in_thread(self._send, tally)

    def _send(self, tally: _Tally) -> None:
        known, jobs = self._catalog.jobs, dict[str, Figures]()
        for name, times in tally.lengths.items():
            counts = {"n": len(times), "f": tally.failures[name], "ms": round(1000 * sum(times))}
            shown = name if name in known else UNKNOWN
            jobs[shown] = total([counts, bands("r", times), jobs.get(shown, {})])
        if jobs:
            jobs[ALL] = total([*jobs.values(), bands("w", tally.waits)])
        usage = {tenant: 1000 * seconds for tenant, seconds in tally.usage.items()}
        try:
            if not self._introduced:
                labels = {name: job.signature.labels for name, job in known.items()}
                self._store.introduce(labels, self._catalog.serializer.tenant_key)
                self._introduced = True
            self._store.record(jobs, usage, tally.failing)
        except StoreError:  # the claim loop reports an outage
            self._introduced = False  # the store may come back empty
